// A Block on the GPU.
#pragma once

#include "tl/cuda/device/memory.h"

// Two blocks fit on an SM, so two teams' grids can be resident together.
#define TUTTI_KERNEL __global__ void __launch_bounds__(kMaxThreads, 2)
#define TUTTI_PARAMETER const __grid_constant__

namespace tutti::cuda_tl {

struct GpuBlock {
  uint32_t first;  // of its wave
  uint32_t blocks;

  // A kernel may start while the one before it still runs, and touches no memory before this.
  TUTTI_DEVICE static GpuBlock begin(const KernelArgs& work) {
    return begin(work.first_block, work.blocks);
  }
  TUTTI_DEVICE static GpuBlock begin(uint32_t first = 0, uint32_t blocks = gridDim.x) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    return {first, blocks};
  }
  // Lets the stream's next kernel start. It may fill the GPU, and so keep out a kernel that is
  // being waited for. Hence no thread calls this before all have ended their waits.
  TUTTI_DEVICE void admit_next() const {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
  }

  TUTTI_DEVICE uint32_t index() const { return first + blockIdx.x; }
  TUTTI_DEVICE uint32_t count() const { return blocks; }
  TUTTI_DEVICE uint32_t threads() const { return blockDim.x; }

  template <class Body>
  TUTTI_DEVICE void each(Body work) const {
    work(threadIdx.x);
  }

  // Mostly there is no news, and that takes one barrier.
  template <class Body>
  TUTTI_DEVICE uint32_t join(Body work) const {
    const uint32_t mine = work(threadIdx.x);
    if (__syncthreads_or(mine) == 0) return 0;
    uint32_t news = 0;
    for (uint32_t bit = 1; bit <= kLastNews; bit *= 2)
      news |= __syncthreads_or(mine & bit) ? bit : 0;
    return news;
  }

  // Shared memory takes no initialisers, and an Extent has some.
  template <class T>
  TUTTI_DEVICE T& shared() const {
    __shared__ __align__(16) char bytes[sizeof(T)];
    return *reinterpret_cast<T*>(bytes);
  }
  TUTTI_DEVICE SharedMem& shared_mem() const { return shared<SharedMem>(); }

  TUTTI_DEVICE void sync() const { __syncthreads(); }
  TUTTI_DEVICE void pause() const {}
  TUTTI_DEVICE uint64_t nanoseconds() const {
    uint64_t now = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
  }
};

}  // namespace tutti::cuda_tl
