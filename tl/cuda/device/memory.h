// Loads and stores with the ordering and caching that the protocols need.
//
// Everything in this folder also compiles for a CPU, where tests run it with a thread for each
// block. The kernels see their block as a `Block`:
//   index(), count(), threads()   its place in the grid, the grid's size, its own size
//   each(f)                       f(thread) on all its threads, with no barrier
//   join(f)                       the same, then a barrier; the bitwise or of what they returned
//   shared<T>(), board()          its one T, or its SharedMem, in shared memory
//   sync(), pause(), admit_next(), nanoseconds()
#pragma once

#include <cstring>
#include <cuda/atomic>

#include "tl/cuda/window.h"

#ifdef __CUDACC__
#define TUTTI_DEVICE __device__ __forceinline__
#define TUTTI_DEVICE_CALL inline __device__ __noinline__  // keeps its registers and code apart
#define TUTTI_UNROLL _Pragma("unroll")
#else
#define TUTTI_DEVICE inline
#define TUTTI_DEVICE_CALL inline
#define TUTTI_UNROLL
#endif

namespace tutti::cuda_tl {

// A word that a peer or the host also uses. Never a read-modify-write, which PCIe lacks.
using Shared = cuda::atomic_ref<uint64_t, cuda::thread_scope_system>;
// A word of this GPU's blocks.
using Local = cuda::atomic_ref<uint64_t, cuda::thread_scope_device>;

inline constexpr auto kRelaxed = cuda::memory_order_relaxed;
inline constexpr auto kAcquire = cuda::memory_order_acquire;
inline constexpr auto kRelease = cuda::memory_order_release;

// One of the copies that a block does together.
struct Move {
  std::byte* to;
  const std::byte* from;
  uint32_t bytes;
};

// What a block's threads show each other.
struct SharedMem {
  Extents extents;
  Move moves[2][kMaxGpuRanks];  // by the Space that they write to
  const std::byte* sources[kMaxGpuRanks];
  std::byte* sinks[kMaxGpuRanks];
};

// What a block learns at a barrier, as bits.
enum BarrierFlags : uint32_t {
  kFailed = 1,
  kMore = 2,          // a peer has chunks after this one
  kOtherBuffers = 4,  // a peer's buffers are registered and this rank's are not, or the reverse
  kReady = kOtherBuffers,  // among messages: a piece can be copied
  kLastNews = kOtherBuffers,
};

// Whether `work(thread)` is true on all threads. A barrier.
template <class Block, class Body>
TUTTI_DEVICE bool all(Block block, Body work) {
  return block.join([&](int thread) { return work(thread) ? 0U : kFailed; }) == 0;
}

// Has the second warp call `work(index)` for `count` indices. The first is busy with flags, and the
// last with headers.
template <class Block, class Body>
TUTTI_DEVICE void on_planner(Block block, int count, Body work) {
  block.each([&](int thread) {
    if (thread >= kLanes && thread < kLanes + count) work(thread - kLanes);
  });
}

TUTTI_DEVICE size_t least(size_t a, size_t b) { return a < b ? a : b; }
// To a few units in the last place.
TUTTI_DEVICE float reciprocal(int value) {
#ifdef __CUDA_ARCH__
  return __fdividef(1, static_cast<float>(value));
#else
  return 1 / static_cast<float>(value);
#endif
}

TUTTI_DEVICE size_t offset_in(size_t unit, const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % unit;
}

// How many of the `most` bytes from `at` on lie within `bytes`.
TUTTI_DEVICE uint32_t clip(size_t bytes, size_t at, uint32_t most) {
  return at < bytes ? least(most, bytes - at) : 0;
}

// One instruction, which PTX defines as two relaxed 64-bit accesses in either order.
TUTTI_DEVICE void put(Packets& to, Packets value) {
#ifdef __CUDA_ARCH__
  asm volatile("st.relaxed.sys.global.v2.b64 [%0], {%1, %2};" ::"l"(&to), "l"(value.first),
               "l"(value.second)
               : "memory");
#else
  Shared(to.first).store(value.first, kRelaxed);
  Shared(to.second).store(value.second, kRelaxed);
#endif
}

TUTTI_DEVICE Packets peek(Packets& from) {
  Packets value;
#ifdef __CUDA_ARCH__
  asm volatile("ld.relaxed.sys.global.v2.b64 {%0, %1}, [%2];"
               : "=l"(value.first), "=l"(value.second)
               : "l"(&from)
               : "memory");
#else
  value = {Shared(from.first).load(kRelaxed), Shared(from.second).load(kRelaxed)};
#endif
  return value;
}

TUTTI_DEVICE bool arrived(Packets value) { return value.first != 0 && value.second != 0; }

// A user's buffer is touched once, so it is marked to leave L2 first. Scratch should stay there,
// and is never read through the non-coherent path.
enum class Space { user, scratch };

struct alignas(16) Vector {
  uint64_t low;
  uint64_t high;
};
static_assert(sizeof(Vector) == kVectorBytes);

template <Space kSpace>
TUTTI_DEVICE Vector load_vector(const std::byte* from) {
  Vector value;
#ifdef __CUDA_ARCH__
  if constexpr (kSpace == Space::user) {
    asm volatile("ld.global.cs.v2.b64 {%0, %1}, [%2];"
                 : "=l"(value.low), "=l"(value.high)
                 : "l"(from)
                 : "memory");
  } else {
    asm volatile("ld.global.cg.v2.b64 {%0, %1}, [%2];"
                 : "=l"(value.low), "=l"(value.high)
                 : "l"(from)
                 : "memory");
  }
#else
  if (offset_in(kVectorBytes, from) != 0) __builtin_trap();  // as the GPU would
  std::memcpy(&value, from, sizeof value);
#endif
  return value;
}

template <Space kSpace>
TUTTI_DEVICE void store_vector(std::byte* to, Vector value) {
#ifdef __CUDA_ARCH__
  if constexpr (kSpace == Space::user) {
    asm volatile("st.global.cs.v2.b64 [%0], {%1, %2};" ::"l"(to), "l"(value.low), "l"(value.high)
                 : "memory");
  } else {
    asm volatile("st.global.cg.v2.b64 [%0], {%1, %2};" ::"l"(to), "l"(value.low), "l"(value.high)
                 : "memory");
  }
#else
  if (offset_in(kVectorBytes, to) != 0) __builtin_trap();
  std::memcpy(to, &value, sizeof value);
#endif
}

}  // namespace tutti::cuda_tl
