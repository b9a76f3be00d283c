// `direct`: chunks go through staging memory that stays in L2, with one barrier each. A rank stages
// its chunks in its own window and reads the peers'. In `direct_push` it stages each chunk in its
// receiver's window.
#pragma once

#include "tl/cuda/device/zero_copy.h"
#include "tl/cuda/plan.h"

namespace tutti::cuda_tl {

inline Grid plan_direct(const TeamArgs& team, KernelArgs& args) {
  constexpr EnumSet kGathers =
      set_of(TUTTI_ALLGATHER, TUTTI_ALLGATHERV, TUTTI_GATHER, TUTTI_GATHERV);
  constexpr EnumSet kFromRoot = set_of(TUTTI_BCAST, TUTTI_SCATTER, TUTTI_SCATTERV);
  const int collective = args.signature.collective;
  // All ranks reading one input would each fetch it anew, while its owner fetches it once.
  args.zero_copy =
      contains(kGathers, collective) ? ZeroCopy::writes_outputs : ZeroCopy::reads_inputs;
  if (args.pushes && team.crosses_links && args.zero_copy == ZeroCopy::reads_inputs)
    args.zero_copy = ZeroCopy::never;  // it was chosen because reads are slow
  args.keeps_own &= !args.one_input;
  // Where only the root stages, it takes some of the others' part of L2.
  return plan_staged_sums(team, args, !args.pushes && contains(kFromRoot, collective) ? 4 : 1);
}

inline Grid plan_direct_push(const TeamArgs& team, KernelArgs& args) {
  args.pushes = true;
  args.one_input = false;
  return plan_direct(team, args);
}

struct DirectKernel {
  static constexpr Counter kCounter = &Counters::barriers;
  static constexpr bool kHasFewSums = true;

  template <class Reducer, class Call>
  TUTTI_DEVICE static void run(Call& call) {
    const KernelArgs& args = call.args;
    const int rank = call.team.rank;
    CallBarrier barrier(call);
    call.send_header();
    if (call.abort.sync_failed()) return;
    if (args.registered && run_zero_copy<Reducer, false>(call, barrier)) return;

    for (size_t at = call.start();;) {
      const Staging staging(call);
      const bool spreads = !kReduces<Reducer> && args.one_input;
      spreads ? staging.fill_and_keep(at) : staging.fill(at);
      const Extent own = call.extents.receive(rank);
      const bool has_own = spreads || own.data == call.extents.send(rank).data;
      const Ranks senders = ranks_with_extents(call, args.only_receive).but_own(has_own);

      const bool more = at + call.stride() < call.extents.longest();
      barrier.arrive(Call::kUneven && args.open_ended && more ? kMore : 0);
      if constexpr (kReduces<Reducer>) {
        staging.plan_reduction_into(staging.chunk_of(own, at).data, at);
      } else {
        staging.plan_drain(senders, at, [&](int peer) {
          return peer == rank && has_own ? nullptr : staging.from(peer, at);
        });
      }
      const uint32_t differs = barrier.wait();
      if (differs & kFailed) return;
      if (differs & kRegistered) continue;  // some peer has staged nothing, so all do it again

      if constexpr (kReduces<Reducer>) {
        reduce<Reducer, Space::user>(args, {call.team.size}, 1, 0, clip(own.bytes, at, args.chunk));
      } else {
        staging.drain(senders, at);
      }
      at += call.stride();
      if (at >= call.extents.longest() && !(differs & kMore)) return;
    }
  }
};

}  // namespace tutti::cuda_tl
