// A vector of float16, bfloat16 or float32 elements, widened to floats and rounded back.
#pragma once

#include <bit>

#include "memory/norm.h"
#include "tl/cuda/device/memory.h"

namespace tutti::cuda_tl {

template <class T>
struct Floats {
  static constexpr int kCount = kVectorBytes / sizeof(T);
  float each[kCount];

  template <class Make>
  TUTTI_DEVICE static Floats from(Make make) {
    Floats all;
    TUTTI_UNROLL
    for (int i = 0; i < kCount; ++i) all.each[i] = make(i);
    return all;
  }
  TUTTI_DEVICE static Floats filled_with(float value) {
    return from([&](int /*i*/) { return value; });
  }
  TUTTI_DEVICE static Floats of(Vector vector) {
    if constexpr (std::is_same_v<T, BFloat16>) {  // by whole words, which is one instruction each
      const auto words = std::bit_cast<Elements<uint32_t, 4>>(vector);
      return from([&](int i) {
        const uint32_t word = words.each[i / 2];
        return std::bit_cast<float>(i % 2 == 0 ? word << 16 : word & 0xffff0000);
      });
    } else {
      const auto elements = std::bit_cast<Elements<T, kCount>>(vector);
      return from([&](int i) { return static_cast<float>(elements.each[i]); });
    }
  }

  TUTTI_DEVICE Floats operator+(Floats other) const {
    return from([&](int i) { return each[i] + other.each[i]; });
  }
  TUTTI_DEVICE Floats operator*(Floats other) const {
    return from([&](int i) { return each[i] * other.each[i]; });
  }
  TUTTI_DEVICE Floats operator*(float factor) const { return *this * filled_with(factor); }

  TUTTI_DEVICE Vector rounded() const { return std::bit_cast<Vector>(rounded_to<T>()); }

  // A float has over twice the digits of a 16-bit type, so a sum that is rounded first to the one
  // and then to the other has the bits that the GPU's own 16-bit addition gives.
  TUTTI_DEVICE static Vector rounded_sum(Vector first, Vector second) {
#if __CUDA_ARCH__ >= 900
    if constexpr (sizeof(T) == 2) {
      auto sums = std::bit_cast<Elements<uint32_t, 4>>(first);
      const auto others = std::bit_cast<Elements<uint32_t, 4>>(second);
      TUTTI_UNROLL
      for (int i = 0; i < 4; ++i) {
        if constexpr (std::is_same_v<T, BFloat16>) {
          asm("add.rn.bf16x2 %0, %0, %1;" : "+r"(sums.each[i]) : "r"(others.each[i]));
        } else {
          asm("add.rn.f16x2 %0, %0, %1;" : "+r"(sums.each[i]) : "r"(others.each[i]));
        }
      }
      return std::bit_cast<Vector>(sums);
    } else
#endif
    {
      return (of(first) + of(second)).rounded();
    }
  }

  // The same bits as NormMath's, by instructions that round two at a time where the GPU has them.
  template <class To>
  TUTTI_DEVICE auto rounded_to() const {
    Elements<decltype(round_two<To>(0, 0)), kCount / 2> pairs;
    TUTTI_UNROLL
    for (int i = 0; i < kCount / 2; ++i)
      pairs.each[i] = round_two<To>(each[2 * i], each[2 * i + 1]);
    return pairs;
  }

 private:
  template <class To>
  using Pair = std::conditional_t<sizeof(To) == 1, uint16_t,
                                  std::conditional_t<sizeof(To) == 2, uint32_t, uint64_t>>;

  template <class To>
  TUTTI_DEVICE static Pair<To> round_two(float first, float second) {
#ifdef __CUDA_ARCH__
    Pair<To> both;
    if constexpr (std::is_same_v<To, BFloat16>) {
      asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(both) : "f"(first), "f"(second));
      return both;
    } else if constexpr (std::is_same_v<To, Float16>) {
      asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(both) : "f"(first), "f"(second));
      return both;
    } else if constexpr (std::is_same_v<To, Float8E4M3> && __CUDA_ARCH__ >= 890) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(both) : "f"(first), "f"(second));
      return both;
    } else
#endif
    {
      return std::bit_cast<Pair<To>>(
          Elements<To, 2>{NormMath<To>::round(first), NormMath<To>::round(second)});
    }
  }
};

template <class T>
TUTTI_DEVICE_CALL Vector average(Floats<T> sums, int ranks) {
  return Floats<T>::from([&](int i) { return sums.each[i] / static_cast<float>(ranks); }).rounded();
}

}  // namespace tutti::cuda_tl
