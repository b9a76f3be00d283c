// The kernels that move even blocks as they are, those for messages, and the probe.
#include "tl/cuda/device/entry.h"
#include "tl/cuda/device/gpu_block.cuh"
#include "tl/cuda/kernels.h"
#include "tl/cuda/p2p/send_recv.h"

namespace tutti::cuda_tl {
namespace {

TUTTI_KERNEL tutti_packet(TUTTI_PARAMETER KernelArgs work, TUTTI_PARAMETER Peers peers) {
  run_packet(GpuBlock::begin(work), peers, work, EvenExtents{work});
}

TUTTI_KERNEL tutti_packet_allgather(TUTTI_PARAMETER KernelArgs work, TUTTI_PARAMETER Peers peers) {
  run_packet(GpuBlock::begin(work), peers, work, GatherExtents{work});
}

TUTTI_KERNEL tutti_packet_bcast(TUTTI_PARAMETER KernelArgs work, TUTTI_PARAMETER Peers peers) {
  run_packet_reduce<NoReducer>(GpuBlock::begin(work), peers, work, EvenExtents{work});
}

TUTTI_KERNEL tutti_direct(TUTTI_PARAMETER KernelArgs work, TUTTI_PARAMETER Peers peers) {
  run_direct<NoReducer>(GpuBlock::begin(work), peers, work, EvenExtents{work});
}

TUTTI_KERNEL tutti_ring(TUTTI_PARAMETER KernelArgs work, TUTTI_PARAMETER Peers peers) {
  run_ring(GpuBlock::begin(work), peers, work, EvenExtents{work});
}

template <size_t kSize>
TUTTI_KERNEL tutti_messages(TUTTI_PARAMETER RoundOf<kRoundSizes[kSize]> all) {
  run_messages(GpuBlock::begin(), all.round, all.ops, all.messages);
}

// It never spins, so it is as quick on a time-sliced GPU as anywhere.
__global__ void tutti_probe(TUTTI_PARAMETER ProbeLinks links, bool checks) {
  constexpr uint64_t kMark = 0x7475747469000000;
  const int peer = static_cast<int>(threadIdx.x);
  Probes* const theirs = links.probes[peer];
  if (!theirs) return;
  if (!checks) return Shared(theirs->marks[links.rank]).store(kMark + links.rank, kRelease);
  Probes& own = *links.probes[links.rank];
  own.dead[peer] = Shared(own.marks[peer]).load(kAcquire) != kMark + peer ||
                   Shared(theirs->marks[peer]).load(kAcquire) != kMark + peer;
}

}  // namespace

const void* moving_kernel(Protocol protocol) {
  if (protocol == Protocol::packet) return reinterpret_cast<const void*>(tutti_packet);
  if (protocol == Protocol::packet_split) return reinterpret_cast<const void*>(tutti_packet_bcast);
  return reinterpret_cast<const void*>(protocol == Protocol::ring ? tutti_ring : tutti_direct);
}

const void* packet_allgather_kernel() {
  return reinterpret_cast<const void*>(tutti_packet_allgather);
}

const void* message_kernel(size_t size) {
  const std::array<const void*, std::size(kRoundSizes)> all = {
      reinterpret_cast<const void*>(tutti_messages<0>),
      reinterpret_cast<const void*>(tutti_messages<1>),
      reinterpret_cast<const void*>(tutti_messages<2>)};
  return all.at(size);
}

const void* probe_kernel() { return reinterpret_cast<const void*>(tutti_probe); }

}  // namespace tutti::cuda_tl
