#include <cuda_runtime.h>

#include "common/kernels.h"

namespace tutti::perftest {
namespace {

constexpr unsigned kThreads = 256;
constexpr size_t kMaxBlocks = 1024;

// A block takes whole tiles, so that no thread divides.
__global__ void fill(Tiling tiling) {
  const size_t stride = gridDim.x * tiling.period;
  for (size_t start = blockIdx.x * tiling.period; start < tiling.bytes; start += stride) {
    for (size_t i = threadIdx.x; i < tiling.period && start + i < tiling.bytes; i += kThreads) {
      tiling.data[start + i] = tiling.tile[i];
    }
  }
}

__global__ void compare(Tiling tiling, Offset* first) {
  const size_t stride = gridDim.x * tiling.period;
  for (size_t start = blockIdx.x * tiling.period; start < tiling.bytes; start += stride) {
    for (size_t i = threadIdx.x; i < tiling.period && start + i < tiling.bytes; i += kThreads) {
      if (tiling.data[start + i] != tiling.tile[i]) {
        atomicMin(first, Offset{start} + i);
        return;
      }
    }
  }
}

__global__ void nothing() {}

cudaLaunchConfig_t grid_for(const Tiling& tiling, cudaStream_t stream) {
  const size_t tiles = (tiling.bytes + tiling.period - 1) / tiling.period;
  const auto blocks = static_cast<unsigned>(tiles < kMaxBlocks ? tiles : kMaxBlocks);
  return {.gridDim = dim3(blocks), .blockDim = dim3(kThreads), .stream = stream};
}

}  // namespace

cudaError_t launch_fill(const Tiling& tiling, cudaStream_t stream) {
  const cudaLaunchConfig_t grid = grid_for(tiling, stream);
  return cudaLaunchKernelEx(&grid, fill, tiling);
}

cudaError_t launch_compare(const Tiling& tiling, Offset* first, cudaStream_t stream) {
  const cudaLaunchConfig_t grid = grid_for(tiling, stream);
  return cudaLaunchKernelEx(&grid, compare, tiling, first);
}

cudaError_t launch_nothing(cudaStream_t stream) {
  return cudaLaunchKernel(reinterpret_cast<const void*>(nothing), dim3(1), dim3(32), nullptr, 0,
                          stream);
}

}  // namespace tutti::perftest
