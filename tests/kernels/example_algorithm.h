// The algorithm that docs/internals/gpu-protocol.md shows: an allgather or alltoall in which each
// rank stages its chunks, and pulls its peers' after a barrier.
#pragma once

#include "tl/cuda/device/staging.h"
#include "tl/cuda/plan.h"

namespace tutti::cuda_tl {

inline Grid plan_example(const TeamArgs& team, KernelArgs& args) {
  return plan_staging(team, args);
}

struct ExampleKernel {
  static constexpr Counter kCounter = &Counters::barriers;

  template <class Reducer, class Call>
  TUTTI_DEVICE static void run(Call& call) {
    CallBarrier barrier(call);
    call.send_header();
    if (call.abort.sync_failed()) return;
    const Ranks all{call.team.rank, call.team.size};
    size_t at = call.start();
    do {
      const Staging staging(call);
      staging.fill(at);
      barrier.arrive();
      staging.plan_drain(all, at, [&](int peer) { return staging.from(peer, at); });
      if (barrier.wait() & kFailed) return;
      staging.drain(all, at);
    } while ((at += call.stride()) < call.extents.longest());
  }
};

}  // namespace tutti::cuda_tl
