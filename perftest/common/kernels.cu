#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>

#include <algorithm>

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

__global__ void write_vectors(Tiling tiling, unsigned first) {
  const auto period = static_cast<unsigned>(tiling.period / sizeof(uint4));
  const unsigned stride = gridDim.x * kThreads;
  const size_t whole = tiling.bytes / sizeof(uint4);
  size_t to = blockIdx.x * kThreads + threadIdx.x;
  unsigned from = (static_cast<unsigned>(to) + first) % period;
  for (; to < whole; to += stride, from = (from + stride) % period) {
    reinterpret_cast<uint4*>(tiling.data)[to] = reinterpret_cast<const uint4*>(tiling.tile)[from];
  }
  for (size_t i = 0; to == whole && i < tiling.bytes % sizeof(uint4); ++i) {
    tiling.data[to * sizeof(uint4) + i] = tiling.tile[from * sizeof(uint4) + i];
  }
}

constexpr unsigned kWarp = 32;
constexpr unsigned kMaxRowThreads = 1024;

template <class T, int kCount>
struct alignas(kCount * sizeof(T)) Pack {
  T at[kCount];
};

__device__ float warp_sum(float value) {
  for (int step = kWarp / 2; step > 0; step /= 2) value += __shfl_xor_sync(~0U, value, step);
  return value;
}

// As the inference engines have it: a block for each row, which stays in registers.
template <class T, class Out>
__global__ void __launch_bounds__(kMaxRowThreads) add_and_norm(tutti_norm_t norm, void* output) {
  constexpr int kCount = sizeof(uint4) / sizeof(T);
  constexpr int kMaxSteps = TUTTI_MAX_ROW_LENGTH / kCount / kMaxRowThreads;
  using Vector = Pack<T, kCount>;
  const auto vectors = static_cast<unsigned>(norm.row_length / kCount);
  const size_t row = size_t{blockIdx.x} * vectors;
  Vector* const sums = static_cast<Vector*>(norm.new_residual) + row;
  const float inverse_scale = norm.scale ? 1 / *norm.scale : 1;

  Vector kept[kMaxSteps];
  Vector weights[kMaxSteps];
  float squares = 0;
#pragma unroll
  for (int step = 0; step < kMaxSteps; ++step) {
    const unsigned i = step * blockDim.x + threadIdx.x;
    if (i >= vectors) break;
    kept[step] = sums[i];
    weights[step] = static_cast<const Vector*>(norm.weight)[i];
    const Vector residual = static_cast<const Vector*>(norm.residual)[row + i];
    for (int k = 0; k < kCount; ++k) {
      kept[step].at[k] += residual.at[k];
      const auto element = static_cast<float>(kept[step].at[k]);
      squares += element * element;
    }
    sums[i] = kept[step];
  }

  __shared__ float of_warps[kMaxRowThreads / kWarp];
  const unsigned lane = threadIdx.x % kWarp;
  squares = warp_sum(squares);
  if (lane == 0) of_warps[threadIdx.x / kWarp] = squares;
  __syncthreads();
  squares = warp_sum(lane < blockDim.x / kWarp ? of_warps[lane] : 0);
  const float factor = inverse_scale * rsqrtf(squares / static_cast<float>(vectors * kCount) +
                                              static_cast<float>(norm.epsilon));
#pragma unroll
  for (int step = 0; step < kMaxSteps; ++step) {
    const unsigned i = step * blockDim.x + threadIdx.x;
    if (i >= vectors) break;
    Pack<Out, kCount> result;
    for (int k = 0; k < kCount; ++k) {
      result.at[k] = static_cast<Out>(static_cast<float>(kept[step].at[k]) *
                                      static_cast<float>(weights[step].at[k]) * factor);
    }
    static_cast<Pack<Out, kCount>*>(output)[row + i] = result;
  }
}

template <class T>
cudaError_t launch_add_and_norm_of(const tutti_call_t& call, cudaStream_t stream) {
  const tutti_norm_t& norm = *call.norm;
  const auto vectors = static_cast<unsigned>(norm.row_length * sizeof(T) / sizeof(uint4));
  const unsigned threads = (vectors + kWarp - 1) / kWarp * kWarp;
  const cudaLaunchConfig_t grid{
      .gridDim = dim3(static_cast<unsigned>(call.output.count / norm.row_length)),
      .blockDim = dim3(threads < kMaxRowThreads ? threads : kMaxRowThreads),
      .stream = stream};
  return cudaLaunchKernelEx(&grid, norm.scale ? add_and_norm<T, __nv_fp8_e4m3> : add_and_norm<T, T>,
                            norm, call.output.data);
}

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

cudaError_t launch_write_vectors(const Tiling& tiling, unsigned first, cudaStream_t stream) {
  const size_t blocks = std::min((tiling.bytes - 1) / (kThreads * sizeof(uint4)) + 1, kMaxBlocks);
  const cudaLaunchConfig_t grid{
      .gridDim = dim3(static_cast<unsigned>(blocks)), .blockDim = dim3(kThreads), .stream = stream};
  return cudaLaunchKernelEx(&grid, write_vectors, tiling, first);
}

cudaError_t launch_add_and_norm(const tutti_call_t& call, cudaStream_t stream) {
  if (call.input.type == TUTTI_FLOAT16) return launch_add_and_norm_of<__half>(call, stream);
  if (call.input.type == TUTTI_BFLOAT16) return launch_add_and_norm_of<__nv_bfloat16>(call, stream);
  return launch_add_and_norm_of<float>(call, stream);
}

}  // namespace tutti::perftest
