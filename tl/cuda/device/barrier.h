// A block's barriers with the same block of every peer, for `direct` and `split`.
#pragma once

#include "tl/cuda/device/collective.h"
#include "tl/cuda/device/copy.h"

namespace tutti::cuda_tl {

template <class Block, class Shape>
class Barrier {
 public:
  static constexpr bool kUneven = Shape::kUneven;

  TUTTI_DEVICE Barrier(Block block, const Peers& peers, const KernelArgs& work,
                       const Shape& extents)
      : block(block),
        peers(peers),
        work(work),
        extents(extents),
        turn(block, peers, work, &Window::Counters::barrier) {}

  // Sends the header. False if the team has failed.
  TUTTI_DEVICE bool begin() const {
    return all(block, [&](int thread) { return turn.send_header(thread, extents); });
  }

  // Those that have a block, or more. Where it is `only` one rank, all warps then work on its
  // block.
  TUTTI_DEVICE Ranks ranks_of(int only) const {
    return Shape::kUneven || only < 0 ? Ranks{peers.rank, peers.size} : Ranks{only, 1};
  }

  // Afterwards each block sees what the others wrote before, and knows that they are done with the
  // half of the stage that comes next. Gives BarrierFlags, and sends kMore, and kOtherBuffers for
  // registered ones. A peer may be a barrier ahead, so flags alternate and what it says here stays
  // readable.
  // `meanwhile` plans what follows, while the flags are under way.
  template <class Meanwhile>
  TUTTI_DEVICE uint32_t meet(uint32_t says, Meanwhile meanwhile) {
    constexpr uint64_t kStep = 2 * kLastNews;
    turn.count_step();
    const uint64_t step = turn.steps();
    const bool first = !met_;
    met_ = true;
    block.sync();
    block.each([&](int peer) {
      if (peer >= peers.size || peer == peers.rank) return;
      Shared(peers.windows[peer]->barrier[block.index()][step % 2][peers.rank])
          .store(step * kStep + says, kRelease);
    });
    meanwhile();
    return block.join([&](int peer) -> uint32_t {
      if (first && !turn.compare_header(peer, extents)) return kFailed;
      if (peer >= peers.size || peer == peers.rank) return 0;
      const Shared flag(turn.own().barrier[block.index()][step % 2][peer]);
      uint64_t heard = 0;
      if (!turn.wait(peer, [&] { return (heard = flag.load(kAcquire)) >= step * kStep; }))
        return kFailed;
      return (heard & kMore) | ((heard ^ says) & kOtherBuffers);
    });
  }

  // Takes back this block's arrival at its latest barrier.
  TUTTI_DEVICE void withdraw() const {
    block.each([&](int peer) {
      if (peer >= peers.size) return;
      Shared(peers.windows[peer]->barrier[block.index()][turn.steps() % 2][peers.rank])
          .store(0, kRelaxed);
    });
  }

  Block block;
  const Peers& peers;
  const KernelArgs& work;
  Shape extents;
  Turn<Block> turn;

 private:
  bool met_ = false;
};

}  // namespace tutti::cuda_tl
