#include "core/transport/host_staging_p2p.h"

#include "core/progress/own_stream.h"
#include "core/transport/epilogue.h"
#include "core/transport/host_stage.h"
#include "core/transport/piece_copier.h"
#include "core/transport/pinned_budget.h"
#include "core/transport/recv_queue.h"

namespace tutti {
namespace {

using Messages = std::vector<Message>;

struct Queued {
  Messages messages;
  uint64_t ticket = 0;  // 0 in a capture
  uint64_t start = 0;
  bool in_pieces = false;
};

size_t room_for(const Message& message) {
  return message.on_device ? round_up(message.extent.bytes, kCacheLine) : 0;
}

size_t room_for(const P2pOp& op) {
  size_t bytes = 0;
  for (const Message& each : op.messages) bytes += room_for(each);
  return bytes;
}

// One peer and direction. An op goes to a network in pieces, unless it is short. Otherwise it is
// staged whole, which needs no kernel.
struct StagedDirection {
  StagedDirection(const TeamView& team, PieceCopier::AtWork& at_work)
      : copier(team, at_work), stage(team.status) {}

  // Gets ready for the way that it chooses.
  bool goes_in_pieces(const Device& device, const HostP2p& network, const P2pOp& op) {
    constexpr size_t kShort = HostStage<Queued>::kLeastBytes;
    const size_t bytes = network.takes_pieces() ? room_for(op) : 0;
    if (bytes == 0 || !device.has_kernels()) return false;
    if (bytes <= kShort) {
      const auto held = share.lock();
      if (!*held) *held = budget_for_short_ops.try_take(kShort);
      if (*held) return false;
    }
    copier.prepare();
    return true;
  }

  // Lists the op's messages as the network is to see them. False if none is on the device.
  bool place(const Device& device, const P2pOp& op, Messages& staged) {
    staged.assign(op.messages.begin(), op.messages.end());
    const size_t bytes = room_for(op);
    if (bytes == 0) return false;
    std::byte* next = stage.reserve(device.p2p_gpu(), bytes);
    for (Message& each : staged) {
      if (each.on_device) each.extent.data = std::exchange(next, next + room_for(each));
    }
    return true;
  }

  Guarded<std::shared_ptr<void>> share;  // for the stage
  PieceCopier copier;
  HostStage<Queued> stage;
  std::atomic<uint64_t> uploading = 0;  // the ticket of the latest op that has received its data

  // For ops that the host runs.
  Messages running;
  std::unique_ptr<Event> copied;

  // For ops on streams.
  std::atomic<bool> streams = false;
  std::once_flag poisoned;
  Queued begun;
  uint64_t begun_on = 0;            // the id of its stream, outside captures
  std::atomic<uint64_t> ended = 0;  // the ticket of the latest op whose upload is sure to come
};

class StagedP2p final : public P2pTransport {
 public:
  StagedP2p(const TeamView& team, OpenHostP2p open)
      : team_(team), open_(open), peers_(team.info.size) {}

  Task connect(const Pair& pair) override {
    std::unique_ptr<HostP2p> host_p2p;
    co_await open_(pair, host_p2p);
    peers_[pair.peer] = std::make_unique<PeerState>(std::move(host_p2p), pair, at_work_);
  }

  RecvQueue* recv_queue(int peer) override { return &peers_[peer]->receives; }

  Task run(const P2pOp& op) override {
    StagedDirection& direction = direction_of(op);
    co_await behind_own_work([&] { return direction.stage.done() + 1 >= op.ticket; },
                             [&] { return direction.stage.done(); });
    // Later receives need only be matched after these, and must not wait for their messages.
    if (RecvQueue::can_post(op)) {
      peers_[op.peer]->receives.post(op);
      direction.stage.set_done(op.ticket);
      co_return;
    }
    if (direction.goes_in_pieces(team_.device, *peers_[op.peer]->host_p2p, op)) {
      co_await pass_in_pieces(op.peer, op.sends, op.messages, std::nullopt);
      direction.stage.set_done(op.ticket);
      co_return;
    }
    const bool staged = direction.place(team_.device, op, direction.running);
    if (staged && op.sends) {
      co_await copy_and_wait(op, direction);
    }
    co_await pass(op.peer, op.sends, direction.running);
    if (staged && !op.sends) {
      direction.uploading = direction.ended = op.ticket;
      co_await copy_and_wait(op, direction);
    }
    direction.stage.set_done(op.ticket);
  }

  bool waits_to_begin(const P2pOp& op, tutti_stream_t stream) override {
    const StagedDirection& direction = direction_of(op);
    return direction.stage.done() + 1 < op.ticket &&
           (direction.begun.ticket + 1 != op.ticket ||
            direction.begun_on != team_.device.p2p_gpu().stream_id(stream));
  }

  void begin(const P2pOp& op, tutti_stream_t stream) override {
    StagedDirection& direction = direction_of(op);
    Gpu& gpu = team_.device.p2p_gpu();
    direction.stage.pin(gpu);
    Queued& begun = direction.begun;
    begun.in_pieces = direction.goes_in_pieces(team_.device, *peers_[op.peer]->host_p2p, op);
    begun.ticket = op.ticket;
    begun.start = op.start;
    if (begun.in_pieces) {
      begun.messages.assign(op.messages.begin(), op.messages.end());
    } else {
      direction.place(team_.device, op, begun.messages);
    }
    if (!op.sends && !begun.in_pieces) team_.device.abort_polling().add();
    const StreamMemOp turn{StreamMemOp::wait, direction.stage.done_on_device(), op.ticket - 1};
    const bool captured = op.ticket == 0;
    const StreamMemOp post =
        direction.stage.post(captured, direction.stage.keep(begun, op.label, 1, captured));
    direction.begun_on = captured ? 0 : gpu.stream_id(stream);
    direction.streams = true;
    proxy_thread().wake(Urgency::spin);
    if (direction.stage.done() + 1 < op.ticket) gpu.signal(stream, {&turn, 1});
    if (op.sends && !begun.in_pieces) copy(op, begun.messages, stream);
    gpu.signal(stream, {&post, 1});
  }

  void fetch(const P2pOp& op, tutti_stream_t stream, bool is_alone) override {
    StagedDirection& direction = direction_of(op);
    if (op.sends && direction.begun.in_pieces) direction.copier.launch(stream, true, !is_alone);
  }

  void end(const P2pOp& op, tutti_stream_t stream) override {
    StagedDirection& direction = direction_of(op);
    Gpu& gpu = team_.device.p2p_gpu();
    const bool captured = op.ticket == 0;
    const StreamMemOp served[] = {direction.stage.await(captured), direction.stage.clear(captured)};
    const StreamMemOp done{StreamMemOp::write, direction.stage.done_on_device(), op.ticket};
    const bool takes_pieces = !op.sends && direction.begun.in_pieces;
    if (takes_pieces) direction.copier.launch(stream, false, false);
    gpu.signal(stream, served);
    if (takes_pieces) {
      poison_on_failure(op, stream);
    } else if (!op.sends) {
      copy(op, direction.begun.messages, stream);
    }
    if (!captured) {
      gpu.signal(stream, {&done, 1});
      direction.ended = op.ticket;
    }
    if (!op.sends && !takes_pieces && team_.device.abort_polling().steps_need_epilogue())
      queue_epilogue(team_, stream);
  }

  Urgency progress(int peer) override {
    Urgency urgency = Urgency::nothing;
    for (const bool sends : {true, false}) {
      StagedDirection& direction = peers_[peer]->direction(sends);
      if (!direction.streams) continue;
      team_.status.fail_on_error([&] { urgency = std::max(urgency, direction.copier.progress()); });
      if (team_.status.failed()) {
        if (!sends) peers_[peer]->receives.cancel();
        direction.stage.wind_up();
        release(direction, sends, /*at_once=*/false);
        urgency = Urgency::poll;
        continue;
      }
      const auto task_of = [&](const Queued& queued, size_t /*round*/) {
        return pass_queued(peer, sends, queued);
      };
      const auto poison_round = [&](const Queued& queued, size_t /*round*/) {
        if (sends) return;
        direction.stage.poison_all();
        poison_on_host(queued);
      };
      urgency = std::max(urgency, direction.stage.progress(task_of, poison_round));
    }
    return urgency;
  }

  void release_streams(int peer) override {
    for (const bool sends : {true, false}) {
      if (StagedDirection& direction = peers_[peer]->direction(sends); direction.streams)
        release(direction, sends, /*at_once=*/true);
    }
  }

  Task close() override {
    for (const auto& peer : peers_) {
      if (!peer) continue;
      co_await peer->host_p2p->close();
    }
  }

 private:
  struct PeerState {
    PeerState(std::unique_ptr<HostP2p> opened, const Pair& pair, PieceCopier::AtWork& at_work)
        : host_p2p(std::move(opened)),
          receives(pair.team.status, *host_p2p, pair.team.info.rank, pair.peer),
          out(pair.team, at_work),
          in(pair.team, at_work) {}
    StagedDirection& direction(bool sends) { return sends ? out : in; }

    std::unique_ptr<HostP2p> host_p2p;
    RecvQueue receives;
    StagedDirection out;
    StagedDirection in;
  };

  StagedDirection& direction_of(const P2pOp& op) { return peers_[op.peer]->direction(op.sends); }

  Task pass(int peer, bool sends, const Messages& messages) {
    return sends ? peers_[peer]->host_p2p->send(messages)
                 : peers_[peer]->receives.receive(messages);
  }

  // An op on a stream has a `start`.
  Task pass_in_pieces(int peer, bool sends, std::span<const Message> given,
                      std::optional<uint64_t> start) {
    PieceCopier& copier = peers_[peer]->direction(sends).copier;
    PieceQueue pieces(copier.slots(), given, sends, start.has_value());
    Messages messages(given.begin(), given.end());
    for (Message& each : messages) each.pieces = each.on_device ? &pieces : nullptr;
    Task network = pass(peer, sends, messages);
    Task both = start ? copier.serve(pieces, *start, std::move(network))
                      : together(std::move(network), copier.copy_on_own_stream(pieces));
    co_await both;
  }

  void poison_on_failure(const P2pOp& op, tutti_stream_t stream) {
    std::vector<Extent> outputs;
    for (const Message& each : op.messages) {
      if (each.on_device) outputs.push_back(each.extent);
    }
    queue_epilogue(team_, stream, outputs);
  }

  Task pass_queued(int peer, bool sends, const Queued& queued) {
    if (queued.in_pieces) {
      co_await pass_in_pieces(peer, sends, queued.messages, queued.start);
      co_return;
    }
    co_await pass(peer, sends, queued.messages);
    if (sends || queued.ticket == 0) co_return;
    peers_[peer]->in.uploading = queued.ticket;
    team_.device.abort_polling().lift();
  }

  void copy(const P2pOp& op, const Messages& staged, tutti_stream_t stream) {
    for (size_t i = 0; i < staged.size(); ++i) {
      if (!staged[i].on_device) continue;
      HostStage<Queued>::copy(team_.device.p2p_gpu(), stream, op.sends, op.messages[i].extent,
                              staged[i].extent.data);
    }
  }

  Task copy_and_wait(const P2pOp& op, StagedDirection& direction) {
    return with_cleanup(copy_on_own_stream(op, direction), [&] { return end_copy(direction); });
  }
  Task end_copy(StagedDirection& direction) const {
    co_await drain_stream(team_.device.p2p_gpu(), Clock::now() + kDrainTime);
    direction.uploading = 0;
  }
  Task copy_on_own_stream(const P2pOp& op, StagedDirection& direction) {
    Gpu& gpu = team_.device.p2p_gpu();
    if (!direction.copied) direction.copied = gpu.event();
    copy(op, direction.running, gpu.stream());
    direction.copied->record(gpu.stream());
    co_await until(kOwnWork, [&] { return direction.copied->reached(); });
  }

  static void poison_on_host(const Queued& queued) {
    for (const Message& each : queued.messages) {
      if (!each.on_device) poison(each.extent);
    }
  }

  // For a failed team, again and again. An eager op's host memory is poisoned first, as its owner
  // is about to hear of the failure, and a graph's at each replay. An op that has arrived well is
  // left to finish its upload before the stage is, unless the watchdog cannot wait.
  static void release(StagedDirection& direction, bool sends, bool at_once) {
    HostStage<Queued>& stage = direction.stage;
    direction.copier.open_gate();
    if (!sends) std::call_once(direction.poisoned, [&] { stage.for_each_pending(poison_on_host); });
    at_once |= sends || direction.uploading > direction.ended;
    if (!at_once && stage.done() < direction.uploading) return;
    stage.set_done(uint64_t{1} << 62);  // a failed op may never publish its ticket
    if (!at_once && !stage.is_posted()) return;
    if (!sends) stage.poison_all();
    stage.release_unordered([&](const Queued& queued, size_t /*round*/) {
      if (!sends) poison_on_host(queued);
    });
  }

  const TeamView& team_;
  OpenHostP2p open_;
  PieceCopier::AtWork at_work_;
  std::vector<std::unique_ptr<PeerState>> peers_;
};

}  // namespace

std::unique_ptr<P2pTransport> make_staged_p2p(const TeamView& team, OpenHostP2p open) {
  return std::make_unique<StagedP2p>(team, open);
}

}  // namespace tutti
