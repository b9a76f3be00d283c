// `ring`: each step passes on the chunk that the step before received. Only neighbours in the ring
// need a link. It runs what gives all ranks the same. Blocks run apart from each other, which
// pipelines a large call.
#pragma once

#include "tl/cuda/device/collective.h"
#include "tl/cuda/device/copy.h"
#include "tl/cuda/plan.h"

namespace tutti::cuda_tl {

inline Grid plan_ring(const TeamArgs& team, KernelArgs& args) {
  return plan_chunks(team, args, team.ring_slice);
}

// A block's FIFOs to the next rank and from the previous one. Step n uses the nth slot of each. Its
// functions are for all threads.
template <class Call>
class RingFifos {
 public:
  TUTTI_DEVICE explicit RingFifos(Call& call) : call_(call), team_(call.team) {}

  // Begins a step. False if the team has failed.
  template <Space kFrom>
  TUTTI_DEVICE bool send(const std::byte* from, uint32_t bytes) const {
    const uint64_t step = ++call_.steps;
    if (!wait(next(), flags(team_.rank).freed, step > kRingSlots ? step - kRingSlots : 0))
      return false;
    copy<Space::scratch, kFrom>(slot(next()), from, bytes);
    Signal(flags(next()).filled).block_post(step);
    return true;
  }

  // What the previous rank sent in this step; null if the team has failed.
  TUTTI_DEVICE const std::byte* receive() const {
    return wait(previous(), flags(team_.rank).filled, call_.steps) ? slot(team_.rank) : nullptr;
  }

  TUTTI_DEVICE void free(uint64_t step) const { Signal(flags(previous()).freed).block_post(step); }

 private:
  TUTTI_DEVICE int previous() const { return team_.behind[1]; }
  TUTTI_DEVICE int next() const { return team_.behind[team_.size - 1]; }
  TUTTI_DEVICE Window::RingFlags& flags(int rank) const {
    return team_.window(rank).ring_flags[call_.block.index()];
  }
  TUTTI_DEVICE std::byte* slot(int rank) const {
    return team_.window(rank).ring +
           (call_.block.index() * kRingSlots + call_.steps % kRingSlots) * team_.ring_slice;
  }
  // A neighbour may only be passing on a delay, so it gets a second's grace.
  TUTTI_DEVICE bool wait(int peer, uint64_t& flag, uint64_t step) const {
    return Signal(flag).block_wait(step, call_.abort, peer, 1);
  }

  Call& call_;
  const TeamArgs& team_;
};

struct RingKernel {
  static constexpr Counter kCounter = &Counters::ring;

  // Block 0 sends only after its neighbours' headers matched, and has at least one chunk, if an
  // empty one. So no rank ends before all have begun the same call, linked to it or not.
  template <class Reducer, class Call>
  TUTTI_DEVICE static void run(Call& call) {
    call.send_header();
    call.compare_header();  // the first send begins with a barrier, and stops there on failure
    size_t at = call.start();
    while (pass_around(call, at) && (at += call.stride()) < call.extents.longest()) continue;
  }

  // The chunk at `at` of every rank. False if the team has failed.
  template <class Call>
  TUTTI_DEVICE static bool pass_around(Call& call, size_t at) {
    const TeamArgs& team = call.team;
    const RingFifos fifos(call);
    const auto chunk_of = [&](Extent whole) { return slice(whole, at, call.args.chunk); };
    const Extent input = chunk_of(call.args.input);
    if (!fifos.template send<Space::user>(input.data, input.bytes)) return false;
    copy<Space::user, Space::user>(chunk_of(call.extents.receive(team.rank)).data, input.data,
                                   input.bytes);
    for (int step = 1; step < team.size; ++step) {
      const uint64_t received = call.steps;
      const Extent output = chunk_of(call.extents.receive(team.behind[step]));
      const std::byte* const chunk = fifos.receive();
      if (!chunk) return false;
      if (step + 1 < team.size && !fifos.template send<Space::scratch>(chunk, output.bytes))
        return false;
      copy<Space::user, Space::scratch>(output.data, chunk, output.bytes);
      fifos.free(received);
    }
    return true;
  }
};

}  // namespace tutti::cuda_tl
