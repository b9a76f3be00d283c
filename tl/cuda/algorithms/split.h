// `split`: a reduce-scatter and then an allgather or gather, both through staging memory. One
// barrier serves the second step of a chunk and the first step of the next.
#pragma once

#include "tl/cuda/device/zero_copy.h"
#include "tl/cuda/plan.h"

namespace tutti::cuda_tl {

inline Grid plan_split(const TeamArgs& team, KernelArgs& args) {
  split_into_shares(team, args);
  args.zero_copy = ZeroCopy::both;
  args.keeps_own = in_whole_vectors(args.input);
  return plan_staging(team, args);
}

struct SplitKernel {
  static constexpr Counter kCounter = &Counters::barriers;

  template <class Reducer, class Call>
  TUTTI_DEVICE static void run(Call& call) {
    const KernelArgs& args = call.args;
    const int rank = call.team.rank;
    const Ranks all{rank, call.team.size};
    CallBarrier barrier(call);
    call.send_header();
    if (call.abort.sync_failed()) return;
    if (args.registered && run_zero_copy<Reducer, true>(call, barrier)) return;

    for (size_t at = call.start();;) {
      const Staging staging(call);
      const bool has_previous = at > call.start();
      const size_t previous = at - call.stride();
      staging.fill(at);
      if (has_previous) {
        reduce<Reducer, Space::scratch>(args, all.count, 1, 0,
                                        clip(call.extents.send(rank).bytes, previous, args.chunk));
      }

      barrier.arrive();
      staging.plan_reduction_into(Staging(call).share_of(rank), at);  // into the next half
      if (has_previous)
        staging.plan_drain(all, previous, [&](int peer) { return staging.share_of(peer); });
      const uint32_t differs = barrier.wait();
      if (differs & kFailed) return;
      if (differs & kRegistered) continue;  // some peer has staged nothing, so all do it again

      if (has_previous && args.output.bytes > 0) staging.drain(all, previous);
      if (at >= args.longest) return;
      at += call.stride();
    }
  }
};

}  // namespace tutti::cuda_tl
