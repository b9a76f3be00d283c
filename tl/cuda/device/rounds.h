// Which chunks of dense packets a block takes.
//
// A longer call than the slots hold goes in rounds, with a barrier before it uses them again. That
// loop would cost a short call up to 0.4 us, so it has kernels of its own too.
#pragma once

#include "tl/cuda/device/collective.h"

namespace tutti::cuda_tl {

// Where the chunks leave no warp to the header, a block of its own may come before them.
template <class Call>
TUTTI_DEVICE uint32_t chunk_index(const Call& call) {
  return call.block.index() - call.args.header_blocks;
}
template <class Call>
TUTTI_DEVICE bool has_only_header(Call& call) {
  if (call.block.index() >= call.args.header_blocks) [[likely]]
    return false;
  call.swap_header();
  return true;
}

// For all threads. Once it is true, the `chunk`'s slots are clear on all ranks. A short call needs
// no counter, so this loads and saves it.
TUTTI_DEVICE_CALL bool end_round(const TeamArgs& team, const KernelArgs& args, uint32_t chunk,
                                 bool has_failed) {
  AbortCheck<TeamHost> abort{{team, args}};
  if (has_failed) abort.give_up();
  if (abort.sync_failed()) return false;
  const GpuAtomic saved(team.local->counters[chunk].barriers);
  uint64_t epoch = saved.load(kRelaxed);
  const bool has_passed = Barrier(team.peers(), barrier_offset(chunk), epoch).sync(abort);
  if (thread_index() == 0) saved.store(epoch, kRelaxed);
  return has_passed;
}

// For all threads. Calls `round(base)` for each in which the block has a chunk. `base` is
// where the round begins in the vector.
template <bool kInRounds, class Call, class Round>
TUTTI_DEVICE void for_each_round(Call& call, Round round) {
  const KernelArgs& args = call.args;
  TUTTI_NO_UNROLL
  for (uint32_t base = 0;;) {
    round(base);
    if (!kInRounds) return;
    base += (call.block.count - args.header_blocks) * args.chunk;
    if (base + chunk_index(call) * args.chunk >= static_cast<uint32_t>(args.longest)) return;
    if (end_round(call.team, args, chunk_index(call), call.abort.failed())) continue;
    call.abort.give_up();
    return;
  }
}

}  // namespace tutti::cuda_tl
