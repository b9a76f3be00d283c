// `ring`: each step passes on the chunk that the step before received. Only neighbours in the ring
// need a link. It runs what gives all ranks the same. Blocks run apart from each other, which
// pipelines a large call.
#pragma once

#include "tl/cuda/device/collective.h"
#include "tl/cuda/device/copy.h"

namespace tutti::cuda_tl {

// A block's slots to the next rank and from the previous one. Step n uses the nth of each.
template <class Block>
class RingPipes {
 public:
  TUTTI_DEVICE RingPipes(Block block, const Peers& peers, Turn<Block>& turn)
      : block_(block), peers_(peers), turn_(turn) {}

  template <Space kFrom>
  TUTTI_DEVICE bool send(const std::byte* from, uint32_t bytes) {
    turn_.count_step();
    const uint64_t reused = turn_.steps() > kRingSlots ? turn_.steps() - kRingSlots : 0;
    if (!wait_for(next(), flags(peers_.rank).freed, reused)) return false;
    copy<Space::scratch, kFrom>(block_, slot(next(), turn_.steps()), from, bytes);
    raise(flags(next()).filled, turn_.steps());
    return true;
  }

  // What the previous rank sent in this step; null if the team has failed.
  TUTTI_DEVICE const std::byte* receive() const {
    const bool came = wait_for(previous(), flags(peers_.rank).filled, turn_.steps());
    return came ? slot(peers_.rank, turn_.steps()) : nullptr;
  }

  TUTTI_DEVICE void free(uint64_t step) const { raise(flags(previous()).freed, step); }

 private:
  TUTTI_DEVICE int previous() const { return peers_.behind[1]; }
  TUTTI_DEVICE int next() const { return peers_.behind[peers_.size - 1]; }
  TUTTI_DEVICE Window::RingFlags& flags(int rank) const {
    return peers_.windows[rank]->ring_flags[block_.index()];
  }
  TUTTI_DEVICE std::byte* slot(int rank, uint64_t step) const {
    return peers_.windows[rank]->ring +
           (block_.index() * kRingSlots + step % kRingSlots) * peers_.ring_slice;
  }

  TUTTI_DEVICE bool wait_for(int peer, uint64_t& flag, uint64_t step) const {
    return all(block_, [&](int thread) {
      return thread != 0 ||
             turn_.wait(peer, [&] { return Shared(flag).load(kAcquire) >= step; }, 1);
    });
  }
  TUTTI_DEVICE void raise(uint64_t& flag, uint64_t step) const {
    block_.sync();
    block_.each([&](int thread) {
      if (thread == 0) Shared(flag).store(step, kRelease);
    });
  }

  Block block_;
  const Peers& peers_;
  Turn<Block>& turn_;
};

template <class Block, class Shape>
TUTTI_DEVICE bool pass_around(Block block, const Peers& peers, const KernelArgs& work,
                              const Shape& extents, Turn<Block>& turn, size_t at) {
  RingPipes pipes(block, peers, turn);
  const auto piece = [&](Extent whole) {
    return at < whole.bytes ? Extent{whole.data + at, clip(whole.bytes, at, work.chunk)} : Extent{};
  };
  const Extent input = piece(work.input());
  if (!pipes.template send<Space::user>(input.data, input.bytes)) return false;
  copy<Space::user, Space::user>(block, piece(extents.receive(peers.rank)).data, input.data,
                                 input.bytes);
  for (int step = 1; step < peers.size; ++step) {
    const uint64_t received = turn.steps();
    const Extent output = piece(extents.receive(peers.behind[step]));
    const std::byte* chunk = pipes.receive();
    if (!chunk) return false;
    if (step + 1 < peers.size && !pipes.template send<Space::scratch>(chunk, output.bytes))
      return false;
    copy<Space::user, Space::scratch>(block, output.data, chunk, output.bytes);
    pipes.free(received);
  }
  return true;
}

// Block 0 sends only after its neighbours' headers matched, and has at least one chunk, if an empty
// one. So no rank ends before all have begun the same call, linked to it or not.
template <class Block, class Shape>
TUTTI_DEVICE void run_ring(Block block, const Peers& peers, const KernelArgs& work,
                           const Shape& extents) {
  Turn turn(block, peers, work, &Window::Counters::ring_steps);
  const size_t start = size_t{block.index()} * work.chunk;
  bool healthy = all(block, [&](int thread) { return turn.send_header(thread, extents); }) &&
                 all(block, [&](int thread) { return turn.compare_header(thread, extents); });
  for (size_t at = start; healthy && (at == start || at < extents.longest());
       at += size_t{block.count()} * work.chunk) {
    healthy = pass_around(block, peers, work, extents, turn, at);
  }
  turn.end(extents);
}

}  // namespace tutti::cuda_tl
