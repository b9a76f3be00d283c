// One thread's view of a collective call, which is what an algorithm's kernel gets. It has what all
// algorithms share: the swap of headers, the abort check, poisoned outputs, and the call's end.
#pragma once

#include "core/transport/epilogue_body.h"
#include "tl/cuda/device/extents.h"
#include "tl/cuda/device/headers.h"

namespace tutti::cuda_tl {

// What a block adds to LocalState::ended.
TUTTI_DEVICE uint64_t share_of_end(Block block) {
  return block.index() == 0 ? 1 + kMaxGrid - block.count : 1;
}

// A block that ends well pays for no fence: its stores land long before kSettlingNanoseconds have
// passed. A race detector cannot know that, so on a CPU a release and an acquire stand for it.
inline constexpr uint64_t kSettlingNanoseconds = 50'000;
#ifdef __CUDACC__
inline constexpr auto kEndOrder = kRelaxed;
#else
inline constexpr auto kEndOrder = kRelease;
#endif

// For one thread of a block that has failed. True in the first such block of a call's last wave,
// once all others have ended, as they may still read an input in place or store a result.
TUTTI_DEVICE bool becomes_poisoner(Block block, const TeamArgs& team, const KernelArgs& args) {
  mark_failed(*team.device_status);
  if (!args.last_wave) return false;
  const GpuAtomic ended(team.local->ended);
  const uint64_t call = ended.load(kRelaxed) / kMaxGrid + 1;
  if (GpuAtomic(team.local->poisoner).exchange(call, kRelaxed) == call) return false;
  while ((ended.load(kAcquire) + share_of_end(block)) % kMaxGrid != 0) spin_pause();
  const uint64_t since = nanoseconds();
  while (block.count > 1 && nanoseconds() - since < kSettlingNanoseconds) spin_pause();
  return true;
}

template <class Shape>
TUTTI_DEVICE void poison_receives(const TeamArgs& team, int collective, Shape extents) {
  for (int peer = 0; peer < team.size; ++peer) {
    const Extent output = extents.receive(peer);
    const bool only_sends = !contains(kReductions, collective) &&
                            output.data == extents.send(peer).data &&
                            (peer == team.rank || collective == TUTTI_BCAST);
    if (!only_sends && (peer == 0 || output != extents.receive(peer - 1))) block_poison(output);
  }
}

// For a block that has failed. One block fills all that the call would have received with ones.
template <class Shape>
TUTTI_DEVICE_CALL void poison_outputs(Block block, const TeamArgs& team, const KernelArgs& args,
                                      Shape extents) {
  if (!sync_any(thread_index() == 0 && becomes_poisoner(block, team, args))) return;
  if constexpr (std::is_same_v<Shape, NormExtents>) {
    extents.norm.for_each_output(
        [](std::byte* data, size_t bytes) { block_poison({data, bytes}); });
  } else {
    poison_receives(team, args.signature.collective, extents);
  }
  if (thread_index() == 0) hold_stream(*team.device_status);
  sync_block();
}

// All of its functions are for all threads of the block.
template <class Shape>
struct Collective {
  static constexpr bool kUneven = Shape::kUneven;

  const Block block;
  const TeamArgs& team;
  const KernelArgs& args;
  const Shape extents;
  const Counter counter;
  // The block's `counter`, which the algorithm advances on all threads alike.
  uint64_t steps = counter == &Counters::none ? 0 : GpuAtomic(saved_steps()).load(kRelaxed);
  const uint32_t ended_at_start = GpuAtomic(team.local->ended).load(kRelaxed);
  AbortCheck<TeamHost> abort{{team, args}, args.polls_abort};

  // Where the block's first chunk begins in each extent, and how far it is to its next.
  TUTTI_DEVICE size_t start() const { return size_t{block.index()} * args.chunk; }
  TUTTI_DEVICE size_t stride() const { return size_t{block.count} * args.chunk; }

  // No kernel ends before it has all headers, so no rank gets two calls ahead of a peer, and two
  // halves are enough for whatever alternates by call.
  TUTTI_DEVICE uint32_t parity() const { return ended_at_start / kMaxGrid % 2; }

  // Every kernel calls these two once, or else the third, and none is a barrier. The last warp of
  // block 0 swaps the call's header with every linked peer. Its digest and a pair's bytes, which
  // most calls imply, follow the rest. A mismatch fails the team.
  TUTTI_DEVICE void send_header() const {
    if (has_headers()) send_headers();
  }
  TUTTI_DEVICE void compare_header() {
    if (has_headers()) compare_headers();
  }
  TUTTI_DEVICE void swap_header() {
    if (!has_headers()) [[likely]]
      return;
    send_headers();
    compare_headers();
  }

  // Saves the counter. If the host is waiting, the last block to end tells it.
  TUTTI_DEVICE void end() {
    if (abort.sync_failed()) poison_outputs(block, team, args, extents);
    admit_next_kernel();
    if (thread_index() != 0) return;
    // The packets and headers that this block has cleared in host memory have to be clear there
    // before a later kernel's header lets a peer write them again.
    if (team.on_host) {
      SystemAtomic(saved_steps()).store(steps, kRelease);
    } else if (counter != &Counters::none) {
      GpuAtomic(saved_steps()).store(steps, kRelaxed);
    }
    GpuAtomic(team.local->ended).fetch_add(share_of_end(block), kEndOrder);
    if (args.ticket == 0) return;
    if (block.count > 1) {
      const GpuAtomic done(team.local->blocks_done);
      if (done.fetch_add(1, kAcquireRelease) + 1 < block.count) return;
      done.store(0, kRelaxed);
    }
    Signal(team.device_status->device_done).post(args.ticket);
  }

 private:
  TUTTI_DEVICE uint64_t& saved_steps() const {
    return team.local->counters[block.index()].*counter;
  }

  TUTTI_DEVICE static uint32_t header_peer() { return thread_index() - (block_threads() - kLanes); }
  TUTTI_DEVICE bool has_headers() const { return block.index() == 0 && header_peer() < kLanes; }
  TUTTI_DEVICE bool swaps_header() const {
    const int peer = static_cast<int>(header_peer());
    return peer < team.size && peer != team.rank && team.peers().is_linked(peer) && !abort.failed();
  }

  // These two are for that whole warp.
  TUTTI_DEVICE void send_headers() const {
    if (!swaps_header()) return;
    Packets* const slots = team.window(header_peer()).headers[parity()][team.rank];
    put(slots[0], signature_packets(args));
    if (has_details()) put(slots[1], details(extents.send(header_peer())));
  }
  TUTTI_DEVICE void compare_headers() {
    HeaderWait wait{};
    if (swaps_header()) {
      wait.slots = team.own().headers[parity()][header_peer()];
      if (has_details()) wait.details = details(extents.receive(header_peer()));
    }
    TUTTI_NO_UNROLL
    for (uint32_t since = 0; wait.slots; spin_pause()) {
      Packets theirs;
      Packets sent;
      wait.poll(args, theirs, sent);
      if (!wait.slots) break;
      const uint32_t now = cycles();
      if (since == 0) since = now;
      if (now - since > kUntimedCycles) break;
    }
    const uint32_t kernels = ended_at_start / kMaxGrid;
    if (!any_lane(wait.slots || is_sample(kernels))) [[likely]]
      return;
    if (!finish_headers(team, args, wait, kernels)) abort.give_up();
  }

  TUTTI_DEVICE bool has_details() const {
    return kUneven || std::is_same_v<Shape, NormExtents> || args.signature.op == TUTTI_SCALED_SUM ||
           args.signature.whole_op == TUTTI_SCALED_SUM || args.signature.fusion >= Fusion::norm;
  }
  TUTTI_DEVICE Packets details(Extent extent) const {
    return detail_packets(args, kUneven ? extent.bytes : 0);
  }
};

// Bits of a vote at a CallBarrier.
inline constexpr uint32_t kMore = 2;        // the rank has chunks after this one
inline constexpr uint32_t kRegistered = 4;  // it has staged nothing, and offers its own buffers

TUTTI_DEVICE size_t barrier_offset(uint32_t block) {
  return offsetof(Window, barriers) + block * sizeof Window::barriers[0];
}

// The block's Barrier in the window, for a kernel that counts Counters::barriers. Its first wait
// also compares the headers.
template <class Call>
class CallBarrier : public Barrier {
 public:
  TUTTI_DEVICE explicit CallBarrier(Call& call)
      : Barrier(call.team.peers(), barrier_offset(call.block.index()), call.steps), call_(call) {}

  TUTTI_DEVICE uint32_t wait() {
    if (waits_++ == 0) call_.compare_header();
    return Barrier::wait(call_.abort);
  }

 private:
  Call& call_;
  uint32_t waits_ = 0;
};

// The whole of a kernel. An algorithm's `Kernel` is a struct with
//   kCounter                the Counter that `call.steps` is loaded from and saved to
//   run<Reducer>(call)      its body, for all threads; it may return early once the team has failed
//   kHasShortcuts           optional: it also gets kernels for WholeExtents
//   kOnlySums               optional: its row has only the reductions of Sums
//   kHasFewSums             optional: it also gets kernels for FewSums, as its variant 1
//   kSparesRoot             optional: its plan may set KernelArgs::spared
template <class Kernel, class Reducer, class Shape>
TUTTI_DEVICE void run_collective(Block block, const TeamArgs& team, const KernelArgs& args,
                                 Shape extents) {
  Collective<Shape> call{block, team, args, extents, Kernel::kCounter};
  Kernel::template run<Reducer>(call);
  call.end();
}

}  // namespace tutti::cuda_tl
