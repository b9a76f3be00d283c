// The local step ahead of a reduction whose ranks each scale their own input. The CPU and the GPU
// share its arithmetic, and so get the same bits.
#pragma once

#include <bit>

#include "memory/reduction.h"

namespace tutti {

// Multiplies some rows of the input, and leaves them at `to` with no gaps.
struct InputScale {
  const std::byte* from;
  std::byte* to;
  size_t row_bytes;
  size_t rows;
  size_t pitch;  // from one row of `from` to the next, in bytes
  tutti_type_t type;
  uint64_t factor;             // an element, in its first bytes
  const std::byte* on_device;  // if not null, the element is read there as the step runs
  uint32_t element_bytes;
};

template <class T, class Bytes>
TUTTI_ANYWHERE Bytes scale_as(Bytes given, uint64_t factor) {
  using Product = Reduction<T, TUTTI_PROD>;
  struct Values {
    T each[sizeof(Bytes) / sizeof(T)];
  };
  struct Word {
    T each[sizeof factor / sizeof(T)];  // NOLINT(bugprone-sizeof-expression)
  };
  const auto by = Product::widen(std::bit_cast<Word>(factor).each[0], 1);
  auto values = std::bit_cast<Values>(given);
  for (T& each : values.each)
    each = Product::finish(Product::combine(Product::widen(each, 1), by), 1);
  return std::bit_cast<Bytes>(values);
}

// Each element in `given` times the factor, rounded to its type. Integers wrap.
template <class Bytes>
TUTTI_ANYWHERE Bytes scale_elements(tutti_type_t type, Bytes given, uint64_t factor) {
  switch (type) {
    case TUTTI_UINT8:
    case TUTTI_INT8: return scale_as<uint8_t>(given, factor);
    case TUTTI_UINT16:
    case TUTTI_INT16: return scale_as<uint16_t>(given, factor);
    case TUTTI_UINT32:
    case TUTTI_INT32: return scale_as<uint32_t>(given, factor);
    case TUTTI_FLOAT16: return scale_as<Float16>(given, factor);
    case TUTTI_BFLOAT16: return scale_as<BFloat16>(given, factor);
    case TUTTI_FLOAT32: return scale_as<float>(given, factor);
    case TUTTI_FLOAT64: return scale_as<double>(given, factor);
    case TUTTI_FLOAT8_E4M3: return scale_as<Float8E4M3>(given, factor);
    case TUTTI_FLOAT8_E5M2: return scale_as<Float8E5M2>(given, factor);
    default: return scale_as<uint64_t>(given, factor);
  }
}

// On the CPU, at any alignment and in any floating-point mode.
void host_scale(const InputScale& step);

}  // namespace tutti
