// One block's part in one call: what every algorithm does at its start, in a wait and at its end.
#pragma once

#include <bit>

#include "core/transport/epilogue_body.h"
#include "tl/cuda/device/memory.h"

namespace tutti::cuda_tl {

// For one thread.
TUTTI_DEVICE void report_stall(DeviceStatus& device_status, int peer, uint64_t number,
                               int collective, DeviceStatus::Stall stall) {
  Shared(device_status.stalled_call).store(number * 256 + collective, kRelaxed);
  Shared(device_status.stalls[peer]).store(std::bit_cast<uint64_t>(stall), kRelaxed);
}

// What a kernel seldom does stays out of line, since a short call is bound by fetching its code.
// These two are for one thread. The first is false if the team has failed.
TUTTI_DEVICE_CALL bool report_wait(const Peers& peers, const KernelArgs& work, int peer,
                                   float waited) {
  DeviceStatus& device_status = *peers.device_status;
  if (Local(peers.windows[peers.rank]->failed).load(kRelaxed) != 0 ||
      Shared(device_status.abort).load(kRelaxed) != 0) {
    mark_failed(device_status);
    return false;
  }
  report_stall(device_status, peer, work.number, called_collective(work.signature),
               {waited, work.timeout});
  return true;
}

// Of the headers' packets, `details` are those behind the signature's.
TUTTI_DEVICE_CALL void report_mismatch(const Peers& peers, const KernelArgs& work, int peer,
                                       Packets theirs, Packets their_details, uint64_t expected) {
  const SignatureWords words{theirs.first - 1, theirs.second, their_details.second - 1};
  peers.device_status->mismatches[peer] = {
      {work.signature, expected - 1}, {std::bit_cast<Signature>(words), their_details.first - 1}};
  report_failure(*peers.device_status, peer + 1);
}

// For all threads. A barrier.
template <class Block>
TUTTI_DEVICE bool is_aborted(Block block, DeviceStatus& device_status) {
  return !all(block, [&](int thread) {
    return thread != 0 || Shared(device_status.abort).load(kRelaxed) == 0;
  });
}

// What a block adds to Window::ended.
template <class Block>
TUTTI_DEVICE uint64_t share_of_end(Block block) {
  return block.index() == 0 ? 1 + kMaxBlocks - block.count() : 1;
}

// For a block that has failed. The first such block of a call's last wave waits until all others
// have ended, as they may still read an input in place or store a result, and then fills all that
// the call would have received with ones.
template <class Block, class Shape>
TUTTI_DEVICE_CALL void poison_outputs(Block block, const Peers& peers, const KernelArgs& work,
                                      Shape extents) {
  // A block that ends well pays for no fence. Its stores land long before this has passed.
  constexpr uint64_t kSettlingNanoseconds = 50'000;
  Window& own = *peers.windows[peers.rank];
  const bool leaves_it = all(block, [&](int thread) {
    if (thread != 0) return true;
    mark_failed(*peers.device_status);
    if (!work.last_wave) return true;
    const Local ended(own.ended);
    const uint64_t call = ended.load(kRelaxed) / kMaxBlocks + 1;
    if (Local(own.poisoner).exchange(call, kRelaxed) == call) return true;
    while ((ended.load(kAcquire) + share_of_end(block)) % kMaxBlocks != 0) block.pause();
    for (const uint64_t since = block.nanoseconds();
         block.count() > 1 && block.nanoseconds() - since < kSettlingNanoseconds;) {
      block.pause();
    }
    return false;
  });
  if (leaves_it) return;
  const int collective = work.signature.collective;
  const bool reductions = contains(kReductions, collective);
  block.each([&](uint32_t thread) {
    for (int peer = 0; peer < peers.size; ++peer) {
      const Extent output = extents.receive(peer);
      const bool only_sends = !reductions && output.data == extents.send(peer).data &&
                              (peer == peers.rank || collective == TUTTI_BCAST);
      if (!only_sends && (peer == 0 || output != extents.receive(peer - 1)))
        poison(output, thread, block.threads());
    }
  });
  block.sync();
}

template <class Block>
class Turn {
 public:
  // `counter` is the block's count of the algorithm's steps so far.
  TUTTI_DEVICE Turn(Block block, const Peers& peers, const KernelArgs& call,
                    uint64_t Window::Counters::* counter)
      : block_(block),
        peers_(peers),
        call_(call),
        counter_(counter),
        steps_(Local(own().counters[block.index()].*counter).load(kRelaxed)),
        ended_(Local(own().ended).load(kRelaxed)),
        failed_(Local(own().failed).load(kRelaxed)),
        aborted_(call.polls_abort && is_aborted(block, *peers.device_status)) {}

  TUTTI_DEVICE Window& own() const { return *peers_.windows[peers_.rank]; }
  TUTTI_DEVICE uint64_t steps() const { return steps_; }
  TUTTI_DEVICE void count_step() { ++steps_; }

  // Whether this thread has found the team failed. If so it sends nothing, and queued calls drain.
  // Threads may differ, as another block can fail at any time.
  TUTTI_DEVICE bool failed() const { return (failed_ | aborted_) != 0; }

  // These two are for all threads. The last warp of block 0 swaps the call's header with every
  // linked peer. Its digest and a pair's bytes, which most calls imply, follow the rest.
  template <class Shape>
  TUTTI_DEVICE bool send_header(int thread, const Shape& extents) const {
    const int peer = header_peer(thread);
    if (failed() || peer < 0) return !failed();
    Packets* const slots = peers_.windows[peer]->headers[parity()][peers_.rank];
    put(slots[0], signature_packets());
    if (has_details<Shape>()) put(slots[1], details<Shape>(extents.send(peer)));
    return true;
  }

  // No kernel ends before it has all headers, so no rank gets two calls ahead of a peer, and two
  // halves are enough for whatever alternates by call.
  template <class Shape>
  TUTTI_DEVICE bool compare_header(int thread, const Shape& extents) const {
    const int peer = header_peer(thread);
    if (failed() || peer < 0) return !failed();
    const auto take = [&](int index, Packets& value) {
      Packets& slot = own().headers[parity()][peer][index];
      if (!wait(peer, [&] { return arrived(value = peek(slot)); })) return false;
      put(slot, {});
      return true;
    };
    const Packets mine = signature_packets();
    const Packets expected = details<Shape>(extents.receive(peer));
    Packets theirs{};
    Packets sent = expected;
    if (!take(0, theirs)) return false;
    if (theirs.first == mine.first && theirs.second == mine.second) {
      if (!has_details<Shape>()) return true;
      if (!take(1, sent)) return false;
      if (sent.first == expected.first && sent.second == expected.second) return true;
    }
    report_mismatch(peers_, call_, peer, theirs, sent, expected.first);
    return give_up();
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
      if (spins == kFirstLook && Local(own().failed).load(kRelaxed) != 0) return give_up();
      if (spins % kSpinsBetweenReports != 0) continue;
      if (since == 0) since = block_.nanoseconds();
      const float waited = static_cast<float>(block_.nanoseconds() - since) * 1e-9F;
      if (!report_wait(peers_, call_, peer, waited - grace)) return give_up();
    }
    return true;
  }

  // Saves the counters. If the host is waiting, the last block to end tells it.
  template <class Shape>
  TUTTI_DEVICE void end(const Shape& extents) const {
    if (!all(block_, [&](int /*thread*/) { return !failed(); }))
      poison_outputs(block_, peers_, call_, extents);
    block_.admit_next();
    block_.each([&](int thread) {
      if (thread != 0) return;
      Local(own().counters[block_.index()].*counter_).store(steps_, kRelaxed);
      Local(own().ended).fetch_add(share_of_end(block_), kEndOrder);
      if (call_.ticket == 0) return;
      if (block_.count() > 1) {
        const Local done(own().blocks_done);
        if (done.fetch_add(1, cuda::memory_order_acq_rel) + 1 < block_.count()) return;
        done.store(0, kRelaxed);
      }
      Shared(peers_.device_status->device_done).store(call_.ticket, kRelease);
    });
  }

 private:
  static constexpr uint32_t kFirstLook = 64;
  // About a millisecond: a report crosses PCIe.
  static constexpr uint32_t kSpinsBetweenReports = 4096;

  // ThreadSanitizer cannot see that time orders stores, as poison_outputs has it.
#ifdef __CUDA_ARCH__
  static constexpr auto kEndOrder = kRelaxed;
#else
  static constexpr auto kEndOrder = kRelease;
#endif

  TUTTI_DEVICE uint32_t parity() const { return ended_ / kMaxBlocks % 2; }
  TUTTI_DEVICE bool give_up() const {
    failed_ = 1;
    return false;
  }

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
  template <class Shape>
  TUTTI_DEVICE Packets details(Extent extent) const {
    return {(Shape::kUneven ? extent.bytes : 0) + 1, call_.signature.digest + 1};
  }

  Block block_;
  const Peers& peers_;
  const KernelArgs& call_;
  uint64_t Window::Counters::* counter_;
  uint64_t steps_;
  // Kept as they were loaded, so that nothing waits for those loads before it has to.
  uint32_t ended_;
  mutable uint32_t failed_;
  uint32_t aborted_;
};

}  // namespace tutti::cuda_tl
