// Reduces in rank order. A kernel is made with a Reducer, which is NoReducer, AnyReducer or Sums:
//   vector(args, operands)   reduces a vector from each source
//   Accumulator              takes 8 bytes from each rank in turn, and gives their result
#pragma once

#include <bit>

#include "memory/reduction.h"
#include "tl/cuda/device/any_vector.h"
#include "tl/cuda/device/floats.h"

namespace tutti::cuda_tl {

// How many vectors a reduction takes, and what an average divides their sum by.
struct Arity {
  int sources;
  int divisor = sources;
};

struct Operands {
  const std::byte* const* sources;
  Arity arity;
  size_t at;
  double scale;
};

// With `kAnywhere`, a source may be a thread's own array.
template <class T, tutti_op_t kOp, bool kAnywhere>
TUTTI_DEVICE Vector reduce_vector(Operands in) {
  using Math = Reduction<T, kOp>;
  constexpr int kCount = kVectorBytes / sizeof(T);
  // Loads in flight together. The rare cases have few, which keeps their code small.
  constexpr bool kSums = kOp == TUTTI_SUM || kOp == TUTTI_AVG || kOp == TUTTI_SCALED_SUM;
  constexpr int kBatch = kSums && sizeof(T) > 1 && !std::is_integral_v<T> ? 8 : 2;
  typename Math::Sum sums[kCount] = {};
  for (int first = 0; first < in.arity.sources; first += kBatch) {
    Vector loaded[kBatch] = {};
    TUTTI_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (first + i >= in.arity.sources) continue;
      const std::byte* const source = in.sources[first + i] + in.at;
      loaded[i] = kAnywhere ? *reinterpret_cast<const Vector*>(source)
                            : load_vector<Space::scratch>(source);
    }
    TUTTI_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (first + i >= in.arity.sources) break;
      const auto elements = std::bit_cast<Elements<T, kCount>>(loaded[i]);
      TUTTI_UNROLL
      for (int j = 0; j < kCount; ++j) {
        const auto value = Math::widen(elements.each[j], in.scale);
        sums[j] = i == 0 && first == 0 ? value : Math::combine(sums[j], value);
      }
    }
  }
  Elements<T, kCount> result;
  TUTTI_UNROLL
  for (int j = 0; j < kCount; ++j) result.each[j] = Math::finish(sums[j], in.arity.divisor);
  return std::bit_cast<Vector>(result);
}

// Calls `visit` with `value` as a constant, by halving the range from kFirst to before kEnd.
template <int kFirst, int kEnd, class Visit>
TUTTI_DEVICE Vector with_constant(int value, Visit visit) {
  constexpr int kMiddle = (kFirst + kEnd) / 2;
  if constexpr (kMiddle == kFirst) {
    return visit(std::integral_constant<int, kFirst>{});
  } else {
    return value < kMiddle ? with_constant<kFirst, kMiddle>(value, visit)
                           : with_constant<kMiddle, kEnd>(value, visit);
  }
}

inline constexpr int kTypeCount = kTypeNames.size();
inline constexpr int kOpCount = kOpNames.size();

template <tutti_type_t kType>
TUTTI_DEVICE_CALL Vector reduce_type(int op, const std::byte* const* sources, Arity arity,
                                     size_t at, double scale) {
  return with_constant<0, kOpCount>(op, [&](auto constant) {
    constexpr auto kOp = static_cast<tutti_op_t>(decltype(constant)::value);
    if constexpr (contains(ops_of(kType), kOp)) {
      return reduce_vector<Element<kType>, kOp, true>({sources, arity, at, scale});
    } else {
      return Vector{};
    }
  });
}

struct NoReducer {
  struct Accumulator {
    uint64_t only = 0;
    TUTTI_DEVICE void add(int /*rank*/, uint64_t word) { only = word; }
    TUTTI_DEVICE uint64_t result(const KernelArgs& /*args*/, int /*ranks*/) const { return only; }
  };
};

template <class Reducer>
inline constexpr bool kReduces = !std::is_same_v<Reducer, NoReducer>;

// Type and op are chosen for each vector, in a function of its own, so one kernel serves them all.
struct AnyReducer {
  TUTTI_DEVICE static Vector vector(const KernelArgs& args, Operands in) {
    return with_constant<0, kTypeCount>(args.signature.type, [&](auto constant) {
      constexpr auto kType = static_cast<tutti_type_t>(decltype(constant)::value);
      return reduce_type<kType>(args.signature.op, in.sources, in.arity, in.at, in.scale);
    });
  }

  struct Accumulator {
    Vector values[kMaxGpuRanks];
    const std::byte* sources[kMaxGpuRanks];

    TUTTI_DEVICE void add(int rank, uint64_t word) {
      values[rank] = {word, 0};
      sources[rank] = reinterpret_cast<const std::byte*>(&values[rank]);
    }
    TUTTI_DEVICE uint64_t result(const KernelArgs& args, int ranks) const {
      return vector(args, {sources, {ranks}, 0, args.scale}).low;
    }
  };
};

// Sum and avg of one floating-point type.
template <tutti_type_t kType>
struct Sums {
  using T = Element<kType>;
  using Sum = Reduction<T, TUTTI_SUM>;
  using Average = Reduction<T, TUTTI_AVG>;

  TUTTI_DEVICE static Vector vector(const KernelArgs& args, Operands in) {
    return args.signature.op == TUTTI_SUM ? reduce_vector<T, TUTTI_SUM, false>(in)
                                          : reduce_vector<T, TUTTI_AVG, false>(in);
  }

  struct Accumulator {
    static constexpr int kCount = sizeof(uint64_t) / sizeof(T);
    float sums[kCount] = {};

    TUTTI_DEVICE void add(int rank, uint64_t word) {
      const auto elements = std::bit_cast<Elements<T, kCount>>(word);
      TUTTI_UNROLL
      for (int j = 0; j < kCount; ++j) {
        const float value = Sum::widen(elements.each[j], 0);
        sums[j] = rank == 0 ? value : Sum::combine(sums[j], value);
      }
    }
    TUTTI_DEVICE uint64_t result(const KernelArgs& args, int ranks) const {
      Elements<T, kCount> result;
      TUTTI_UNROLL
      for (int j = 0; j < kCount; ++j) {
        result.each[j] = args.signature.op == TUTTI_SUM ? Sum::finish(sums[j], ranks)
                                                        : Average::finish(sums[j], ranks);
      }
      return std::bit_cast<uint64_t>(result);
    }
  };
};

// The same, in a kernel for long chunks of few ranks. Any other would pay for its registers.
template <class Sums>
struct FewSums : Sums {
  static constexpr bool kAreFew = true;
};
inline constexpr int kFewSources = 4;
// That a thread loads from each of so few `sources` at a time.
constexpr uint32_t vectors_in_flight(int sources) { return sources <= 2 ? 4 : 2; }

// As `reduce`, for at most `kSources`, whose loads alone would leave a thread too few in flight.
// It takes as many whole steps of the block as there are, and gives their bytes.
template <class T, Space kTo, uint32_t kSources>
TUTTI_DEVICE_CALL uint32_t sum_few(Arity arity, bool averages, int sinks, size_t start,
                                   uint32_t bytes) {
  constexpr uint32_t kVectors = vectors_in_flight(kSources);
  const uint32_t step = block_threads() * kVectors * kVectorBytes;
  const uint32_t own =
      thread_index() / kLanes * kVectors * kRowBytes + thread_index() % kLanes * kVectorBytes;
  uint32_t done = 0;
  for (; done + step <= bytes; done += step) {
    const size_t at = start + done + own;
    Vector loaded[kSources][kVectors] = {};
    TUTTI_UNROLL
    for (uint32_t i = 0; i < kSources * kVectors; ++i) {
      const int source = static_cast<int>(i / kVectors);
      if (source >= arity.sources) continue;
      loaded[source][i % kVectors] =
          load_vector<Space::scratch>(shared_mem().sources[source] + at + i % kVectors * kRowBytes);
    }
    TUTTI_UNROLL
    for (uint32_t i = 0; i < kVectors; ++i) {
      Floats<T> sums = Floats<T>::of(loaded[0][i]);
      TUTTI_UNROLL
      for (int source = 1; source < static_cast<int>(kSources); ++source) {
        if (source < arity.sources) sums = sums + Floats<T>::of(loaded[source][i]);
      }
      loaded[0][i] = averages ? average(sums, arity.divisor) : sums.rounded();
    }
    for (int sink = 0; sink < sinks; ++sink) {
      if (!shared_mem().sinks[sink]) continue;
      TUTTI_UNROLL
      for (uint32_t i = 0; i < kVectors; ++i)
        store_any<kTo>(shared_mem().sinks[sink] + at + i * kRowBytes, loaded[0][i], kVectorBytes);
    }
  }
  return done;
}

// For all threads. Takes `bytes` from `start` on of SharedMem's sources, which are aligned, and
// readable up to a whole vector. Each of its first `sinks` that is not null gets the result.
template <class Reducer, Space kTo>
TUTTI_DEVICE void reduce(const KernelArgs& args, Arity arity, int sinks, size_t start,
                         uint32_t bytes) {
  uint32_t done = 0;
  if constexpr (requires { Reducer::kAreFew; }) {
    using T = typename Reducer::T;
    const bool averages = args.signature.op == TUTTI_AVG;
    done = arity.sources <= 2 ? sum_few<T, kTo, 2>(arity, averages, sinks, start, bytes)
                              : sum_few<T, kTo, kFewSources>(arity, averages, sinks, start, bytes);
  }
  for (uint32_t at = done + thread_index() * kVectorBytes; at < bytes;
       at += block_threads() * kVectorBytes) {
    const Vector result =
        Reducer::vector(args, {shared_mem().sources, arity, start + at, args.scale});
    for (int i = 0; i < sinks; ++i) {
      if (shared_mem().sinks[i])
        store_part<kTo>(shared_mem().sinks[i] + start + at, result, bytes - at);
    }
  }
}

}  // namespace tutti::cuda_tl
