// Sizes, rounding and a hash step.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tutti {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr size_t kCacheLine = 64;

constexpr size_t divide_up(size_t value, size_t unit) { return (value + unit - 1) / unit; }
constexpr size_t round_up(size_t value, size_t unit) { return divide_up(value, unit) * unit; }
constexpr size_t round_down(size_t value, size_t unit) { return value / unit * unit; }

// The multiples of this, modulo 2^32, are spread as evenly as any can be.
inline constexpr uint32_t kGoldenRatio = 0x9e3779b9;

// Adds `word` to a 64-bit digest. For either argument held fixed, no two values of the other give
// the same result. The multipliers are those of SplitMix64.
constexpr uint64_t mix(uint64_t digest, uint64_t word) {
  uint64_t bits = (digest + 0x9e3779b97f4a7c15) ^ word;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

}  // namespace tutti
