// The kernel of core/epilogue.h.
#include "core/transport/epilogue_body.h"
#include "tl/cuda/kernels.h"

namespace tutti::cuda_tl {
namespace {

struct EpilogueBlock {
  int thread;
  int threads;

  __host__ __device__ bool any([[maybe_unused]] bool mine) const {
#ifdef __CUDA_ARCH__
    return __syncthreads_or(mine) != 0;
#else
    return false;
#endif
  }
  __host__ __device__ uint64_t nanoseconds() const {
    uint64_t now = 0;
#ifdef __CUDA_ARCH__
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
#endif
    return now;
  }
};

__global__ void tutti_epilogue(const __grid_constant__ Epilogue call) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  EpilogueRun(EpilogueBlock{static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x)}, call)
      .run();
}

}  // namespace

const void* epilogue_kernel() { return reinterpret_cast<const void*>(tutti_epilogue); }

}  // namespace tutti::cuda_tl
