// `split`: a reduce-scatter and then an allgather or gather, both through staging memory. One
// barrier serves the second step of a chunk and the first step of the next. A rank reads its peers'
// windows, or in `split_push` writes to them.
#pragma once

#include "tl/cuda/device/zero_copy.h"
#include "tl/cuda/plan.h"

namespace tutti::cuda_tl {

// A reduce's root has a whole vector to take in over its link, so it gets no share to reduce too.
constexpr bool split_spares_root(int collective, int ranks) {
  return collective == TUTTI_REDUCE && ranks > 2;
}

inline Grid plan_split(const TeamArgs& team, KernelArgs& args) {
  split_into_shares(team, args,
                    team.crosses_links && split_spares_root(args.signature.collective, team.size));
  args.zero_copy = args.pushes ? ZeroCopy::never : ZeroCopy::both;
  args.keeps_own = in_whole_vectors(args.input);
  return plan_staged_sums(team, args, 1, args.pushes ? team.size : 1);
}

inline Grid plan_split_push(const TeamArgs& team, KernelArgs& args) {
  args.pushes = true;
  return plan_split(team, args);
}

struct SplitKernel {
  static constexpr Counter kCounter = &Counters::barriers;
  static constexpr bool kHasFewSums = true;
  static constexpr bool kSparesRoot = true;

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
        reduce<Reducer, Space::scratch>(args, {all.count}, sinks(call), 0,
                                        clip(call.extents.send(rank).bytes, previous, args.chunk));
      }

      barrier.arrive();
      plan_share(call, staging, at);
      const Ranks owners = all.but_own(writes_output(call));
      if (has_previous)
        staging.plan_drain(owners, previous,
                           [&](int peer) { return staging.share_of(peer, rank); });
      const uint32_t differs = barrier.wait();
      if (differs & kFailed) return;
      if (differs & kRegistered) continue;  // some peer has staged nothing, so all do it again

      if (has_previous && args.output.bytes > 0) staging.drain(owners, previous);
      if (at >= args.longest) return;
      at += call.stride();
    }
  }

  // Whether a rank's share goes straight to its own output. An unaligned one is quicker by a copy.
  template <class Call>
  TUTTI_DEVICE static bool writes_output(const Call& call) {
    return offset_in(kVectorBytes, call.args.output.data) == 0;
  }

  // The rank itself, and then each peer that it pushes to, or else the one slot that all read.
  template <class Call>
  TUTTI_DEVICE static int sinks(const Call& call) {
    return call.args.pushes ? call.team.size : 2;
  }

  // To reduce this rank's share of the chunk at `at`, into the half after that of `staging`.
  template <class Call>
  TUTTI_DEVICE static void plan_share(const Call& call, const Staging<Call>& staging, size_t at) {
    const KernelArgs& args = call.args;
    const int rank = call.team.rank;
    const int size = call.team.size;
    const Staging next(call);
    on_planner(size, [&](int index) {
      const int reader = rank + index - (rank + index < size ? 0 : size);
      const bool wants = args.signature.collective != TUTTI_REDUCE || reader == args.signature.root;
      std::byte* sink = next.share_of(rank, reader);
      if (index == 0 && writes_output(call))
        sink = next.chunk_of(call.extents.receive(rank), at).data;
      shared_mem().sources[index] = staging.from(index, at);
      shared_mem().sinks[index] = wants || (index > 0 && !args.pushes) ? sink : nullptr;
    });
  }
};

}  // namespace tutti::cuda_tl
