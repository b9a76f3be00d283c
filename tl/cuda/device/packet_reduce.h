// Reductions by packets. A thread takes 8 bytes of the result from all ranks, and reduces them as
// they come. In `packet_split` that is of this rank's share, which it then sends on in a second
// step; a bcast does the same with the root's bytes.
#pragma once

#include "tl/cuda/device/extents.h"
#include "tl/cuda/device/packet_exchange.h"
#include "tl/cuda/device/reduce.h"

namespace tutti::cuda_tl {

// Adds each sender's word at `at` to `accumulator`, in rank order. False if the team has failed.
template <class Self, class Accumulator>
TUTTI_DEVICE bool collect(const Self& self, Ranks senders, uint32_t at, Packets own,
                          Accumulator& accumulator) {
  constexpr int kBatch = 8;  // loads in flight together
  const int rank = self.peers.rank;
  const int end = senders.first + senders.count;
  for (int first = senders.first; first < end; first += kBatch) {
    Packets* const slot = self.slots(rank, first, at);
    const auto remote = [&](int i) { return first + i < end && first + i != rank; };
    Packets values[kBatch] = {};
    int late = 0;
    const auto all_arrived = [&] {
      TUTTI_UNROLL
      for (int i = 0; i < kBatch; ++i) values[i] = remote(i) ? peek(slot[i * kTileSlots]) : own;
      late = -1;
      TUTTI_UNROLL
      for (int i = 0; i < kBatch; ++i) late = arrived(values[i]) ? late : first + i;
      return late < 0;
    };
    if (!self.turn.wait(late, all_arrived)) return false;
    TUTTI_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (first + i < end) accumulator.add(first + i, word_of(values[i]));
      if (remote(i)) put(slot[i * kTileSlots], {});
    }
  }
  return true;
}

template <class Reducer, class Block, class Shape>
TUTTI_DEVICE void run_packet_reduce(Block block, const Peers& peers, const KernelArgs& work,
                                    const Shape& extents) {
  PacketCall self(block, peers, work, extents);
  self.template send<false>();
  block.each([&](int thread) { self.turn.send_header(thread, extents); });
  // In place, other threads have been reading what this one will write.
  if (work.one_input && extents.send(peers.rank).data == extents.receive(peers.rank).data)
    block.sync();
  block.each([&](int thread) { self.turn.compare_header(thread, extents); });

  const bool splits =
      std::is_same_v<Shape, EvenExtents> && work.protocol() == Protocol::packet_split;
  const Ranks root{work.signature.root, 1};
  const Ranks all{0, peers.size};
  const Ranks takers = !splits ? Ranks{} : work.signature.collective == TUTTI_REDUCE ? root : all;
  const uint32_t second_step = work.chunk;
  const Extent input = extents.send(peers.rank);
  const Extent output = extents.receive(peers.rank);
  const uint32_t bytes =
      clip((splits && kReduces<Reducer> ? input : output).bytes, self.start, work.chunk);
  block.each([&](uint32_t thread) {
    for (uint32_t at = thread * 8; at < bytes && !self.turn.failed(); at += block.threads() * 8) {
      const uint32_t left = least(8, bytes - at);
      const Packets own =
          input.bytes > 0 ? pack(input.data + self.start + at, left) : packets_of(0);
      typename Reducer::Accumulator accumulator;
      if (!collect(self, kReduces<Reducer> ? all : root, at, own, accumulator)) return;
      const Packets result = packets_of(accumulator.result(work, peers.size));
      for (int peer = takers.first; peer < takers.first + takers.count; ++peer) {
        if (peer != peers.rank) put(*self.slots(peer, peers.rank, second_step + at), result);
      }
      if (output.bytes > 0) unpack(result, output.data + self.start + at, left);
    }
  });
  if (splits) self.receive(second_step);
  self.end();
}

}  // namespace tutti::cuda_tl
