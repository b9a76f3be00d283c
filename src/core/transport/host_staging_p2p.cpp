#include "core/transport/host_staging_p2p.h"

#include <bit>

#include "core/progress/proxy_handoff.h"
#include "core/transport/epilogue.h"
#include "core/transport/recv_queue.h"

namespace tutti {
namespace {

using Messages = std::vector<Message>;

struct Flags {
  HandoffFlags handoff;
  alignas(kCacheLine) uint64_t done;  // the ticket of the latest op that has ended or is posted
};

// Pinned memory for a whole op. In rounds, one op of a request could hold up another.
class P2pStage {
 public:
  // Lists the op's messages as the HostP2p is to see them. False if none is on the device.
  bool place(const TeamView& team, const P2pOp& op, Messages& staged) {
    staged.assign(op.messages.begin(), op.messages.end());
    size_t bytes = 0;
    for (const Message& each : staged) bytes += room_for(each);
    if (bytes == 0) return false;
    std::byte* next = reserve(team.device.p2p_gpu(), bytes);
    for (Message& each : staged) {
      if (each.on_device) each.extent.data = std::exchange(next, next + room_for(each));
    }
    return true;
  }

  void spoil() {
    const std::scoped_lock lock(mutex_);
    for (const Block& each : blocks_) poison({each.pages.get(), each.pages.get_deleter().bytes});
  }

 private:
  static size_t room_for(const Message& message) {
    return message.on_device ? round_up(message.extent.bytes, kCacheLine) : 0;
  }

  // Outgrown blocks stay, because graphs may use them and unpinning waits for the whole GPU.
  std::byte* reserve(Gpu& gpu, size_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (bytes > bytes_) {
      bytes = std::max(64 * kKiB, round_up(bytes, std::max<size_t>(1, std::bit_floor(bytes) / 2)));
      Mapping pages = map_pages(bytes);
      HostRegistration pin = gpu.pin(pages.get(), bytes);
      blocks_.push_back({std::move(pages), std::move(pin)});
      bytes_ = bytes;
    }
    return blocks_.back().pages.get();
  }

  struct Block {
    Mapping pages;
    HostRegistration pin;
  };
  std::mutex mutex_;
  std::deque<Block> blocks_;
  size_t bytes_ = 0;
};

struct Queued {
  Messages messages;
  bool captured = false;
};

// One peer and direction.
struct Direction {
  explicit Direction(Status& status) : handoff(status, flags.handoff) {}

  uint64_t done() const { return std::atomic_ref(flags.done).load(std::memory_order_acquire); }
  void set_done(uint64_t ticket) const {
    std::atomic_ref(flags.done).store(ticket, std::memory_order_release);
  }

  Mapping page = map_pages(sizeof(Flags));
  Flags& flags = *reinterpret_cast<Flags*>(page.get());
  P2pStage stage;

  // For ops that the host runs.
  Messages running;
  std::unique_ptr<Event> copied;

  // For ops on streams.
  HostRegistration pin;
  std::atomic<bool> streams = false;
  std::once_flag spoiled;
  Queued begun;
  ProxyHandoff<Queued> handoff;
};

class StagedP2p final : public P2pTransport {
 public:
  StagedP2p(const TeamView& team, OpenHostP2p open)
      : team_(team), open_(open), peers_(team.info.size) {}

  Task connect(const Pair& pair) override {
    std::unique_ptr<HostP2p> host_p2p;
    co_await open_(pair, host_p2p);
    peers_[pair.peer] = std::make_unique<Peer>(std::move(host_p2p), pair);
  }

  RecvQueue* recv_queue(int peer) override { return &peers_[peer]->receives; }

  Task carry(const P2pOp& op) override {
    Direction& direction = direction_of(op);
    co_await behind_own_work([&] { return direction.done() + 1 >= op.ticket; },
                             [&] { return direction.done(); });
    // Later receives need only be matched after these, and must not wait for their messages.
    if (RecvQueue::can_post(op)) {
      peers_[op.peer]->receives.post(op);
      direction.set_done(op.ticket);
      co_return;
    }
    const bool staged = direction.stage.place(team_, op, direction.running);
    if (staged && op.sends) {
      co_await copy_and_wait(op, direction);
    }
    co_await pass(op.peer, op.sends, direction.running);
    if (staged && !op.sends) {
      co_await copy_and_wait(op, direction);
    }
    direction.set_done(op.ticket);
  }

  void begin(const P2pOp& op, tutti_stream_t stream) override {
    Direction& direction = direction_of(op);
    Gpu& gpu = team_.device.p2p_gpu();
    if (!direction.pin) direction.pin = gpu.pin(&direction.flags, sizeof(Flags));
    direction.stage.place(team_, op, direction.begun.messages);
    direction.begun.captured = op.ticket == 0;
    if (!op.sends) team_.device.abort_polling().add();
    Flags& flags = *static_cast<Flags*>(direction.pin.get());
    const StreamMemOp turn{StreamMemOp::wait, &flags.done, op.ticket - 1};
    const StreamMemOp post = flags.handoff.post(
        direction.handoff.keep(direction.begun, op.label, 1, direction.begun.captured));
    direction.streams = true;
    proxy_thread().wake(Need::spin);
    if (direction.done() + 1 < op.ticket) gpu.signal(stream, {&turn, 1});
    if (op.sends) copy(op, direction.begun.messages, stream);
    gpu.signal(stream, {&post, 1});
  }

  void end(const P2pOp& op, tutti_stream_t stream) override {
    Direction& direction = direction_of(op);
    Gpu& gpu = team_.device.p2p_gpu();
    Flags& flags = *static_cast<Flags*>(direction.pin.get());
    const StreamMemOp served[] = {flags.handoff.await(), flags.handoff.clear()};
    const StreamMemOp done{StreamMemOp::write, &flags.done, op.ticket};
    gpu.signal(stream, served);
    if (!op.sends) copy(op, direction.begun.messages, stream);
    if (op.ticket != 0) gpu.signal(stream, {&done, 1});
    if (!op.sends && team_.device.abort_polling().steps_need_epilogue())
      queue_epilogue(team_, stream);
  }

  Need serve(int peer) override {
    Need need = Need::nothing;
    for (const bool sends : {true, false}) {
      Direction& direction = peers_[peer]->direction(sends);
      if (!direction.streams) continue;
      if (team_.status.failed()) {
        if (!sends) peers_[peer]->receives.cancel();
        release(direction, sends);
        need = Need::poll;
        continue;
      }
      const auto task_of = [&](const Queued& queued, size_t /*round*/) {
        return pass_queued(peer, sends, queued);
      };
      const auto poison_round = [&](const Queued& queued, size_t /*round*/) {
        if (sends) return;
        direction.stage.spoil();
        poison_on_host(queued);
      };
      need = std::max(need, direction.handoff.serve(task_of, poison_round));
    }
    return need;
  }

  void release_streams(int peer) override {
    for (const bool sends : {true, false}) {
      if (Direction& direction = peers_[peer]->direction(sends); direction.streams)
        release(direction, sends);
    }
  }

  Task close() override {
    for (const auto& peer : peers_) {
      if (!peer) continue;
      co_await peer->host_p2p->close();
    }
  }

 private:
  struct Peer {
    Peer(std::unique_ptr<HostP2p> opened, const Pair& pair)
        : host_p2p(std::move(opened)),
          receives(pair.team.status, *host_p2p, pair.team.info.rank, pair.peer),
          out(pair.team.status),
          in(pair.team.status) {}
    Direction& direction(bool sends) { return sends ? out : in; }

    std::unique_ptr<HostP2p> host_p2p;
    RecvQueue receives;
    Direction out;
    Direction in;
  };

  Direction& direction_of(const P2pOp& op) { return peers_[op.peer]->direction(op.sends); }

  Task pass(int peer, bool sends, const Messages& messages) {
    return sends ? peers_[peer]->host_p2p->send(messages)
                 : peers_[peer]->receives.receive(messages);
  }

  Task pass_queued(int peer, bool sends, const Queued& queued) {
    co_await pass(peer, sends, queued.messages);
    if (!sends && !queued.captured) team_.device.abort_polling().lift();
  }

  void copy(const P2pOp& op, const Messages& staged, tutti_stream_t stream) {
    for (size_t i = 0; i < staged.size(); ++i) {
      if (!staged[i].on_device) continue;
      const auto [user, bytes] = op.messages[i].extent;
      if (op.sends) {
        team_.device.p2p_gpu().copy(stream, staged[i].extent.data, user, bytes);
      } else {
        team_.device.p2p_gpu().upload(stream, user, staged[i].extent.data, bytes);
      }
    }
  }

  Task copy_and_wait(const P2pOp& op, Direction& direction) {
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

  // A failed op may never publish its ticket. Streams that pass lower these again, so it repeats.
  static void release(Direction& direction, bool sends) {
    std::call_once(direction.spoiled, [&] {
      if (sends) return;
      direction.stage.spoil();
      direction.handoff.for_each_pending(poison_on_host);
    });
    direction.set_done(uint64_t{1} << 62);
    std::atomic_ref(direction.flags.handoff.served).store(1, std::memory_order_release);
  }

  const TeamView& team_;
  OpenHostP2p open_;
  std::vector<std::unique_ptr<Peer>> peers_;
};

}  // namespace

std::unique_ptr<P2pTransport> make_staged_p2p(const TeamView& team, OpenHostP2p open) {
  return std::make_unique<StagedP2p>(team, open);
}

}  // namespace tutti
