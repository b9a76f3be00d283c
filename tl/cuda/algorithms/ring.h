// `ring`: each step passes on the chunk that the step before received, and in a reduction adds this
// rank's part first. Only neighbours in a ring need a link, and all data is pushed. Blocks run
// apart from each other, which pipelines a large call, and take the team's rings in turn.
#pragma once

#include "tl/cuda/device/ring_fifos.h"
#include "tl/cuda/plan.h"

namespace tutti::cuda_tl {

// A partial result travels in the call's own type, and is reduced again at each step. So these are
// left out: what would scale twice, and sums that the type is too narrow for.
inline constexpr ReduceSet kRingReductions = ReduceSet::of([](tutti_type_t type) {
  if (type > TUTTI_FLOAT64) return set_of(TUTTI_MIN, TUTTI_MAX);
  const bool averages = !is_integer(type) && type != TUTTI_FLOAT16;
  return kAllOps & ~set_of(TUTTI_SCALED_SUM) & ~(averages ? 0 : set_of(TUTTI_AVG));
});

inline Grid plan_ring(const TeamArgs& team, KernelArgs& args) {
  const int collective = args.signature.collective;
  if (collective == TUTTI_ALLREDUCE) split_into_shares(team, args);
  // Where the data starts from one rank, or may, the others idle until its first chunk has come
  // round. Many chunks keep that short.
  size_t most = team.ring_slice;
  if (contains(kUneven | set_of(TUTTI_BCAST, TUTTI_REDUCE), collective)) {
    const size_t short_wait = round_up(args.longest / team.blocks / (4 * team.size), kTileBytes);
    most = std::min(most, std::max(short_wait, 16 * kKiB));
  }
  return plan_chunks(team, args, most, kRowBytes);  // finely, so that each ring gets as much
}

struct RingKernel {
  static constexpr Counter kCounter = &Counters::ring;

  // Block 0 sends only after its neighbours' headers matched, and goes round at least once, if
  // with nothing. So no rank ends before all have begun the same call, linked to it or not.
  template <class Reducer, class Call>
  TUTTI_DEVICE static void run(Call& call) {
    call.swap_header();  // the first step begins with a barrier, and stops there on failure
    const int collective = call.args.signature.collective;
    const bool is_chain = collective == TUTTI_BCAST || collective == TUTTI_REDUCE;
    const RingFifos fifos(call);
    for (int step = 0; is_chain && call.block.index() == 0 && !call.team.all_pairs_mapped &&
                       step < call.team.size;
         ++step) {
      if (!fifos.template step<NoReducer>(
              {.receives = step > 0, .sends = step + 1 < call.team.size}))
        return;
    }
    size_t at = call.start();
    while (
        (is_chain ? pass_along<Reducer>(call, fifos, at) : pass_around<Reducer>(call, fifos, at)) &&
        (at += call.stride()) < call.extents.longest())
      continue;
  }

  // The chunk at `at` of every rank's extent: a reduce-scatter, an allgather, or one after the
  // other. False if the team has failed.
  template <class Reducer, class Call>
  TUTTI_DEVICE static bool pass_around(Call& call, const RingFifos<Call>& fifos, size_t at) {
    const int size = call.team.size;
    // A short extent has as many chunks as the longest, so that it too takes all rings.
    const auto chunk_of = [&](Extent whole) {
      const uint32_t most = call.args.chunk;
      if (!Call::kUneven || whole.bytes == 0) return slice(whole, at, most);
      const size_t chunk = round_up(divide_up(whole.bytes, divide_up(call.extents.longest(), most)),
                                    8 * kVectorBytes);
      return slice(whole, at / most * chunk, chunk);
    };
    const bool gathers = !kReduces<Reducer> || call.args.signature.collective == TUTTI_ALLREDUCE;
    // Each step is for the rank that is so many places behind. At 0 that is this one.
    const int first = kReduces<Reducer> ? 1 - size : 0;
    const int last = gathers ? size - 1 : 0;
    for (int step = first; step <= last; ++step) {
      const int owner = fifos.behind(step < 0 ? step + size : step);
      const RingStep work{.input = step <= 0 ? chunk_of(call.extents.send(owner)) : Extent{},
                          .output = step >= 0 ? chunk_of(call.extents.receive(owner)) : Extent{},
                          .receives = step > first,
                          .sends = step < last};
      if (!fifos.template step<Reducer>(work)) return false;
    }
    return true;
  }

  // The chunk at `at` of a bcast, from the root on, or of a reduce, as far as the root.
  template <class Reducer, class Call>
  TUTTI_DEVICE static bool pass_along(Call& call, const RingFifos<Call>& fifos, size_t at) {
    const KernelArgs& args = call.args;
    const int root = args.signature.root;
    const bool is_first = fifos.behind(kReduces<Reducer> ? 1 : 0) == root;
    const bool is_last = fifos.behind(kReduces<Reducer> ? 0 : call.team.size - 1) == root;
    return fifos.template step<Reducer>({.input = slice(args.input, at, args.chunk),
                                         .output = slice(args.output, at, args.chunk),
                                         .receives = !is_first,
                                         .sends = !is_last,
                                         .in_chain = true});
  }
};

}  // namespace tutti::cuda_tl
