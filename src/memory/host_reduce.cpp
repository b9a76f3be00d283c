#include "memory/host_reduce.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "memory/reduction.h"
#include "support/float_mode.h"

namespace tutti {
namespace {

struct Work {
  std::span<const std::byte* const> inputs;
  std::byte* output;
  size_t bytes;
  double scale;
};

template <class T>
TUTTI_ANYWHERE T load(const std::byte* input, size_t index) {
  T element;
  std::memcpy(&element, input + index * sizeof(T), sizeof(T));
  return element;
}

// In one pass. The output is one of the inputs or apart from both, so no element depends on
// another.
template <class T, tutti_op_t kOp>
TUTTI_ANYWHERE void reduce_two(const Work& work) {
  using Math = Reduction<T, kOp>;
  const auto [inputs, output, bytes, scale] = work;
  const std::byte* const first = inputs[0];
  const std::byte* const second = inputs[1];
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (size_t i = 0; i < bytes / sizeof(T); ++i) {
    const T result = Math::finish(Math::combine(Math::widen(load<T>(first, i), scale),
                                                Math::widen(load<T>(second, i), scale)),
                                  2);
    std::memcpy(output + i * sizeof(T), &result, sizeof(T));
  }
}

// A tile's running results stay in L1, and all its inputs are read before its output is written.
template <class T, tutti_op_t kOp>
TUTTI_ANYWHERE void reduce_tiles(const Work& work) {
  using Math = Reduction<T, kOp>;
  constexpr size_t kTile = 512;
  const double scale = work.scale;
  const int ranks = static_cast<int>(work.inputs.size());
  if (ranks == 2) return reduce_two<T, kOp>(work);
  typename Math::Sum sums[kTile];
  for (size_t at = 0; at < work.bytes; at += kTile * sizeof(T)) {
    const size_t count = std::min(kTile, (work.bytes - at) / sizeof(T));
    const std::byte* input = work.inputs[0] + at;
    for (size_t i = 0; i < count; ++i) sums[i] = Math::widen(load<T>(input, i), scale);
    for (int rank = 1; rank < ranks; ++rank) {
      input = work.inputs[rank] + at;
      for (size_t i = 0; i < count; ++i) {
        sums[i] = Math::combine(sums[i], Math::widen(load<T>(input, i), scale));
      }
    }
    std::byte* output = work.output + at;
    for (size_t i = 0; i < count; ++i) {
      const T result = Math::finish(sums[i], ranks);
      std::memcpy(output + i * sizeof(T), &result, sizeof(T));
    }
  }
}

using Kernel = void (*)(const Work&);

#ifdef __x86_64__
template <class T, tutti_op_t kOp>
[[gnu::target("avx2")]] void reduce_avx2(const Work& work) {
  reduce_tiles<T, kOp>(work);
}
#endif

template <class T, tutti_op_t kOp>
void reduce_portably(const Work& work) {
  reduce_tiles<T, kOp>(work);
}

template <size_t kIndex>
Kernel best_kernel() {
  constexpr auto kType = static_cast<tutti_type_t>(kIndex / kOpNames.size());
  constexpr auto kOp = static_cast<tutti_op_t>(kIndex % kOpNames.size());
  using T = Element<kType>;
  if constexpr (contains(ops_of(kType), kOp)) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) return reduce_avx2<T, kOp>;
#endif
    return reduce_portably<T, kOp>;
  }
  return nullptr;
}

template <size_t... kIndex>
auto best_kernels(std::index_sequence<kIndex...> /*all*/) {
  return std::array{best_kernel<kIndex>()...};
}

}  // namespace

// Volatile values keep the arithmetic between the changes of mode.
double scale_of_average(int ranks) {
  const IeeeFloatMode ieee;
  const volatile double divisor = ranks;
  const volatile double scale = 1 / divisor;
  return scale;
}

float narrow_scale(double scale) {
  const IeeeFloatMode ieee;
  const volatile double wide = scale;
  const volatile auto narrow = static_cast<float>(wide);
  return narrow;
}

void host_reduce(const ReduceSpec& how, std::span<const std::byte* const> inputs, std::byte* output,
                 size_t bytes) {
  static const auto kernels =
      best_kernels(std::make_index_sequence<kTypeNames.size() * kOpNames.size()>{});
  const IeeeFloatMode ieee;
  kernels[how.type * kOpNames.size() + how.op]({inputs, output, bytes, how.scale});
}

}  // namespace tutti
