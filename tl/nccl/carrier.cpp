// Messages through NCCL. Each pair and direction has a communicator and a stream of its own, so it
// needs no third rank and waits for no other.
//
// NCCL has no tags and compares no sizes. So a stamp with both goes ahead of each message, and the
// receiver's stream stops at one that it did not expect, where the host finds it. The sender's
// abort word follows each message, and stops that stream too.
#include <algorithm>
#include <mutex>

#include "core/epilogue.h"
#include "core/vigil.h"
#include "tl/nccl/channel.h"

namespace tutti::nccl {
namespace {

// Enough for one network port, and few enough for many legs to be resident together.
constexpr int kMostBlocks = 4;

// Neither word is 0. The first has the tag in its upper half.
using Stamp = std::array<uint64_t, 2>;
Stamp stamp_of(const Message& message) {
  return {uint64_t{1} << 63 | static_cast<uint64_t>(message.tag) << 32 | message.type,
          message.extent.bytes + 1};
}

int32_t tag_in(uint64_t stamp) { return static_cast<int32_t>(stamp >> 32 & INT32_MAX); }

// In pinned memory.
struct Board {
  Vigil::Words vigil;
  uint64_t done;                          // the latest leg's ticket
  uint64_t aborted[kMostDeviceMessages];  // the sender's abort word, once it has come
  Stamp stamps[kMostDeviceMessages];      // of this rank's messages
  Stamp arrived[kMostDeviceMessages];
};

void pass(const Handle& nccl, bool sends, void* data, size_t bytes, tutti_stream_t stream) {
  const Library& library = nccl.library;
  const int peer = 1 - nccl.rank;
  nccl.check(sends ? library.send(data, bytes, kUint8, peer, nccl.comm, stream)
                   : library.receive(data, bytes, kUint8, peer, nccl.comm, stream),
             "take a message");
}

template <bool kSends>
void pass_one_byte(const Handle& nccl, Extent scratch, tutti_stream_t stream) {
  pass(nccl, kSends, scratch.data, 1, stream);
}

// Any number of word operations, in as few calls as may be.
class Batch {
 public:
  explicit Batch(Gpu& gpu) : gpu_(gpu) {}

  void add(WordOp op) {
    if (count_ == ops_.size()) flush();
    ops_[count_++] = op;
  }
  void flush() { gpu_.signal(gpu_.stream(), std::span(ops_).first(std::exchange(count_, 0))); }

 private:
  Gpu& gpu_;
  std::array<WordOp, Gpu::kMostOps> ops_{};
  size_t count_ = 0;
};

// One peer and direction.
class OneWay {
 public:
  OneWay(TeamContext& team, int peer, bool sends)
      : team_(team),
        peer_(peer),
        sends_(sends),
        eager_(team.platform.runtime->open(team.gpu->ordinal())),
        capturing_(team.platform.runtime->open(team.gpu->ordinal())),
        joint_(eager_->marker()),
        end_(WorkEnd::make(*eager_, &team)),
        pin_(eager_->pin(page_.get(), sizeof(Board))),
        communicator_(
            team, team.rank < peer ? 0 : 1, 2,
            std::min(kMostBlocks, team.settings.max_sms > 0 ? team.settings.max_sms : INT_MAX)) {}

  Task open(const Gather& gather, bool may_put_off) {
    return communicator_.open(
        gather, {kCacheLine, sends_ ? pass_one_byte<true> : pass_one_byte<false>}, may_put_off);
  }
  void close() { communicator_.close(); }

  // NCCL runs a communicator's calls in the order made, so legs are queued by their tickets.
  void queue_once(const Leg& leg, bool joins) {
    const std::scoped_lock lock(mutex_);
    if (leg.ticket != 0 && leg.ticket <= queued_) return;
    queue(leg);
    if (leg.ticket != 0 && !joins) end_->marker().set(eager_->stream());
    if (joins) joint_->set(hold_for(leg).stream());
    queued_ = std::max<uint64_t>(queued_, leg.ticket);
  }

  bool is_due(const Leg& leg) const { return queued_ + 1 >= leg.ticket; }
  uint64_t done() const { return std::atomic_ref(board().done).load(); }

  void fork(const Leg& leg, tutti_stream_t stream) {
    joint_->set(stream);
    joint_->hold(hold_for(leg).stream());
  }
  void join(tutti_stream_t stream) { joint_->hold(stream); }
  bool idle() const { return eager_->idle(); }

  Need serve() {
    if (!team_.health.failed() && !interval_.due()) return Need::watch;
    try {
      if (!sends_) compare_stamps();
      vigil_.look(board().vigil, team_.health, peer_);
    } catch (...) {
      team_.health.fail_by_current();
    }
    communicator_.watch();
    if (!team_.health.failed()) return Need::watch;
    release();
    return Need::poll;
  }

  // Each leg that is still queued clears these words again.
  void release() {
    communicator_.close();
    for (size_t i = 0; i < kMostDeviceMessages; ++i) {
      for (size_t word = 0; word < Stamp().size(); ++word)
        std::atomic_ref(board().arrived[i][word]) = std::atomic_ref(board().stamps[i][word]).load();
      std::atomic_ref(board().aborted[i]) = 0;
    }
  }

 private:
  Board& board() const { return *reinterpret_cast<Board*>(page_.get()); }
  // A stream that has joined a capture takes nothing else until that ends.
  Gpu& hold_for(const Leg& leg) const { return leg.ticket == 0 ? *capturing_ : *eager_; }

  void queue(const Leg& leg) {
    Gpu& gpu = hold_for(leg);
    Board& shared = *static_cast<Board*>(pin_.get());
    const std::span<const Message> messages = leg.messages;
    Batch batch(gpu);
    const auto each_word = [&](auto visit) {
      for (size_t i = 0; i < messages.size(); ++i) {
        const Stamp stamp = stamp_of(messages[i]);
        for (size_t word = 0; word < stamp.size(); ++word)
          visit(&shared.stamps[i][word], &shared.arrived[i][word], stamp[word]);
      }
    };
    each_word([&](uint64_t* own, uint64_t* arrived, uint64_t value) {
      if (!sends_) batch.add({WordOp::write, arrived, 0});
      batch.add({WordOp::write, own, value});
    });
    for (size_t i = 0; !sends_ && i < messages.size(); ++i)
      batch.add({WordOp::write, &shared.aborted[i], UINT64_MAX});
    for (const WordOp op : Vigil::raise(shared.vigil, leg.label)) batch.add(op);
    batch.flush();

    communicator_.use(leg.ticket == 0, [&](const Handle& nccl) {
      nccl.group([&] {
        for (size_t i = 0; i < messages.size(); ++i) {
          pass(nccl, sends_, &(sends_ ? shared.stamps : shared.arrived)[i], sizeof(Stamp),
               gpu.stream());
          pass(nccl, sends_, messages[i].extent.data, messages[i].extent.bytes, gpu.stream());
          pass(nccl, sends_,
               sends_ ? &team_.timeline.signals_on_device()->abort : &shared.aborted[i],
               sizeof(uint64_t), gpu.stream());
        }
      });
    });

    if (!sends_) {
      each_word([&](uint64_t* /*own*/, uint64_t* arrived, uint64_t value) {
        batch.add({WordOp::wait_equal, arrived, value});
      });
      for (size_t i = 0; i < messages.size(); ++i)
        batch.add({WordOp::wait_equal, &shared.aborted[i], 0});
      batch.flush();
      outputs_.clear();
      for (const Message& each : messages) outputs_.push_back(each.extent);
      queue_epilogue(team_, gpu.stream(), outputs_);
    }
    batch.add(Vigil::clear(shared.vigil));
    if (leg.ticket != 0) batch.add({WordOp::write, &shared.done, leg.ticket});
    batch.flush();
  }

  // The words hold still only while one leg lasts. A stamp lands byte by byte, so a wrong one
  // counts when it is seen again.
  void compare_stamps() {
    const auto load = [](Stamp& stamp) {
      return Stamp{std::atomic_ref(stamp[0]).load(), std::atomic_ref(stamp[1]).load()};
    };
    const Stamp seen_before = std::exchange(suspect_, {});
    for (size_t i = 0; i < kMostDeviceMessages && Vigil::lasts(board().vigil); ++i) {
      const Stamp own = load(board().stamps[i]);
      const Stamp theirs = load(board().arrived[i]);
      if (theirs[0] == 0 || theirs[1] == 0 || theirs == own || !Vigil::lasts(board().vigil))
        continue;
      suspect_ = theirs;
      if (theirs != seen_before) return;
      const uint64_t expected = own[0];
      const uint64_t sent = theirs[0];
      if (tag_in(sent) == tag_in(expected)) {
        fail(TUTTI_ERROR_MISMATCH,
             "recv: with tag {}, rank {} sends another count or type than rank {} expects; count "
             "and type must agree",
             tag_in(sent), peer_, team_.rank);
      }
      fail(TUTTI_ERROR_MISMATCH,
           "recv: rank {} waits for tag {}, but the next message from rank {} has tag {}; through "
           "NCCL, receive messages in the order sent, also within one request",
           team_.rank, tag_in(expected), peer_, tag_in(sent));
    }
  }

  TeamContext& team_;
  int peer_;
  bool sends_;
  std::unique_ptr<Gpu> eager_;
  std::unique_ptr<Gpu> capturing_;
  std::unique_ptr<Marker> joint_;  // where the one leg that is going onto a stream forks or joins
  std::shared_ptr<WorkEnd> end_;   // of the legs that have no stream
  Mapping page_ = map_pages(sizeof(Board));
  Pin pin_;
  Vigil vigil_;
  Stamp suspect_{};
  std::vector<Extent> outputs_;
  Patience interval_;
  std::mutex mutex_;
  std::atomic<uint64_t> queued_ = 0;
  Communicator communicator_;
};

class NcclCarrier final : public Carrier {
 public:
  explicit NcclCarrier(TeamContext& team) : team_(team), ways_(2 * team.size) {}

  Task connect(const Pair& pair) override {
    // They stay after a failure too, since freeing them would wait for the GPU.
    std::unique_ptr<OneWay>& out = slot(pair.peer, true);
    std::unique_ptr<OneWay>& in = slot(pair.peer, false);
    const Parcel made = attempt([&] {
      out = std::make_unique<OneWay>(team_, pair.peer, true);
      in = std::make_unique<OneWay>(team_, pair.peer, false);
    });
    Parcel theirs;
    co_await pair.swap(made, theirs);
    const Gather gather = pair.gather();
    for (const bool upwards : {true, false}) {
      OneWay& way = upwards == (team_.rank < pair.peer) ? *out : *in;
      co_await way.open(gather, pair.may_put_off);
    }
  }

  Task carry(const Leg& leg) override {
    OneWay& way = way_of(leg);
    const auto progress = [&] { return way.done(); };
    co_await behind_own_work([&] { return way.is_due(leg); }, progress);
    const Listed listed(*this, leg);
    co_await behind_own_work([&] { return way.done() >= leg.ticket; }, progress);
    team_.health.check();
  }

  void pump() override {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    queue_in_order(unqueued_, false);
    unqueued_.clear();
  }

  void hasten(const Leg& leg) override { way_of(leg).queue_once(leg, false); }
  bool has_let_go(const Leg& leg) override { return way_of(leg).idle(); }

  void begin(const Leg& leg, tutti_stream_t stream) override { way_of(leg).fork(leg, stream); }

  // These kernels wait whatever `may_wait` says, but on streams of their own.
  void launch(std::span<const Leg* const> legs, tutti_stream_t /*stream*/,
              bool /*may_wait*/) override {
    thread_local std::vector<const Leg*> copy;
    copy.assign(legs.begin(), legs.end());
    queue_in_order(copy, true);
  }

  void end(const Leg& leg, tutti_stream_t stream) override { way_of(leg).join(stream); }

  Need serve(int peer) override {
    return std::max(slot(peer, true)->serve(), slot(peer, false)->serve());
  }

  void release_streams(int peer) override {
    for (const bool sends : {true, false}) slot(peer, sends)->release();
  }

  Task close() override {
    for (const auto& way : ways_) {
      if (way) way->close();
    }
    co_return;
  }

 private:
  // Has the next pump queue a leg, unless a failure ends its task first.
  struct Listed {
    Listed(NcclCarrier& carrier, const Leg& leg) : carrier(carrier), leg(leg) {
      const std::scoped_lock lock(carrier.mutex_);
      carrier.unqueued_.push_back(&leg);
    }
    Listed(const Listed&) = delete;
    Listed& operator=(const Listed&) = delete;
    ~Listed() {
      const std::scoped_lock lock(carrier.mutex_);
      std::erase(carrier.unqueued_, &leg);
    }

    NcclCarrier& carrier;
    const Leg& leg;
  };

  // Streams that share a hardware queue run one after another. So all ranks launch in one order, by
  // sender and then by receiver, in which groups that match still cannot deadlock.
  void queue_in_order(std::vector<const Leg*>& legs, bool joins) {
    std::ranges::sort(legs, {}, [&](const Leg* leg) {
      return leg->sends ? std::pair(team_.rank, leg->peer) : std::pair(leg->peer, team_.rank);
    });
    for (const Leg* leg : legs) way_of(*leg).queue_once(*leg, joins);
  }

  std::unique_ptr<OneWay>& slot(int peer, bool sends) { return ways_[2 * peer + (sends ? 1 : 0)]; }
  OneWay& way_of(const Leg& leg) { return *slot(leg.peer, leg.sends); }

  TeamContext& team_;
  std::vector<std::unique_ptr<OneWay>> ways_;
  std::mutex mutex_;
  std::vector<const Leg*> unqueued_;
};

}  // namespace

std::unique_ptr<Carrier> make_carrier(TeamContext& team) {
  return std::make_unique<NcclCarrier>(team);
}

}  // namespace tutti::nccl
