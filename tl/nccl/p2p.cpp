// Messages through NCCL. Each pair and direction has a communicator and a stream of its own, so it
// needs no third rank and waits for no other.
//
// NCCL has no tags and compares no sizes. So a stamp with both goes ahead of each message, and the
// receiver's stream stops at one that it did not expect, where the host finds it. The sender's
// abort word follows each message, and stops that stream too.
#include <algorithm>
#include <mutex>

#include "core/fault/stream_watch.h"
#include "core/transport/epilogue.h"
#include "tl/nccl/channel.h"

namespace tutti::nccl {
namespace {

// Enough for one network port, and few enough for many ops to be resident together.
constexpr int kMaxBlocks = 4;

// Neither word is 0. The first has the tag in its upper half.
using Stamp = std::array<uint64_t, 2>;
Stamp stamp_of(const Message& message) {
  return {uint64_t{1} << 63 | static_cast<uint64_t>(message.tag) << 32 | message.type,
          message.extent.bytes + 1};
}

int32_t tag_in(uint64_t stamp) { return static_cast<int32_t>(stamp >> 32 & INT32_MAX); }

// In pinned memory.
struct PinnedWords {
  StreamWatch::Words stream_watch;
  uint64_t done;                         // the latest op's ticket
  uint64_t aborted[kMaxDeviceMessages];  // the sender's abort word, once it has come
  Stamp stamps[kMaxDeviceMessages];      // of this rank's messages
  Stamp arrived[kMaxDeviceMessages];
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

  void add(StreamMemOp op) {
    if (count_ == ops_.size()) flush();
    ops_[count_++] = op;
  }
  void flush() { gpu_.signal(gpu_.stream(), std::span(ops_).first(std::exchange(count_, 0))); }

 private:
  Gpu& gpu_;
  std::array<StreamMemOp, Gpu::kMaxOps> ops_{};
  size_t count_ = 0;
};

// One peer and direction.
class NcclDirection {
 public:
  NcclDirection(const TeamView& team, int peer, bool sends)
      : team_(team),
        peer_(peer),
        sends_(sends),
        eager_(team.device.reopen()),
        capturing_(team.device.reopen()),
        joint_(eager_->event()),
        end_(CompletionEvent::make(*eager_, team.device.owner())),
        pin_(eager_->pin(page_.get(), sizeof(PinnedWords))),
        communicator_(
            team, team.info.rank < peer ? 0 : 1, 2,
            std::min(kMaxBlocks,
                     team.info.settings.max_sms > 0 ? team.info.settings.max_sms : INT_MAX)) {}

  Task open(const Gather& gather, bool may_put_off) {
    return communicator_.open(
        gather, {kCacheLine, sends_ ? pass_one_byte<true> : pass_one_byte<false>}, may_put_off);
  }
  void close() { communicator_.close(); }

  // NCCL runs a communicator's calls in the order made, so ops are queued by their tickets.
  void queue_once(const P2pOp& op, bool joins) {
    const std::scoped_lock lock(mutex_);
    if (op.ticket != 0 && op.ticket <= queued_) return;
    queue(op);
    if (op.ticket != 0 && !joins) end_->event().record(eager_->stream());
    if (joins) joint_->record(hold_for(op).stream());
    queued_ = std::max<uint64_t>(queued_, op.ticket);
  }

  bool is_due(const P2pOp& op) const { return queued_ + 1 >= op.ticket; }
  uint64_t done() const { return std::atomic_ref(words().done).load(); }

  void fork(const P2pOp& op, tutti_stream_t stream) {
    joint_->record(stream);
    joint_->make_wait(hold_for(op).stream());
  }
  void join(tutti_stream_t stream) { joint_->make_wait(stream); }
  bool idle() const { return eager_->idle(); }

  Urgency progress() {
    if (!team_.status.failed() && !interval_.due()) return Urgency::watch;
    team_.status.fail_on_error([&] {
      if (!sends_) compare_stamps();
      if (!sends_) sample_wait();
      stream_watch_.look(words().stream_watch, team_.status, peer_);
    });
    communicator_.watch();
    if (!team_.status.failed()) return Urgency::watch;
    release();
    return Urgency::poll;
  }

  // Each op that is still queued clears these words again.
  void release() {
    communicator_.close();
    for (size_t i = 0; i < kMaxDeviceMessages; ++i) {
      for (size_t word = 0; word < Stamp().size(); ++word)
        std::atomic_ref(words().arrived[i][word]) = std::atomic_ref(words().stamps[i][word]).load();
      std::atomic_ref(words().aborted[i]) = 0;
    }
  }

 private:
  PinnedWords& words() const { return *reinterpret_cast<PinnedWords*>(page_.get()); }
  // A stream that has joined a capture takes nothing else until that ends.
  Gpu& hold_for(const P2pOp& op) const { return op.ticket == 0 ? *capturing_ : *eager_; }

  void queue(const P2pOp& op) {
    Gpu& gpu = hold_for(op);
    PinnedWords& shared = *static_cast<PinnedWords*>(pin_.get());
    const std::span<const Message> messages = op.messages;
    Batch batch(gpu);
    const auto each_word = [&](auto visit) {
      for (size_t i = 0; i < messages.size(); ++i) {
        const Stamp stamp = stamp_of(messages[i]);
        for (size_t word = 0; word < stamp.size(); ++word)
          visit(&shared.stamps[i][word], &shared.arrived[i][word], stamp[word]);
      }
    };
    each_word([&](uint64_t* own, uint64_t* arrived, uint64_t value) {
      if (!sends_) batch.add({StreamMemOp::write, arrived, 0});
      batch.add({StreamMemOp::write, own, value});
    });
    for (size_t i = 0; !sends_ && i < messages.size(); ++i)
      batch.add({StreamMemOp::write, &shared.aborted[i], UINT64_MAX});
    for (const StreamMemOp each : StreamWatch::raise(shared.stream_watch, op.label))
      batch.add(each);
    batch.flush();

    communicator_.use(op.ticket == 0, [&](const Handle& nccl) {
      nccl.group([&] {
        for (size_t i = 0; i < messages.size(); ++i) {
          pass(nccl, sends_, &(sends_ ? shared.stamps : shared.arrived)[i], sizeof(Stamp),
               gpu.stream());
          pass(nccl, sends_, messages[i].extent.data, messages[i].extent.bytes, gpu.stream());
          pass(nccl, sends_, sends_ ? &team_.device.status_on_device()->abort : &shared.aborted[i],
               sizeof(uint64_t), gpu.stream());
        }
      });
    });

    if (!sends_) {
      each_word([&](uint64_t* /*own*/, uint64_t* arrived, uint64_t value) {
        batch.add({StreamMemOp::wait_equal, arrived, value});
      });
      for (size_t i = 0; i < messages.size(); ++i)
        batch.add({StreamMemOp::wait_equal, &shared.aborted[i], 0});
      batch.flush();
      outputs_.clear();
      for (const Message& each : messages) outputs_.push_back(each.extent);
      queue_epilogue(team_, gpu.stream(), outputs_);
    }
    batch.add(StreamWatch::clear(shared.stream_watch));
    if (op.ticket != 0) batch.add({StreamMemOp::write, &shared.done, op.ticket});
    batch.flush();
  }

  // Nothing times NCCL's kernels. But a look that finds a receive begun, and no stamp come, stands
  // for the time since the look before.
  void sample_wait() {
    const Clock::time_point now = Clock::now();
    const Clock::duration since = now - std::exchange(sampled_at_, now);
    if (std::atomic_ref(words().stream_watch.raised).load() == 0 ||
        std::atomic_ref(words().arrived[0][0]).load() != 0)
      return;
    team_.status.note_wait({"recv"}, peer_,
                           {now, std::min<Clock::duration>(since, 3 * WaitTimer::kInterval), true});
  }

  // The words hold still only while one op lasts. A stamp lands byte by byte, so a wrong one
  // counts when it is seen again.
  void compare_stamps() {
    const auto load = [](Stamp& stamp) {
      return Stamp{std::atomic_ref(stamp[0]).load(), std::atomic_ref(stamp[1]).load()};
    };
    const Stamp seen_before = std::exchange(suspect_, {});
    for (size_t i = 0; i < kMaxDeviceMessages && StreamWatch::lasts(words().stream_watch); ++i) {
      const Stamp own = load(words().stamps[i]);
      const Stamp theirs = load(words().arrived[i]);
      if (theirs[0] == 0 || theirs[1] == 0 || theirs == own ||
          !StreamWatch::lasts(words().stream_watch))
        continue;
      suspect_ = theirs;
      if (theirs != seen_before) return;
      const uint64_t expected = own[0];
      const uint64_t sent = theirs[0];
      if (tag_in(sent) == tag_in(expected)) {
        fail(TUTTI_ERROR_MISMATCH,
             "recv: with tag {}, rank {} sends another count or type than rank {} expects; count "
             "and type must agree",
             tag_in(sent), peer_, team_.info.rank);
      }
      fail(TUTTI_ERROR_MISMATCH,
           "recv: rank {} waits for tag {}, but the next message from rank {} has tag {}; through "
           "NCCL, receive messages in the order sent, also within one request",
           team_.info.rank, tag_in(expected), peer_, tag_in(sent));
    }
  }

  const TeamView& team_;
  int peer_;
  bool sends_;
  std::unique_ptr<Gpu> eager_;
  std::unique_ptr<Gpu> capturing_;
  std::unique_ptr<Event> joint_;  // where the one op that is going onto a stream forks or joins
  std::shared_ptr<CompletionEvent> end_;  // of the ops that have no stream
  Mapping page_ = map_pages(sizeof(PinnedWords));
  HostRegistration pin_;
  StreamWatch stream_watch_;
  Stamp suspect_{};
  std::vector<Extent> outputs_;
  WaitTimer interval_;
  Clock::time_point sampled_at_;
  std::mutex mutex_;
  std::atomic<uint64_t> queued_ = 0;
  Communicator communicator_;
};

class NcclP2p final : public P2pTransport {
 public:
  explicit NcclP2p(const TeamView& team) : team_(team), directions_(2 * team.info.size) {}

  Task connect(const Pair& pair) override {
    // They stay after a failure too, since freeing them would wait for the GPU.
    std::unique_ptr<NcclDirection>& out = slot(pair.peer, true);
    std::unique_ptr<NcclDirection>& in = slot(pair.peer, false);
    const OobMessage made = attempt([&] {
      out = std::make_unique<NcclDirection>(team_, pair.peer, true);
      in = std::make_unique<NcclDirection>(team_, pair.peer, false);
    });
    OobMessage theirs;
    co_await pair.swap(made, theirs);
    const Gather gather = pair.gather();
    for (const bool upwards : {true, false}) {
      NcclDirection& direction = upwards == (team_.info.rank < pair.peer) ? *out : *in;
      co_await direction.open(gather, pair.may_put_off);
    }
  }

  Task run(const P2pOp& op) override {
    NcclDirection& direction = direction_of(op);
    const auto latest = [&] { return direction.done(); };
    co_await behind_own_work([&] { return direction.is_due(op); }, latest);
    const QueueEntry listed(*this, op);
    co_await behind_own_work([&] { return direction.done() >= op.ticket; }, latest);
    team_.status.check();
  }

  void flush() override {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    queue_in_order(unqueued_, false);
    unqueued_.clear();
  }

  void issue_early(const P2pOp& op) override { direction_of(op).queue_once(op, false); }
  bool has_released(const P2pOp& op) override { return direction_of(op).idle(); }

  void begin(const P2pOp& op, tutti_stream_t stream) override { direction_of(op).fork(op, stream); }

  // These kernels wait whatever `may_wait` says, but on streams of their own.
  void launch(std::span<const P2pOp* const> ops, const P2pLaunch& /*launch*/) override {
    thread_local std::vector<const P2pOp*> copy;
    copy.assign(ops.begin(), ops.end());
    queue_in_order(copy, true);
  }

  void end(const P2pOp& op, tutti_stream_t stream) override { direction_of(op).join(stream); }

  Urgency progress(int peer) override {
    return std::max(slot(peer, true)->progress(), slot(peer, false)->progress());
  }

  void release_streams(int peer) override {
    for (const bool sends : {true, false}) slot(peer, sends)->release();
  }

  Task close() override {
    for (const auto& direction : directions_) {
      if (direction) direction->close();
    }
    co_return;
  }

 private:
  // Has the next pump queue an op, unless a failure ends its task first.
  struct QueueEntry {
    QueueEntry(NcclP2p& p2p, const P2pOp& op) : p2p(p2p), op(op) {
      const std::scoped_lock lock(p2p.mutex_);
      p2p.unqueued_.push_back(&op);
    }
    QueueEntry(QueueEntry&&) = delete;
    ~QueueEntry() {
      const std::scoped_lock lock(p2p.mutex_);
      std::erase(p2p.unqueued_, &op);
    }

    NcclP2p& p2p;
    const P2pOp& op;
  };

  // Streams that share a hardware queue run one after another. So all ranks launch in one order, by
  // sender and then by receiver, in which groups that match still cannot deadlock.
  void queue_in_order(std::vector<const P2pOp*>& ops, bool joins) {
    std::ranges::sort(ops, {}, [&](const P2pOp* op) {
      return op->sends ? std::pair(team_.info.rank, op->peer)
                       : std::pair(op->peer, team_.info.rank);
    });
    for (const P2pOp* op : ops) direction_of(*op).queue_once(*op, joins);
  }

  std::unique_ptr<NcclDirection>& slot(int peer, bool sends) {
    return directions_[2 * peer + (sends ? 1 : 0)];
  }
  NcclDirection& direction_of(const P2pOp& op) { return *slot(op.peer, op.sends); }

  const TeamView& team_;
  std::vector<std::unique_ptr<NcclDirection>> directions_;
  std::mutex mutex_;
  std::vector<const P2pOp*> unqueued_;
};

}  // namespace

std::unique_ptr<P2pTransport> make_p2p(const TeamView& team) {
  return std::make_unique<NcclP2p>(team);
}

}  // namespace tutti::nccl
