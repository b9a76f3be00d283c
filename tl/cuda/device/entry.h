// The kernels' bodies.
#pragma once

#include "tl/cuda/algorithms/direct.h"
#include "tl/cuda/algorithms/ring.h"
#include "tl/cuda/device/extents.h"
#include "tl/cuda/device/packet_reduce.h"

namespace tutti::cuda_tl {

template <class Reducer, class Block, class Shape>
TUTTI_DEVICE void run(Block block, const Peers& peers, const KernelArgs& work,
                      const Shape& extents) {
  if constexpr (!kReduces<Reducer>) {
    if (work.protocol() == Protocol::packet) return run_packet(block, peers, work, extents);
    if (work.protocol() == Protocol::ring) return run_ring(block, peers, work, extents);
  }
  if constexpr (kReduces<Reducer> || !Shape::kUneven) {
    if (by_packets(work.protocol())) return run_packet_reduce<Reducer>(block, peers, work, extents);
  }
  run_direct<Reducer>(block, peers, work, extents);
}

template <class Block>
TUTTI_DEVICE void run_uneven(Block block, const Peers& peers, const KernelArgs& work,
                             const Tables& tables) {
  const UnevenExtents extents = read_tables(block, peers, tables);
  if (work.signature.collective == TUTTI_REDUCE_SCATTERV)
    return run<AnyReducer>(block, peers, work, extents);
  run<NoReducer>(block, peers, work, extents);
}

}  // namespace tutti::cuda_tl
