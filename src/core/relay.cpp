#include "core/relay.h"

#include <bit>

#include "core/epilogue.h"
#include "core/hand_over.h"
#include "core/recv_queue.h"

namespace tutti {
namespace {

using Messages = std::vector<Message>;

struct Flags {
  HandOverFlags hand_over;
  alignas(kCacheLine) uint64_t done;  // the ticket of the latest leg that has ended or is posted
};

// Pinned memory for a whole leg. In rounds, one leg of a request could hold up another.
class LegStage {
 public:
  // Lists the leg's messages as the wire is to see them. False if none is on the device.
  bool place(const TeamContext& team, const Leg& leg, Messages& staged) {
    staged.assign(leg.messages.begin(), leg.messages.end());
    size_t bytes = 0;
    for (const Message& each : staged) bytes += room_for(each);
    if (bytes == 0) return false;
    std::byte* next = reserve(*team.message_gpu, bytes);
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
      Pin pin = gpu.pin(pages.get(), bytes);
      blocks_.push_back({std::move(pages), std::move(pin)});
      bytes_ = bytes;
    }
    return blocks_.back().pages.get();
  }

  struct Block {
    Mapping pages;
    Pin pin;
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
struct Way {
  explicit Way(Health& health) : hand_over(health, flags.hand_over) {}

  uint64_t done() const { return std::atomic_ref(flags.done).load(std::memory_order_acquire); }
  void set_done(uint64_t ticket) const {
    std::atomic_ref(flags.done).store(ticket, std::memory_order_release);
  }

  Mapping page = map_pages(sizeof(Flags));
  Flags& flags = *reinterpret_cast<Flags*>(page.get());
  LegStage stage;

  // For legs that the host runs.
  Messages running;
  std::unique_ptr<Marker> copied;

  // For legs on streams.
  Pin pin;
  std::atomic<bool> streams = false;
  std::once_flag spoiled;
  Queued begun;
  HandOver<Queued> hand_over;
};

class Relay final : public Carrier {
 public:
  Relay(TeamContext& team, OpenWire open) : team_(team), open_(open), peers_(team.size) {}

  Task connect(const Pair& pair) override {
    std::unique_ptr<Wire> wire;
    co_await open_(pair, wire);
    peers_[pair.peer] = std::make_unique<Peer>(std::move(wire), pair);
  }

  RecvQueue* recv_queue(int peer) override { return &peers_[peer]->receives; }

  Task carry(const Leg& leg) override {
    Way& way = way_of(leg);
    co_await behind_own_work([&] { return way.done() + 1 >= leg.ticket; },
                             [&] { return way.done(); });
    // Later receives need only be matched after these, and must not wait for their messages.
    if (RecvQueue::can_post(leg)) {
      peers_[leg.peer]->receives.post(leg);
      way.set_done(leg.ticket);
      co_return;
    }
    const bool staged = way.stage.place(team_, leg, way.running);
    if (staged && leg.sends) {
      co_await copy_and_wait(leg, way);
    }
    co_await pass(leg.peer, leg.sends, way.running);
    if (staged && !leg.sends) {
      co_await copy_and_wait(leg, way);
    }
    way.set_done(leg.ticket);
  }

  void begin(const Leg& leg, tutti_stream_t stream) override {
    Way& way = way_of(leg);
    Gpu& gpu = *team_.message_gpu;
    if (!way.pin) way.pin = gpu.pin(&way.flags, sizeof(Flags));
    way.stage.place(team_, leg, way.begun.messages);
    way.begun.captured = leg.ticket == 0;
    if (!leg.sends) team_.doubts.add();
    Flags& flags = *static_cast<Flags*>(way.pin.get());
    const WordOp turn{WordOp::wait, &flags.done, leg.ticket - 1};
    const WordOp post =
        flags.hand_over.post(way.hand_over.keep(way.begun, leg.label, 1, way.begun.captured));
    way.streams = true;
    call_service().wake(Need::spin);
    if (way.done() + 1 < leg.ticket) gpu.signal(stream, {&turn, 1});
    if (leg.sends) copy(leg, way.begun.messages, stream);
    gpu.signal(stream, {&post, 1});
  }

  void end(const Leg& leg, tutti_stream_t stream) override {
    Way& way = way_of(leg);
    Gpu& gpu = *team_.message_gpu;
    Flags& flags = *static_cast<Flags*>(way.pin.get());
    const WordOp served[] = {flags.hand_over.await(), flags.hand_over.clear()};
    const WordOp done{WordOp::write, &flags.done, leg.ticket};
    gpu.signal(stream, served);
    if (!leg.sends) copy(leg, way.begun.messages, stream);
    if (leg.ticket != 0) gpu.signal(stream, {&done, 1});
    if (!leg.sends && team_.doubts.steps_need_epilogue()) queue_epilogue(team_, stream);
  }

  Need serve(int peer) override {
    Need need = Need::nothing;
    for (const bool sends : {true, false}) {
      Way& way = peers_[peer]->way(sends);
      if (!way.streams) continue;
      if (team_.health.failed()) {
        if (!sends) peers_[peer]->receives.cancel();
        release(way, sends);
        need = Need::poll;
        continue;
      }
      const auto task_of = [&](const Queued& queued, size_t /*round*/) {
        return pass_queued(peer, sends, queued);
      };
      const auto spoil_round = [&](const Queued& queued, size_t /*round*/) {
        if (sends) return;
        way.stage.spoil();
        poison_on_host(queued);
      };
      need = std::max(need, way.hand_over.serve(task_of, spoil_round));
    }
    return need;
  }

  void release_streams(int peer) override {
    for (const bool sends : {true, false}) {
      if (Way& way = peers_[peer]->way(sends); way.streams) release(way, sends);
    }
  }

  Task close() override {
    for (const auto& peer : peers_) {
      if (!peer) continue;
      co_await peer->wire->close();
    }
  }

 private:
  struct Peer {
    Peer(std::unique_ptr<Wire> opened, const Pair& pair)
        : wire(std::move(opened)),
          receives(pair.team.health, *wire, pair.team.rank, pair.peer),
          out(pair.team.health),
          in(pair.team.health) {}
    Way& way(bool sends) { return sends ? out : in; }

    std::unique_ptr<Wire> wire;
    RecvQueue receives;
    Way out;
    Way in;
  };

  Way& way_of(const Leg& leg) { return peers_[leg.peer]->way(leg.sends); }

  Task pass(int peer, bool sends, const Messages& messages) {
    return sends ? peers_[peer]->wire->send(messages) : peers_[peer]->receives.receive(messages);
  }

  Task pass_queued(int peer, bool sends, const Queued& queued) {
    co_await pass(peer, sends, queued.messages);
    if (!sends && !queued.captured) team_.doubts.lift();
  }

  void copy(const Leg& leg, const Messages& staged, tutti_stream_t stream) {
    for (size_t i = 0; i < staged.size(); ++i) {
      if (!staged[i].on_device) continue;
      const auto [user, bytes] = leg.messages[i].extent;
      if (leg.sends) {
        team_.message_gpu->copy(stream, staged[i].extent.data, user, bytes);
      } else {
        team_.message_gpu->upload(stream, user, staged[i].extent.data, bytes);
      }
    }
  }

  Task copy_and_wait(const Leg& leg, Way& way) {
    Gpu& gpu = *team_.message_gpu;
    if (!way.copied) way.copied = gpu.marker();
    copy(leg, way.running, gpu.stream());
    way.copied->set(gpu.stream());
    co_await until(kOwnWork, [&] { return way.copied->reached(); });
  }

  static void poison_on_host(const Queued& queued) {
    for (const Message& each : queued.messages) {
      if (!each.on_device) poison(each.extent);
    }
  }

  // A failed leg may never publish its ticket. Streams that pass lower these again, so it repeats.
  static void release(Way& way, bool sends) {
    std::call_once(way.spoiled, [&] {
      if (sends) return;
      way.stage.spoil();
      way.hand_over.for_each_pending(poison_on_host);
    });
    way.set_done(uint64_t{1} << 62);
    std::atomic_ref(way.flags.hand_over.served).store(1, std::memory_order_release);
  }

  TeamContext& team_;
  OpenWire open_;
  std::vector<std::unique_ptr<Peer>> peers_;
};

}  // namespace

std::unique_ptr<Carrier> make_relay(TeamContext& team, OpenWire open) {
  return std::make_unique<Relay>(team, open);
}

}  // namespace tutti
