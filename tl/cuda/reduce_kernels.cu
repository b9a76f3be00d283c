// The kernels that hold the code for every type and op. It is slow to compile, so they are two.
#include "tl/cuda/device/entry.h"
#include "tl/cuda/device/gpu_block.cuh"
#include "tl/cuda/kernels.h"

namespace tutti::cuda_tl {
namespace {

TUTTI_KERNEL tutti_fold(TUTTI_PARAMETER KernelArgs work, TUTTI_PARAMETER Peers peers) {
  run<AnyReducer>(GpuBlock::begin(work), peers, work, EvenExtents{work});
}

TUTTI_KERNEL tutti_uneven(TUTTI_PARAMETER KernelArgs work, TUTTI_PARAMETER Peers peers,
                          TUTTI_PARAMETER Tables tables) {
  run_uneven(GpuBlock::begin(work), peers, work, tables);
}

}  // namespace

const void* reducing_kernel() { return reinterpret_cast<const void*>(tutti_fold); }
const void* uneven_kernel() { return reinterpret_cast<const void*>(tutti_uneven); }

}  // namespace tutti::cuda_tl
