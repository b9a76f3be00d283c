#include "core/enqueue/coll_issuer.h"

#include "core/enqueue/stream_checks.h"

namespace tutti {

CollIssuer::CollIssuer(TeamState& team, Routes& routes, OpQueue<CollOp>& setup_queue,
                       HostQueue& host_queue, P2pIssuer& p2p, Options options)
    : team_(team),
      routes_(routes),
      setup_queue_(setup_queue),
      host_queue_(host_queue),
      options_(std::move(options)),
      set_up_(team, routes, selector_, launcher_, host_queue, p2p, memory_vote_, run_ahead_,
              options_) {}

void CollIssuer::release_gpu() {
  memory_vote_.free_stage();
  launcher_.release_gpu();
}

void CollIssuer::find_gpu(CollOp& coll) const {
  const void* const data = coll.call.output ? coll.call.output : coll.call.input;
  if (coll.ordinal < 0) coll.ordinal = launcher_.guess_gpu(*coll.request, data);
}

// Settles what depends on how the call is started. `device` is the team's GPU if it is taken.
void CollIssuer::check(CollOp& coll, int& device) {
  const Request& request = *coll.request;
  const BufferAttrs& buffers = coll.buffers;
  const auto refuse = [&](std::string_view why) {
    fail(TUTTI_ERROR_ARGUMENT, "{}: {}", coll.label.what, why);
  };
  if (team_.info.mixes_memory && request.on_stream())
    refuse("a team with TUTTI_TEAM_MIXED_MEMORY takes no stream");
  if (team_.info.mixes_memory && coll.call.has_local_step())
    refuse(
        "a team with TUTTI_TEAM_MIXED_MEMORY takes no norm, input_scale or output of another type");
  if (!team_.info.mixes_memory && buffers.mixed) {
    refuse("one buffer is on the host and one on a GPU, which needs TUTTI_TEAM_MIXED_MEMORY");
  }
  check_gpu(coll.label.what, "a buffer", buffers.device, device);

  if (coll.as_given) coll.call = *std::exchange(coll.as_given, std::nullopt);
  coll.call.key.memory = buffers.memory;
  coll.call.key.mixed = buffers.mixed;
  if (buffers.memory == TUTTI_MEMORY_DETECT && !team_.info.mixes_memory) {
    const bool on_host = !request.on_stream() && selector_.serves_host(coll.call.key.collective);
    if (on_host && launcher_.has_gpu() && contains(kOpenEnded, coll.call.key.collective)) {
      refuse(
          "this rank has no data and no buffers, so it cannot tell whether the others use host or "
          "GPU memory; give a memory hint or a buffer's address");
    }
    coll.call.key.memory = on_host ? TUTTI_MEMORY_HOST : TUTTI_MEMORY_CUDA;
  }
  coll.call.key.runs_ahead = run_ahead_.suits(coll.call.key.collective, coll.call.longest) &&
                             (team_.info.mixes_memory || coll.call.key.memory == TUTTI_MEMORY_HOST);
  const bool needs_gpu = request.on_stream() || coll.call.key.memory > TUTTI_MEMORY_HOST;
  coll.ordinal = std::max(device, buffers.device);
  if (needs_gpu) {
    find_gpu(coll);
    device = coll.ordinal;
  }

  const bool is_next =
      coll.kind == CollOp::Kind::call && !team_.info.mixes_memory && setup_queue_.empty();
  if (request.mode != CallMode::captured) {
    coll.route = is_next ? selector_.find_unless_vote_is_due(coll.call.key) : nullptr;
    return;
  }
  coll.route = is_next ? selector_.find(coll.call.key) : nullptr;
  if (coll.call.key.memory == TUTTI_MEMORY_HOST) refuse("a call on host memory cannot be captured");
  if (!coll.route) {
    refuse(
        "the team is not set up for this call, and set-up cannot be captured; call "
        "tutti_team_prepare(team, TUTTI_MEMORY_CUDA) before the capture");
  }
  check_capture(team_, *coll.request, coll.route);
}

void CollIssuer::submit(Request& request) {
  last_route_ = route_of_ballots_ = nullptr;
  int device = launcher_.gpu();
  for (CollOp& coll : request.colls) check(coll, device);
  check_stream(request, device);
  // A call on device memory gets the GPU in set-up, where a failure reaches all ranks.
  const auto on_host = [](const CollOp& coll) { return coll.call.key.memory == TUTTI_MEMORY_HOST; };
  if (request.on_stream() && !launcher_.has_gpu() && std::ranges::any_of(request.colls, on_host)) {
    team_.device.attach(device);
    launcher_.note_gpu();
  }
  launcher_.choose_gpu(device);

  request.thread = std::this_thread::get_id();
  for (CollOp& coll : request.colls) {
    const bool counts = coll.kind == CollOp::Kind::call && request.mode != CallMode::captured;
    coll.label.number = counts ? ++calls_ : 0;
    if (coll.kind == CollOp::Kind::call) counts ? record(coll) : team_.recorder.note_capture();
    if (counts && team_.info.settings.check) {
      coll.route = nullptr;
    } else if (team_.info.mixes_memory && counts && setup_queue_.empty() &&
               coll.call.key.memory <= TUTTI_MEMORY_HOST &&
               !memory_vote_.is_due(coll.call.key, coll.call.longest, coll.label.number)) {
      coll.route = selector_.find(MemoryTypeVote::on_host(coll.call.key));
      if (coll.route) coll.call.key.memory = TUTTI_MEMORY_HOST;
    }
    if (coll.route && setup_queue_.empty() &&
        (!host_queue_.is_copying() || request.mode == CallMode::captured)) {
      launcher_.issue(coll);
    } else {
      if (team_.info.mixes_memory) find_gpu(coll);
      ++request.unissued;
      setup_queue_.push(coll);
    }
  }
  if (request.mode == CallMode::request && !setup_queue_.empty())
    setup_thread().wake(Urgency::poll);
}

inline bool CollIssuer::is_idle() {
  return !team_.info.settings.check && setup_queue_.empty() && launcher_.is_drained();
}

// For that `size` in place of the key's.
inline Route* CollIssuer::route_on_host(const SelectionKey& key, uint64_t size) {
  const auto fold_of = [](const SelectionKey& each) {
    return each.reduction ? std::pair(each.reduction->type, each.reduction->op)
                          : std::pair<tutti_type_t, tutti_op_t>();
  };
  if (!last_route_ || key.collective != last_key_.collective || size != last_key_.size ||
      key.runs_ahead != last_key_.runs_ahead || fold_of(key) != fold_of(last_key_)) [[unlikely]] {
    last_key_ = key;
    last_key_.size = size;
    last_route_ = selector_.find(last_key_);
  }
  return last_route_;
}

Route* CollIssuer::begin_on_idle_host(ShortCall& call) {
  if (!is_idle()) [[unlikely]]
    return nullptr;
  SelectionKey& key = call.key;
  key.memory = TUTTI_MEMORY_HOST;
  key.runs_ahead = run_ahead_.suits(key.collective, call.longest);
  if (team_.info.mixes_memory && memory_vote_.is_due(key, call.longest, calls_ + 1)) [[unlikely]]
    return nullptr;
  Route* const route =
      route_on_host(key, team_.info.mixes_memory ? MemoryTypeVote::on_host(key).size : key.size);
  if (!route) [[unlikely]]
    return nullptr;
  team_.recorder.note_call(++calls_, as_recorded(key, call.signature));
  if (const uint64_t mark = run_ahead_.next_mark(key)) call.signature.digest = mark;
  routes_.note_use(*route, key.collective, call.bytes, TUTTI_MEMORY_HOST, calls_);
  return route;
}

// The request may be started again, as any other.
void CollIssuer::go_on(CollOp& coll, Route& route) {
  coll.route = &route;
  coll.label.number = calls_;
  coll.buffers = {TUTTI_MEMORY_HOST};
  coll.mark = coll.call.key.runs_ahead ? coll.call.exchange.signature.digest : 0;
  if (!host_queue_.add(coll) && coll.request->mode != CallMode::blocking)
    proxy_thread().wake(Urgency::poll);
}

bool CollIssuer::run_with_lengths(UnevenCall& call, int polls) {
  SelectionKey& key = call.key;
  const bool votes = key.collective == TUTTI_ALLTOALLV;
  if (team_.info.size == 1 || !is_idle() ||
      (votes ? memory_vote_.has_staged() : !run_ahead_.fits_a_slice(call.longest)))
    return false;
  key.memory = TUTTI_MEMORY_HOST;
  key.runs_ahead = !votes;
  Route* const route = route_on_host(key, 0);
  if (!route || !route->algorithm->run_uneven) return false;
  if (votes && !route_of_ballots_) route_of_ballots_ = selector_.find(run_ahead_.key_of_ballots());
  if (votes && route_of_ballots_ != route) return false;
  const SignatureWords recorded = as_recorded(key, call.signature);
  if (!votes) call.signature.digest = run_ahead_.coming_mark();
  if (!route->algorithm->run_uneven(*route->channel, call, polls)) return false;
  team_.recorder.note_call(++calls_, recorded);
  run_ahead_.next_mark(key);
  if (votes) memory_vote_.settle(key, calls_, kHostMemory);
  routes_.note_use(*route, key.collective, call.bytes, TUTTI_MEMORY_HOST, calls_);
  return true;
}

// In whole words: a load of what narrower stores have just written waits for all earlier stores.
inline SignatureWords CollIssuer::as_recorded(const SelectionKey& key,
                                              const Signature& call) const {
  constexpr uint64_t kProtocolUnit = std::bit_cast<SignatureWords>(Signature{.protocol = 1})[1];
  const auto words = std::bit_cast<SignatureWords>(call);
  const tutti_memory_t memory =
      team_.info.mixes_memory ? TUTTI_MEMORY_DETECT : std::min(key.memory, TUTTI_MEMORY_CUDA);
  return {run_ahead_.has_own_count(key) ? 0 : words[0], words[1] | memory * kProtocolUnit,
          words[2]};
}

void CollIssuer::record(CollOp& coll) {
  Signature& call = coll.call.exchange.signature;
  call.digest ^= coll.mark;  // that of a start before
  const SignatureWords recorded = as_recorded(coll.call.key, call);
  team_.recorder.note_call(coll.label.number, recorded);
  coll.noted = std::bit_cast<Signature>(recorded);
  coll.mark = run_ahead_.next_mark(coll.call.key);
  call.digest ^= coll.mark;
}

bool CollIssuer::advance_set_up() {
  return setup_queue_.advance([&](CollOp& coll) { return set_up_.run(coll); },
                              [](CollOp& coll) { --coll.request->unissued; });
}

uint64_t CollIssuer::announce() {
  team_.status.fail_on_error([&] { launcher_.announce(); });
  return team_.device.completion().last_device_ticket();
}

}  // namespace tutti
