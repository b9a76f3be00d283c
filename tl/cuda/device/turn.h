// One block's part in one call: what every algorithm does at its start, in a wait and at its end.
#pragma once

#include <bit>

#include "tl/cuda/device/memory.h"

namespace tutti::cuda_tl {

// These three are for one thread. The first makes the team's later kernels store nothing.
TUTTI_DEVICE void mark_failed(Signals& signals) {
  for (uint64_t*& each : signals.failed_words) {
    uint64_t* const word =
        cuda::atomic_ref<uint64_t*, cuda::thread_scope_system>(each).load(kRelaxed);
    if (word) Local(*word).store(1, kRelaxed);
  }
}

// `why` is for Signals::mismatched.
TUTTI_DEVICE void report_failure(Signals& signals, uint64_t why) {
  Shared(signals.mismatched).store(why, kRelease);
  Shared(signals.abort).store(1, kRelease);
  mark_failed(signals);
}

TUTTI_DEVICE void report_stall(Signals& signals, int peer, uint64_t number, int collective,
                               Signals::Stall stall) {
  Shared(signals.stalled_call).store(number * 256 + collective, kRelaxed);
  Shared(signals.stalls[peer]).store(std::bit_cast<uint64_t>(stall), kRelaxed);
}

// For all threads. A barrier.
template <class Block>
TUTTI_DEVICE bool is_aborted(Block block, Signals& signals) {
  return !all(block,
              [&](int thread) { return thread != 0 || Shared(signals.abort).load(kRelaxed) == 0; });
}

template <class Block>
class Turn {
 public:
  // `counter` is the block's count of the algorithm's steps so far.
  TUTTI_DEVICE Turn(Block block, const Peers& peers, const Work& call,
                    uint64_t Window::Counters::* counter)
      : block_(block),
        peers_(peers),
        call_(call),
        counter_(counter),
        steps_(Local(own().counters[block.index()].*counter).load(kRelaxed)),
        calls_(Local(own().calls).load(kRelaxed)),
        failed_(Local(own().failed).load(kRelaxed)),
        aborted_(call.doubtful && is_aborted(block, *peers.signals)) {}

  TUTTI_DEVICE Window& own() const { return *peers_.windows[peers_.rank]; }
  TUTTI_DEVICE uint64_t steps() const { return steps_; }
  TUTTI_DEVICE void count_step() { ++steps_; }

  // Whether the team had failed when this thread began. If so it stores nothing, and queued calls
  // drain. Threads may differ, as another block can fail at any time.
  TUTTI_DEVICE bool failed() const { return (failed_ | aborted_) != 0; }

  // These two are for all threads. The last warp of block 0 swaps the call's header with every
  // linked peer. Its digest and a pair's bytes, which most calls imply, follow the rest.
  template <class Shape>
  TUTTI_DEVICE bool send_header(int thread, const Shape& extents) const {
    const int peer = header_peer(thread);
    if (failed() || peer < 0) return !failed();
    Packets* const slots = peers_.windows[peer]->headers[calls_ % 2][peers_.rank];
    put(slots[0], signature_packets());
    if (has_details<Shape>()) put(slots[1], details(extents.send(peer)));
    return true;
  }

  // No kernel ends before it has all headers, so no rank gets two calls ahead of a peer, and two
  // halves are enough for whatever alternates by call.
  template <class Shape>
  TUTTI_DEVICE bool compare_header(int thread, const Shape& extents) const {
    const int peer = header_peer(thread);
    if (failed() || peer < 0) return !failed();
    const auto take = [&](int index, Packets& value) {
      Packets& slot = own().headers[calls_ % 2][peer][index];
      if (!wait(peer, [&] { return arrived(value = peek(slot)); })) return false;
      put(slot, {});
      return true;
    };
    const Packets mine = signature_packets();
    const Packets expected = details(extents.receive(peer));
    Packets theirs{};
    Packets sent = expected;
    if (!take(0, theirs)) return false;
    if (theirs.first == mine.first && theirs.second == mine.second) {
      if (!has_details<Shape>()) return true;
      if (!take(1, sent)) return false;
      if (sent.first == expected.first && sent.second == expected.second) return true;
    }
    const SignatureWords words{theirs.first - 1, theirs.second, sent.second - 1};
    peers_.signals->mismatches[peer] = {{call_.signature, expected.first - 1},
                                        {std::bit_cast<Signature>(words), sent.first - 1}};
    report_failure(*peers_.signals, peer + 1);
    return false;
  }

  // Spins one thread until `ready()`. False if the team fails first. A wait for a peer that may
  // only be passing on a delay takes some `grace` in seconds, so that the rank at fault is named
  // first. `ready` may change `peer`.
  template <class Ready>
  TUTTI_DEVICE bool wait(const int& peer, Ready ready, float grace = 0) const {
    uint64_t since = 0;
    for (uint32_t spins = 1; !ready(); ++spins) {
      block_.pause();
      // The first look spares each of a failed call's waits the long spin.
      if (spins == kFirstLook && Local(own().failed).load(kRelaxed) != 0) return false;
      if (spins % kSpinsBetweenReports != 0) continue;
      if (since == 0) since = block_.nanoseconds();
      const float waited = static_cast<float>(block_.nanoseconds() - since) * 1e-9F;
      if (!report(peer, waited - grace)) return false;
    }
    return true;
  }

  // Saves the counters and marks the block's stores as done. If the host is waiting, the last block
  // to end tells it.
  TUTTI_DEVICE void end() const {
    block_.sync();
    block_.admit_next();
    block_.each([&](int thread) {
      if (thread != 0) return;
      Local(own().counters[block_.index()].*counter_).store(steps_, kRelaxed);
      if (block_.index() == 0) Local(own().calls).fetch_add(1, kRelaxed);
      if (aborted_ != 0) mark_failed(*peers_.signals);
      if (call_.ticket == 0) return;
      if (!call_.announces) return Local(own().marks[block_.index()]).store(call_.ticket, kRelease);
      if (block_.count() > 1) {
        const Local done(own().blocks_done);
        if (done.fetch_add(1, cuda::memory_order_acq_rel) + 1 < block_.count()) return;
        done.store(0, kRelaxed);
      }
      Shared(peers_.signals->device_done).store(call_.ticket, kRelease);
    });
  }

 private:
  static constexpr uint32_t kFirstLook = 64;
  // About a millisecond: a report crosses PCIe.
  static constexpr uint32_t kSpinsBetweenReports = 4096;

  // Negative for none.
  TUTTI_DEVICE int header_peer(int thread) const {
    const int peer = thread - static_cast<int>(block_.threads() - kLanes);
    const bool swaps = block_.index() == 0 && peer >= 0 && peer < peers_.size &&
                       peer != peers_.rank && peers_.windows[peer] != nullptr;
    return swaps ? peer : -1;
  }

  // Neither word is zero: the second holds the protocol.
  TUTTI_DEVICE Packets signature_packets() const {
    const auto words = std::bit_cast<SignatureWords>(call_.signature);
    return {words[0] + 1, words[1]};
  }
  template <class Shape>
  TUTTI_DEVICE bool has_details() const {
    return Shape::kUneven || call_.signature.op == TUTTI_SCALED_SUM ||
           call_.signature.whole_op == TUTTI_SCALED_SUM;
  }
  // No digest is all ones.
  TUTTI_DEVICE Packets details(Extent extent) const {
    return {extent.bytes + 1, call_.signature.digest + 1};
  }

  TUTTI_DEVICE bool report(int peer, float waited) const {
    Signals& signals = *peers_.signals;
    if (Local(own().failed).load(kRelaxed) != 0 || Shared(signals.abort).load(kRelaxed) != 0) {
      mark_failed(signals);
      return false;
    }
    report_stall(signals, peer, call_.number, called_collective(call_.signature),
                 {waited, call_.timeout});
    return true;
  }

  Block block_;
  const Peers& peers_;
  const Work& call_;
  uint64_t Window::Counters::* counter_;
  uint64_t steps_;
  // Kept as they were loaded, so that nothing waits for those loads before it has to.
  uint32_t calls_;  // means something in block 0 alone
  uint32_t failed_;
  uint32_t aborted_;
};

}  // namespace tutti::cuda_tl
