// A barrier among one block of every rank. Afterwards each thread sees all that any of those blocks
// wrote before. Thread p deals with rank p, so a block needs at least as many threads as there are
// ranks, and all ranks have to be linked.
#pragma once

#include <tutti/device/peers.cuh>
#include <tutti/device/signal.cuh>

namespace tutti::device {

// All of its functions are for all threads of the block.
class Barrier {
 public:
  // What it takes of each window, zeroed at first.
  static constexpr size_t bytes(int ranks) { return 2 * sizeof(uint64_t) * ranks; }

  // Its flags lie at `offset`. `epoch` is this thread's count of the arrivals at them so far. A
  // kernel loads that from device memory and saves it there, as a graph replays its parameters.
  TUTTI_DEVICE Barrier(Peers peers, size_t offset, uint64_t& epoch)
      : peers_(peers), offset_(offset), epoch_(epoch) {}

  // Work between `arrive` and `wait` hides the flags' latency. `vote` is as for sync_votes, without
  // kFailed, and the same on all threads.
  TUTTI_DEVICE void arrive(uint32_t vote = 0) {
    ++epoch_;
    vote_ = vote;
    sync_block();
    if (peers_.is_peer(peer())) Signal(flag(peer(), peers_.rank)).post(epoch_ * kVoteLimit + vote);
  }

  // Gives the bits on which some peer has voted otherwise than this rank, or kFailed.
  template <class Host>
  TUTTI_DEVICE uint32_t wait(AbortCheck<Host>& abort) const {
    uint64_t theirs = vote_;
    if (!abort.failed() && peers_.is_peer(peer())) {
      const Signal signal(flag(peers_.rank, peer()));
      abort.wait(peer(), [&] { return (theirs = signal.read()) >= epoch_ * kVoteLimit; });
    }
    return abort.sync_votes((theirs ^ vote_) % kVoteLimit);
  }

  // Both at once. False if the team fails first.
  template <class Host>
  TUTTI_DEVICE bool sync(AbortCheck<Host>& abort) {
    arrive();
    return (wait(abort) & kFailed) == 0;
  }

  // After a failed wait: takes back the arrival, so that a late peer does not pass the barrier.
  TUTTI_DEVICE void withdraw() const {
    if (peers_.is_peer(peer())) SystemAtomic(flag(peer(), peers_.rank)).store(0, kRelaxed);
  }

 private:
  TUTTI_DEVICE static int peer() { return static_cast<int>(thread_index()); }
  // A peer may be one barrier ahead, so two sets of flags alternate and its vote stays readable.
  TUTTI_DEVICE uint64_t& flag(int owner, int writer) const {
    return peers_.at<uint64_t>(owner, offset_)[(epoch_ % 2 == 0 ? 0 : peers_.size) + writer];
  }

  Peers peers_;
  size_t offset_;
  uint64_t& epoch_;
  uint32_t vote_ = 0;
};

}  // namespace tutti::device
