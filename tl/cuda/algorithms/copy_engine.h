// `copy_engine`: copies and stream memory operations, so that no SM waits for a peer. The thread
// that enqueues calls `enqueue`, the proxy thread `progress`, and the watchdog `release_streams`.
#pragma once

#include "core/fault/stream_watch.h"
#include "core/transport/transport.h"

namespace tutti::cuda_tl {

// A rank stages a chunk in its own memory, the streams pass a barrier, and each copies from the
// others. A graph replays constants, so slots and flags go round in threes, and a call has whole
// cycles of rounds.
class CopyEngine final : public Channel {
 public:
  static constexpr size_t kCycle = 3;
  static constexpr size_t kSlotBytes = 8 * kMiB;
  static constexpr size_t kStagingBytes = kCycle * kSlotBytes;
  static constexpr uint64_t kReleased = uint64_t{1} << 61;  // in a flag, it ends any wait

  // The halves of a call's 64-bit hash, each also negated. Waiting for at least all four is waiting
  // for the same call, in a way that one large value ends for all.
  using Bounds = std::array<uint64_t, 4>;

  explicit CopyEngine(const TeamView& team) : team_(team) {}

  // Collective.
  Task open();
  void enqueue(const Exchange& exchange, const Launch& launch);
  Urgency progress() override;
  void release_streams() override { release(); }

 private:
  // What a rank's stream shows the others'.
  struct alignas(kCacheLine) RankFlags {
    uint64_t arrived[kCycle];
    Bounds bounds;
    SignatureWords signature;
    StreamWatch::Words stream_watch;
  };
  // In pinned memory that all ranks share, where the host can end their waits.
  struct Table {
    RankFlags ranks[kMaxGpuRanks];
    uint64_t alarm;
  };

  Table& on_host() const { return *reinterpret_cast<Table*>(table_.get()); }
  RankFlags& on_device(int rank) const { return static_cast<Table*>(pin_.get())->ranks[rank]; }
  std::byte* slot(int rank, size_t round) const;

  Task share_table();
  Task probe();
  void begin(const Exchange& exchange, const Launch& launch) const;
  void arrive(tutti_stream_t stream, size_t round) const;
  template <class Word>
  void await_peers(tutti_stream_t stream, Word word, uint64_t least) const;
  int find_late() const;
  bool release() const;

  const TeamView& team_;
  const int rank_ = team_.info.rank;
  const int size_ = team_.info.size;
  std::unique_ptr<PeerMemory> staging_;
  std::shared_ptr<std::byte> table_;
  HostRegistration pin_;
  WaitTimer interval_;
  StreamWatch stream_watch_;
};

inline Task open_copy_engine(const TeamView& team, std::unique_ptr<Channel>& channel) {
  channel = std::make_unique<CopyEngine>(team);
  return static_cast<CopyEngine&>(*channel).open();
}

inline void enqueue_copies(Channel& channel, const Exchange& exchange, const Launch& launch) {
  static_cast<CopyEngine&>(channel).enqueue(exchange, launch);
}

}  // namespace tutti::cuda_tl
