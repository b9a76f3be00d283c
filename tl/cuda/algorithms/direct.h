// `direct`: chunks go through scratch that stays in L2, with one barrier each. To pull, a rank
// stages its chunks at home and reads the peers'. To push, it stages each with its receiver.
//
// `split` is a reduction in two such steps: each rank reduces its share, and then all gather the
// shares. One barrier serves the second step of a chunk and the first step of the next.
#pragma once

#include "tl/cuda/device/zero_copy.h"

namespace tutti::cuda_tl {

// One of a block's two halves of the stage, on all ranks.
template <class Self>
class Stage {
 public:
  TUTTI_DEVICE Stage(const Self& self, uint64_t step)
      : self_(self), half_((self.block.index() * 2 + step % 2) * self.peers.stage_slice) {}

  // The block's part of `whole` in the round at `at`.
  TUTTI_DEVICE Extent piece(Extent whole, size_t at) const {
    const uint32_t chunk = chunk_of(whole.bytes);
    if (chunk < self_.work.chunk && at == size_t{self_.block.index()} * self_.work.chunk)
      at = size_t{self_.block.index()} * chunk;
    return at < whole.bytes ? Extent{whole.data + at, clip(whole.bytes, at, chunk)} : Extent{};
  }
  // No piece in that round is longer.
  TUTTI_DEVICE uint32_t most(size_t at) const {
    const size_t longest = self_.extents.longest();
    return Self::kUneven ? chunk_of(longest) : clip(longest, at, self_.work.chunk);
  }

  // Where this rank finds the chunk at `at` that `sender` has for it.
  TUTTI_DEVICE const std::byte* from(int sender, size_t at) const {
    const int rank = self_.peers.rank;
    if (sender != rank || !self_.work.keeps_own) return between(sender, rank);
    return piece(self_.extents.send(rank), at).data;
  }
  // Where `rank` keeps the share that it has reduced.
  TUTTI_DEVICE std::byte* share_of(int rank) const { return slot(rank, self_.peers.size); }

  TUTTI_DEVICE void fill(size_t at) const {
    const KernelArgs& work = self_.work;
    const Ranks ranks =
        work.one_input ? Ranks{0, 1} : self_.ranks_of(work.only_send).but_own(work.keeps_own);
    plan_moves<Space::scratch>(self_.block, self_.peers.size, ranks, [&](int peer) {
      const Extent part = piece(work.one_input ? work.input() : self_.extents.send(peer), at);
      return Move{between(self_.peers.rank, peer), part.data, static_cast<uint32_t>(part.bytes)};
    });
    self_.block.sync();
    run_moves<Space::scratch, Space::user>(self_.block, ranks.count, most(at));
  }

  // For a rank with one input: that also goes to its own place in the output.
  TUTTI_DEVICE void fill_and_keep(size_t at) const {
    const int rank = self_.peers.rank;
    const Extent input = piece(self_.work.input(), at);
    on_planner(self_.block, 2, [&](int index) {
      std::byte* const own = piece(self_.extents.receive(rank), at).data;
      self_.block.shared_mem().sinks[index] = index == 0          ? slot(rank, 0)
                                              : own == input.data ? nullptr
                                                                  : own;
    });
    self_.block.sync();
    spread<Space::scratch>(self_.block, input.data, input.bytes, 2, 0);
  }

  // To copy `source(peer)`, unless that is null, to the receive of each of `ranks`.
  template <class Source>
  TUTTI_DEVICE void plan_drain(Ranks ranks, size_t at, Source source) const {
    plan_moves<Space::user>(self_.block, self_.peers.size, ranks, [&](int peer) {
      const Extent part = piece(self_.extents.receive(peer), at);
      const std::byte* const from = source(peer);
      return from ? Move{part.data, from, static_cast<uint32_t>(part.bytes)} : Move{};
    });
  }
  TUTTI_DEVICE void drain(Ranks ranks, size_t at) const {
    run_moves<Space::user, Space::scratch>(self_.block, ranks.count, most(at));
  }

  TUTTI_DEVICE void plan_reduction_into(std::byte* sink, size_t at) const {
    plan_reduction(self_.block, self_.peers.size, [&](int peer) { return from(peer, at); }, sink);
  }

 private:
  // With no size in common, the plan's chunk is the largest. Both ends of an extent know its size,
  // though, so one that takes a single round is shared among all blocks.
  TUTTI_DEVICE uint32_t chunk_of(size_t bytes) const {
    const uint32_t chunk = self_.work.chunk;
    const uint32_t blocks = self_.block.count();
    if (!Self::kUneven || !self_.work.open_ended || bytes >= size_t{blocks} * chunk) return chunk;
    return round_up((static_cast<uint32_t>(bytes) + blocks - 1) / blocks, kTileBytes);
  }

  TUTTI_DEVICE std::byte* slot(int owner, uint32_t index) const {
    return self_.peers.windows[owner]->stage + (half_ + index * self_.work.chunk);
  }
  TUTTI_DEVICE std::byte* between(int sender, int receiver) const {
    if (self_.work.protocol() == Protocol::push) return slot(receiver, sender);
    return slot(sender, self_.work.one_input ? 0 : receiver);
  }

  const Self& self_;
  uint32_t half_;
};

// A round is done again after kOtherBuffers, as some peer came to it with nothing staged.
template <class Reducer, class Self>
TUTTI_DEVICE void run_staged(Self& self) {
  const KernelArgs& work = self.work;
  const size_t longest = self.extents.longest();
  const size_t stride = size_t{self.block.count()} * work.chunk;
  for (size_t at = size_t{self.block.index()} * work.chunk;;) {
    const Stage stage(self, self.turn.steps());
    const bool more = at + stride < longest;
    const int rank = self.peers.rank;
    const bool spreads = !kReduces<Reducer> && work.one_input;
    spreads ? stage.fill_and_keep(at) : stage.fill(at);
    const bool has_own = spreads || self.extents.receive(rank).data == self.extents.send(rank).data;
    const Ranks senders = self.ranks_of(work.only_receive).but_own(has_own);
    const uint32_t news = self.meet(work.open_ended && more ? kMore : 0U, [&] {
      if (kReduces<Reducer>)
        return stage.plan_reduction_into(stage.piece(self.extents.receive(rank), at).data, at);
      stage.plan_drain(senders, at, [&](int peer) {
        return peer == rank && has_own ? nullptr : stage.from(peer, at);
      });
    });
    if (news & kFailed) return;
    if (news & kOtherBuffers) continue;
    if constexpr (kReduces<Reducer>) {
      reduce<Reducer, Space::user>(self.block, work, self.peers.size, 1, 0,
                                   clip(self.extents.receive(rank).bytes, at, work.chunk));
    } else {
      stage.drain(senders, at);
    }
    if (!more && !(news & kMore)) return;
    at += stride;
  }
}

template <class Reducer, class Self>
TUTTI_DEVICE void run_split(Self& self) {
  const KernelArgs& work = self.work;
  const size_t start = size_t{self.block.index()} * work.chunk;
  const size_t stride = size_t{self.block.count()} * work.chunk;
  for (size_t at = start;;) {
    const Stage stage(self, self.turn.steps());
    const int rank = self.peers.rank;
    const Ranks all{rank, self.peers.size};
    stage.fill(at);
    if (at > start) {
      reduce<Reducer, Space::scratch>(self.block, work, self.peers.size, 1, 0,
                                      clip(self.extents.send(rank).bytes, at - stride, work.chunk));
    }
    const uint32_t news = self.meet(0, [&] {
      // By now the step has been counted, so this is the next round's half.
      stage.plan_reduction_into(Stage(self, self.turn.steps()).share_of(rank), at);
      if (at > start)
        stage.plan_drain(all, at - stride, [&](int peer) { return stage.share_of(peer); });
    });
    if (news & kFailed) return;
    if (news & kOtherBuffers) continue;
    if (at > start && work.receives.bytes > 0) stage.drain(all, at - stride);
    if (at >= work.longest) return;
    at += stride;
  }
}

template <class Reducer, class Block, class Shape>
TUTTI_DEVICE void run_direct(Block block, const Peers& peers, const KernelArgs& work,
                             const Shape& extents) {
  Barrier self(block, peers, work, extents);
  if (self.begin() && !(work.registered && run_zero_copy<Reducer>(self))) {
    if constexpr (kReduces<Reducer> && !Shape::kUneven) {
      work.protocol() == Protocol::split ? run_split<Reducer>(self) : run_staged<Reducer>(self);
    } else {
      run_staged<Reducer>(self);
    }
  }
  self.turn.end(extents);
}

}  // namespace tutti::cuda_tl
