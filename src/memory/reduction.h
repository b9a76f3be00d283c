// The arithmetic of a reduction, element by element. The CPU and the GPU both use it, with fused
// multiply-add turned off, and so get the same bits.
#pragma once

#include <limits>
#include <tuple>
#include <type_traits>

#include "memory/host_reduce.h"
#include "memory/small_float.h"
#include "support/portable.h"

namespace tutti {

template <tutti_type_t kType>
using Element = std::tuple_element_t<
    kType, std::tuple<uint8_t, int8_t, uint16_t, int16_t, uint32_t, int32_t, uint64_t, int64_t,
                      Float16, BFloat16, float, double, Float8E4M3, Float8E5M2>>;

// What the running result is held in. Integers wrap, so they are unsigned where that can happen.
template <class T, tutti_op_t kOp>
constexpr auto accumulator() {
  if constexpr (std::is_class_v<T>) {
    return float{};
  } else if constexpr (std::is_floating_point_v<T> || kOp == TUTTI_MIN || kOp == TUTTI_MAX) {
    return T{};
  } else if constexpr (kOp == TUTTI_AVG) {
    return std::conditional_t<sizeof(T) <= 2, uint32_t, uint64_t>{};
  } else {
    return std::make_unsigned_t<T>{};
  }
}

template <class T, tutti_op_t kOp>
struct Reduction {
  using Sum = decltype(accumulator<T, kOp>());

  static constexpr bool kLogical = contains(kLogicalOps, kOp);

  TUTTI_ANYWHERE static Sum widen(T element, double scale) {
    const auto value = static_cast<Sum>(element);  // NOLINT(bugprone-signed-char-misuse)
    if constexpr (kOp == TUTTI_SCALED_SUM) {
      return value * static_cast<Sum>(scale);
    } else {
      return kLogical ? static_cast<Sum>(value != 0) : value;
    }
  }

  TUTTI_ANYWHERE static Sum combine(Sum a, Sum b) {
    // Narrow unsigned values would be multiplied as int, which may overflow.
    using Wide = std::common_type_t<Sum, unsigned>;
    if constexpr (kOp == TUTTI_PROD) {
      return static_cast<Sum>(Wide{a} * Wide{b});
    } else if constexpr (kOp == TUTTI_MIN || kOp == TUTTI_MAX) {
      return (kOp == TUTTI_MIN ? b < a : b > a) || is_nan(b) ? b : a;
    } else if constexpr (kOp == TUTTI_LAND || kOp == TUTTI_BAND) {
      return a & b;
    } else if constexpr (kOp == TUTTI_LOR || kOp == TUTTI_BOR) {
      return a | b;
    } else if constexpr (kOp == TUTTI_LXOR || kOp == TUTTI_BXOR) {
      return a ^ b;
    } else {
      return a + b;
    }
  }

  TUTTI_ANYWHERE static T finish(Sum sum, int ranks) {
    if constexpr (kOp == TUTTI_AVG && std::is_integral_v<T> && std::is_signed_v<T>) {
      sum = static_cast<Sum>(static_cast<std::make_signed_t<Sum>>(sum) / ranks);
    } else if constexpr (kOp == TUTTI_AVG) {
      sum /= static_cast<Sum>(ranks);
    }
    if constexpr (std::is_class_v<T>) {
      return T::from(sum);
    } else if constexpr (std::is_floating_point_v<T>) {
      // Processors differ in the NaN that they make.
      return is_nan(sum) ? std::numeric_limits<T>::quiet_NaN() : sum;
    } else {
      return static_cast<T>(sum);
    }
  }

  // NOLINTNEXTLINE(misc-redundant-expression)
  TUTTI_ANYWHERE static bool is_nan(Sum value) { return value != value; }
};

}  // namespace tutti
