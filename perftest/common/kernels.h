// The benchmarks' own kernels. Some fill and check buffers, and some stand for a program's.
#pragma once

#include <cuda_runtime_api.h>
#include <tutti/tutti.h>

#include <cstddef>

namespace tutti::perftest {

using Offset = unsigned long long;  // what atomicMin takes

// `data` against `tile` repeated. Both are on the GPU, and neither is empty.
struct Tiling {
  unsigned char* data;
  size_t bytes;
  const unsigned char* tile;
  size_t period;
};

cudaError_t launch_fill(const Tiling& tiling, cudaStream_t stream);
// Lowers `*first` to the offset of the first byte that differs.
cudaError_t launch_compare(const Tiling& tiling, Offset* first, cudaStream_t stream);
cudaError_t launch_nothing(cudaStream_t stream);
// These two are timed. Gpu::launch_write and Gpu::launch_norm say what they do.
cudaError_t launch_write_vectors(const Tiling& tiling, unsigned first, cudaStream_t stream);
cudaError_t launch_add_and_norm(const tutti_call_t& call, cudaStream_t stream);

}  // namespace tutti::perftest
