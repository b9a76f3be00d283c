// The kernels for the sums and averages that training uses. With the type fixed, the reduction is
// inline and the kernel short, which a small call notices.
#include "tl/cuda/device/entry.h"
#include "tl/cuda/device/gpu_block.cuh"
#include "tl/cuda/kernels.h"

namespace tutti::cuda_tl {
namespace {

template <tutti_type_t kType, class Shape>
TUTTI_KERNEL tutti_packet_sum(TUTTI_PARAMETER KernelArgs work, TUTTI_PARAMETER Peers peers) {
  run_packet_reduce<Sums<kType>>(GpuBlock::begin(work), peers, work, Shape{work});
}

template <tutti_type_t kType>
TUTTI_KERNEL tutti_sum(TUTTI_PARAMETER KernelArgs work, TUTTI_PARAMETER Peers peers) {
  run_direct<Sums<kType>>(GpuBlock::begin(work), peers, work, EvenExtents{work});
}

template <tutti_type_t kType>
const void* kernel_of(Summing how) {
  return reinterpret_cast<const void*>(how == Summing::chunks ? tutti_sum<kType>
                                       : how == Summing::packets
                                           ? tutti_packet_sum<kType, EvenExtents>
                                           : tutti_packet_sum<kType, WholeExtents>);
}

}  // namespace

const void* summing_kernel(int type, Summing how) {
  switch (type) {
    case TUTTI_FLOAT16: return kernel_of<TUTTI_FLOAT16>(how);
    case TUTTI_BFLOAT16: return kernel_of<TUTTI_BFLOAT16>(how);
    case TUTTI_FLOAT32: return kernel_of<TUTTI_FLOAT32>(how);
    default: return nullptr;
  }
}

}  // namespace tutti::cuda_tl
