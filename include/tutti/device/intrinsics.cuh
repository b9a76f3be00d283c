// All that the primitives ask of the hardware. For a plain C++ compiler these are only declared, so
// a program that defines them can run the same kernels on a CPU, as Tutti's tests do.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#include <cuda/atomic>

#define TUTTI_DEVICE __device__ __forceinline__
#define TUTTI_DEVICE_CALL inline __device__ __noinline__  // keeps its registers and code apart
#define TUTTI_UNROLL _Pragma("unroll")
#define TUTTI_NO_UNROLL _Pragma("unroll 1")

namespace tutti::device {

namespace atomics = ::cuda::std;
// A word that a peer or the host also uses. Only load and store it: PCIe has no read-modify-write.
using SystemAtomic = ::cuda::atomic_ref<uint64_t, ::cuda::thread_scope_system>;
// A word that only this GPU uses.
using GpuAtomic = ::cuda::atomic_ref<uint64_t, ::cuda::thread_scope_device>;

TUTTI_DEVICE uint32_t thread_index() { return threadIdx.x; }
TUTTI_DEVICE uint32_t block_threads() { return blockDim.x; }
TUTTI_DEVICE uint32_t block_index() { return blockIdx.x; }
TUTTI_DEVICE uint32_t grid_blocks() { return gridDim.x; }

// The block's barriers. The second also tells whether any thread gave true.
TUTTI_DEVICE void sync_block() { __syncthreads(); }
TUTTI_DEVICE bool sync_any(bool mine) { return __syncthreads_or(mine) != 0; }
// The same among the block's first `threads`, which are whole warps, while the others run on.
TUTTI_DEVICE bool sync_any_of_first(uint32_t threads, bool mine) {
  uint32_t any = mine;
  asm volatile(
      "{ .reg .pred vote; setp.ne.u32 vote, %0, 0; barrier.red.or.pred vote, 1, %1, vote;"
      " selp.u32 %0, 1, 0, vote; }"
      : "+r"(any)
      : "r"(threads)
      : "memory");
  return any != 0;
}

// For all lanes of a warp. Each gets the `mine` of its `lane`, modulo 32.
template <class T>
TUTTI_DEVICE T from_lane(uint32_t lane, T mine) {
  uint32_t words[sizeof(T) / 4];
  memcpy(words, &mine, sizeof mine);
  for (uint32_t& word : words) word = __shfl_sync(~0U, word, lane);
  memcpy(&mine, words, sizeof mine);
  return mine;
}

// The block's one T in shared memory, uninitialised.
template <class T>
TUTTI_DEVICE T& shared() {
  __shared__ __align__(16) char bytes[sizeof(T)];
  return *reinterpret_cast<T*>(bytes);
}

// Between two polls of a spin loop.
TUTTI_DEVICE void spin_pause() {}

TUTTI_DEVICE uint64_t nanoseconds() {
  uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// After a programmatic dependent launch, a kernel touches no memory before this.
TUTTI_DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the stream's next kernel start. That may fill the GPU, and so keep out a kernel that this
// one waits for. Hence no thread calls this before all blocks that its block waits for have begun.
TUTTI_DEVICE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#else
#include <atomic>

#define TUTTI_DEVICE inline
#define TUTTI_DEVICE_CALL inline
#define TUTTI_UNROLL
#define TUTTI_NO_UNROLL

namespace tutti::device {

namespace atomics = ::std;
struct SystemAtomic {
  uint64_t load(std::memory_order order) const;
  void store(uint64_t value, std::memory_order order) const;
  uint64_t& word;
};
struct GpuAtomic {
  uint64_t load(std::memory_order order) const;
  void store(uint64_t value, std::memory_order order) const;
  uint64_t exchange(uint64_t value, std::memory_order order) const;
  uint64_t fetch_add(uint64_t value, std::memory_order order) const;
  uint64_t& word;
};

uint32_t thread_index();
uint32_t block_threads();
uint32_t block_index();
uint32_t grid_blocks();
void sync_block();
bool sync_any(bool mine);
bool sync_any_of_first(uint32_t threads, bool mine);
void swap_for_lane(uint32_t lane, void* mine, size_t bytes);
template <class T>
T from_lane(uint32_t lane, T mine) {
  swap_for_lane(lane, &mine, sizeof mine);
  return mine;
}
// Gives the same memory to all threads of a block that pass the same `key`.
void* shared_bytes(const void* key, size_t bytes);
template <class T>
T& shared() {
  static char key;
  return *static_cast<T*>(shared_bytes(&key, sizeof(T)));
}
void spin_pause();
uint64_t nanoseconds();
inline void wait_for_previous_kernel() {}
inline void admit_next_kernel() {}

#endif

inline constexpr auto kRelaxed = atomics::memory_order_relaxed;
inline constexpr auto kAcquire = atomics::memory_order_acquire;
inline constexpr auto kRelease = atomics::memory_order_release;
inline constexpr auto kAcquireRelease = atomics::memory_order_acq_rel;

}  // namespace tutti::device
