#include "core/enqueue/p2p_issuer.h"

#include <algorithm>

#include "core/enqueue/stream_checks.h"
#include "core/transport/nvtx.h"

namespace tutti {
namespace {

P2pConnection::Direction& direction_of(const P2pOp& op) {
  return op.connection->direction(op.sends);
}

// Null until its connection is set up, and where that came to nothing.
P2pTransport* p2p_of(const P2pOp& op) {
  return op.connection->route() ? op.connection->route()->p2p.get() : nullptr;
}

// Keeps other threads from issuing on a request's directions. All take them in the same order.
class Issuing {
 public:
  explicit Issuing(std::span<P2pOp> ops) : ops_(ops) {
    for (const P2pOp& op : ops_) direction_of(op).issuing.lock();
  }
  Issuing(Issuing&&) = delete;
  ~Issuing() {
    for (const P2pOp& op : ops_) direction_of(op).issuing.unlock();
  }

 private:
  std::span<P2pOp> ops_;
};

}  // namespace

P2pIssuer::P2pIssuer(TeamState& team, Routes& routes)
    : team_(team), routes_(routes), connections_(3 * team.info.size) {}

// Makes the connection if there is none, unless it is for a capture.
P2pConnection* P2pIssuer::find(int peer, bool on_device, Purpose purpose, const Label& label) {
  const auto by_peer = by_peer_.lock();
  P2pConnection*& connection = (*by_peer)[{peer, on_device}];
  const auto add = [&](std::unique_ptr<P2pConnection> made) {
    connection = made.get();
    connections_[count_] = std::move(made);
    ++count_;
  };
  if (!connection && purpose != Purpose::capture) {
    add(std::make_unique<P2pConnection>(team_, routes_, peer, on_device,
                                        purpose == Purpose::prepare, label));
  }
  if (!connection || purpose == Purpose::prepare || !connection->note_use()) return connection;
  if (purpose == Purpose::capture) {
    connection->keep_stand_in();
  } else {
    add(std::make_unique<P2pConnection>(*connection, label));
  }
  return connection;
}

void P2pIssuer::check_captured(Request& request, const Wait& wait) {
  for (P2pOp& op : request.group.ops()) {
    op.connection = find(op.peer, op.on_device, Purpose::capture, op.label);
    // The pair was prepared, so this capture may not be refused.
    if (op.connection && op.connection->takes_over())
      wait([&] { return op.connection->settled(); });
    if (!op.connection || !op.connection->settled()) {
      refuse(
          "{}: the link to rank {} is not set up, and set-up cannot be captured; call "
          "tutti_team_connect or, on one node, call tutti_team_prepare(team, TUTTI_MEMORY_CUDA)",
          op.label.what, op.peer);
    }
    check_capture(team_, request, op.connection->route());
    if (!direction_of(op).queue.empty()) {
      refuse(
          "{}: a request with no stream is still running with rank {}; wait for it before the "
          "capture",
          op.label.what, op.peer);
    }
  }
}

void P2pIssuer::submit(Request& request, const Wait& wait) {
  bool on_stream = request.on_stream();
  for (P2pOp& op : request.group.ops()) {
    op.connection = find(op.peer, op.on_device, Purpose::issue, op.label);
    const P2pConnection::Direction& direction = direction_of(op);
    if (direction.has_graphs && !std::exchange(on_stream, true))
      request.stream = direction.hold->stream();
  }
  // Later ops count on these ops' tickets, so an error here fails the team.
  team_.status.fail_on_error([&] { on_stream ? enqueue(request, wait) : push(request); });
}

void P2pIssuer::push(Request& request) {
  for (P2pOp& op : request.group.ops()) {
    direction_of(op).queue.push(op, &op.ticket);
    if (request.mode == CallMode::blocking) continue;
    (role_of(*op.connection) == ProgressRole::setup ? setup_thread() : proxy_thread())
        .wake(Urgency::poll);
  }
}

// Moves the ops whose connections have settled from `unbegun` to `begun`.
void P2pIssuer::begin_ready(Request& request) {
  size_t fetched = request.begun.size();
  const auto fetch = [&](bool is_alone) {
    for (const P2pOp* op : std::span(request.begun).subspan(fetched))
      p2p_of(*op)->fetch(*op, request.stream, is_alone);
    fetched = request.begun.size();
  };
  std::erase_if(request.unbegun, [&](const P2pOp* op) {
    if (!op->connection->settled()) return false;
    team_.status.check();
    if (!p2p_of(*op)) {
      request.refuse(*op->connection->refusal());
      return true;
    }
    if (fetched < request.begun.size() && p2p_of(*op)->waits_to_begin(*op, request.stream))
      fetch(false);
    P2pConnection::Direction& direction = direction_of(*op);
    if (request.mode == CallMode::captured) {
      direction.order->begin_captured(request.stream, request.capture);
    } else if (direction.order) {
      direction.order->follow_replays(request.stream);
    }
    direction.queue.for_each([&](const P2pOp& earlier) {
      if (earlier.ticket < op->ticket) p2p_of(*op)->issue_early(earlier);
    });
    routes_.note_use(*op->connection->route(), *op);
    p2p_of(*op)->begin(*op, request.stream);
    request.begun.push_back(op);
    return true;
  });
  const auto is_like_first = [&](const P2pOp* op) {
    return p2p_of(*op) == p2p_of(*request.begun[0]);
  };
  fetch(request.unbegun.empty() && std::ranges::all_of(request.begun, is_like_first));
}

void P2pIssuer::launch(Request& request, bool may_wait) {
  StreamInfo context = request.context;
  if (context.id == 0 && !context.capturing)
    context.id = team_.device.gpu().stream_id(request.stream);
  std::ranges::sort(request.begun, {}, [](const P2pOp* op) { return p2p_of(*op); });
  for (auto first = request.begun.begin(); first != request.begun.end();) {
    P2pTransport* const p2p = p2p_of(**first);
    const auto end = std::find_if(first, request.begun.end(),
                                  [&](const P2pOp* op) { return p2p_of(*op) != p2p; });
    const NvtxRange range(NvtxRange::Kind::launch, {first, end});
    p2p->launch({first, end}, {request.stream, context, request.end, may_wait});
    first = end;
  }
}

// Graphs will wait for the direction's own event, which so far no op has set.
void P2pIssuer::prepare_for_graphs(P2pConnection::Direction& direction) {
  if (direction.order) return;
  direction.hold = team_.device.reopen();
  direction.order.emplace(*direction.hold, team_.device.owner());
  if (direction.last_end) direction.last_end->event().make_wait(direction.hold->stream());
  direction.order->eager_end()->event().record(direction.hold->stream());
  direction.has_graphs = true;
}

// All ops of a request share one event. It is used again once nothing asks about it any more.
std::shared_ptr<CompletionEvent> P2pIssuer::take_end() {
  const auto ends = ends_.lock();
  for (const std::shared_ptr<CompletionEvent>& each : *ends) {
    if (each.use_count() == 1) return each;
  }
  return ends->emplace_back(CompletionEvent::make(team_.device.p2p_gpu(), team_.device.owner()));
}

void P2pIssuer::enqueue(Request& request, const Wait& wait) {
  const std::span<P2pOp> ops = request.group.ops();
  const Issuing issuing(ops);
  if (request.mode == CallMode::captured) {
    for (const P2pOp& op : ops) prepare_for_graphs(direction_of(op));
    request.end = direction_of(ops.front()).order->eager_end();
    begin_ops(request, wait);
    end_ops(request);
    for (const P2pOp* op : request.begun)
      direction_of(*op).order->end_captured(request.stream, request.capture);
    return request.end.reset();
  }
  for (const P2pOp& op : ops) direction_of(op).last_end.reset();
  request.end = take_end();
  begin_ops(request, wait);
  {
    const CompletionEvent::Issuing unset(*request.end);
    end_ops(request);
    request.end->event().record(request.stream);
  }
  for (const P2pOp* op : request.begun) {
    P2pConnection::Direction& direction = direction_of(*op);
    direction.last_end = request.end;
    if (direction.order) direction.order->eager_end()->event().record(request.stream);
  }
  if (request.on_stream() && !request.team) request.end.reset();
}

// A peer may come to set-up only after it has had another peer's message of this same request, so
// the ops that can go do so meanwhile.
void P2pIssuer::begin_ops(Request& request, const Wait& wait) {
  request.begun.clear();
  request.unbegun.clear();
  const uint64_t start = ++starts_;
  for (P2pOp& op : request.group.ops()) {
    op.start = start;
    op.ticket = request.mode == CallMode::captured ? 0 : direction_of(op).queue.take_ticket();
    request.unbegun.push_back(&op);
  }
  begin_ready(request);
  if (!request.unbegun.empty()) {
    WaitTimer interval;
    wait([&] {
      begin_ready(request);
      if (!request.unbegun.empty() && interval.due()) launch(request, false);
      return request.unbegun.empty();
    });
  }
  // The caller would take a refusal to mean that nothing uses its buffers.
  if (request.begun.empty() && request.colls.empty()) return;
  for (const P2pOp& op : request.group.ops()) {
    if (!p2p_of(op)) throw Error(*op.connection->refusal());
  }
}

// From here on the stream waits for peers.
void P2pIssuer::end_ops(Request& request) {
  launch(request, true);
  for (const P2pOp* op : request.begun) p2p_of(*op)->end(*op, request.stream);
}

std::function<bool()> P2pIssuer::connect(std::span<const int32_t> peers, bool on_device,
                                         const Label& label) {
  std::vector<P2pConnection*> all;
  all.reserve(peers.size());
  for (const int32_t peer : peers) all.push_back(find(peer, on_device, Purpose::prepare, label));
  return [all = std::move(all)] { return std::ranges::all_of(all, &P2pConnection::settled); };
}

int P2pIssuer::probe(const Label& label) {
  for (const int peer : team_.oob.senders_of(name_of(TUTTI_MEMORY_HOST)))  // a Pair's `route`
    find(peer, false, Purpose::issue, label);
  const int first = last_probed_ + 1;
  for (int turn = 0; turn < team_.info.size; ++turn) {
    const int peer = (first + turn) % team_.info.size;
    P2pConnection* const connection = (*by_peer_.lock())[{peer, false}];
    if (connection && connection->probe(label)) return last_probed_ = peer;
  }
  return -1;
}

bool P2pIssuer::advance(ProgressRole role) {
  bool moved = false;
  for (const auto& connection : connections()) {
    if (role_of(*connection) == role) moved |= connection->advance();
  }
  team_.status.fail_on_error([&] {
    const Route* flushed = nullptr;
    for (const auto& connection : connections()) {
      const Route* route = connection->route();
      if (role_of(*connection) != role || !route || !connection->busy() || team_.status.failed())
        continue;
      if (std::exchange(flushed, route) != route) route->p2p->flush();
    }
  });
  return moved;
}

bool P2pIssuer::busy(ProgressRole role) const {
  return std::ranges::any_of(
      connections(), [&](const auto& each) { return role_of(*each) == role && each->busy(); });
}

Urgency P2pIssuer::progress() {
  Urgency urgency = Urgency::nothing;
  for (const auto& connection : connections()) {
    if (connection->route())
      urgency = std::max(urgency, connection->route()->p2p->progress(connection->peer()));
  }
  return urgency;
}

void P2pIssuer::release_streams() {
  for (const auto& connection : connections()) {
    if (connection->route()) connection->route()->p2p->release_streams(connection->peer());
  }
}

void P2pIssuer::release_gpu() {
  ends_.lock()->clear();
  for (const auto& connection : connections()) {
    for (const bool sends : {true, false}) {
      P2pConnection::Direction& direction = connection->direction(sends);
      direction.last_end.reset();
      direction.order.reset();
      direction.hold.reset();
    }
  }
}

// An op that ends well has waited for its own work on the GPU.
bool P2pIssuer::has_left_gpu(Request& request) try {
  if (request.end) return request.end->event().reached();
  if (!team_.status.failed() || !request.group.device_data() || !team_.device.has_p2p())
    return true;
  return team_.device.p2p_gpu().idle() &&
         std::ranges::all_of(request.group.ops(), [](const P2pOp& op) {
           return !op.connection || !p2p_of(op) || p2p_of(op)->has_released(op);
         });
} catch (...) {
  team_.status.fail(current_error());
  return true;
}

}  // namespace tutti
