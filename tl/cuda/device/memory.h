// What the kernels share below copies and reductions: a block's shared memory, and 16-byte loads
// and stores with the caching that the protocol needs.
#pragma once

#include "tl/cuda/kernel_args.h"

namespace tutti::cuda_tl {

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

TUTTI_DEVICE SharedMem& shared_mem() { return shared<SharedMem>(); }

// The compiler then keeps `pointer` in registers, and does not work it out again for each use.
template <class T>
TUTTI_DEVICE T* kept(T* pointer) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+l"(pointer));
#endif
  return pointer;
}

TUTTI_DEVICE uint32_t kept(uint32_t value) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+r"(value));
#endif
  return value;
}

// Has the second warp call `body(index)` for `count` indices. The first is busy with flags, and the
// last with headers.
template <class Body>
TUTTI_DEVICE void on_planner(int count, Body body) {
  int thread = static_cast<int>(thread_index());
#ifdef __CUDA_ARCH__
  // Or all threads would work out the plan ahead of a loop, and spill registers to keep it.
  asm volatile("" : "+r"(thread));
#endif
  if (thread >= kLanes && thread < kLanes + count) body(thread - kLanes);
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

// A division takes long, and a float gets it right for numbers up to some thousands.
TUTTI_DEVICE uint32_t small_quotient(uint32_t dividend, int divisor) {
  return static_cast<uint32_t>((static_cast<float>(dividend) + 0.5F) * reciprocal(divisor));
}

TUTTI_DEVICE size_t offset_in(size_t unit, const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % unit;
}

// For a `buffer` that is not read if it is null. The GPU spends no instruction on that.
TUTTI_DEVICE const std::byte* advanced(const std::byte* buffer, size_t bytes) {
#ifndef __CUDA_ARCH__
  if (!buffer) return nullptr;
#endif
  return buffer + bytes;
}

// How many of the `most` bytes from `at` on lie within `bytes`.
TUTTI_DEVICE uint32_t clip(size_t bytes, size_t at, uint32_t most) {
  return at < bytes ? least(most, bytes - at) : 0;
}

// Those bytes of `whole`.
TUTTI_DEVICE Extent slice(Extent whole, size_t at, uint32_t most) {
  return at < whole.bytes ? Extent{whole.data + at, clip(whole.bytes, at, most)} : Extent{};
}

// A user's buffer is touched once, so it is marked to leave L2 first. Scratch should stay there,
// and is never read through the non-coherent path. What a block only reads, and often, stays in L1.
enum class Space { user, scratch, constant };

TUTTI_DEVICE Move* moves_to(Space space) { return shared_mem().moves[static_cast<int>(space)]; }

template <class T, int kCount>
struct Elements {
  T each[kCount];
};

struct alignas(kVectorBytes) Vector {
  uint64_t low;
  uint64_t high;
};

template <Space kSpace>
TUTTI_DEVICE Vector load_vector(const std::byte* from) {
#ifdef __CUDA_ARCH__
  const auto* const words = reinterpret_cast<const ulonglong2*>(from);
  const ulonglong2 value = kSpace == Space::user      ? __ldcs(words)
                           : kSpace == Space::scratch ? __ldcg(words)
                                                      : __ldca(words);
  return {value.x, value.y};
#else
  if (offset_in(kVectorBytes, from) != 0) __builtin_trap();  // as the GPU would
  return *reinterpret_cast<const Vector*>(from);
#endif
}

template <Space kSpace>
TUTTI_DEVICE void store_vector(std::byte* to, Vector value) {
#ifdef __CUDA_ARCH__
  auto* const words = reinterpret_cast<ulonglong2*>(to);
  const ulonglong2 both{value.low, value.high};
  kSpace == Space::user ? __stcs(words, both) : __stcg(words, both);
#else
  if (offset_in(kVectorBytes, to) != 0) __builtin_trap();
  *reinterpret_cast<Vector*>(to) = value;
#endif
}

}  // namespace tutti::cuda_tl
