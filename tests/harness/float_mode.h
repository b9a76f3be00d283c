// Floating-point modes in which a program may call Tutti, and reductions that show them.
#pragma once

#include <bit>
#include <cfenv>
#include <cstdint>
#include <vector>

#include "tests/harness/ranks.h"

namespace tutti::test {

// Those bits of the thread's mode that <cfenv> cannot reach. -ffast-math sets them.
#ifdef __x86_64__
inline uint64_t float_control() { return __builtin_ia32_stmxcsr() & ~0x3fU; }
inline void flush_subnormals() { __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040); }
#else
inline uint64_t float_control() {
  uint64_t bits = 0;
  asm volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
inline void flush_subnormals() { asm volatile("msr fpcr, %0" : : "r"(float_control() | 1 << 24)); }
#endif

// Rank r flushes subnormals, rounds upwards, traps, or does none of these, by r modulo 4.
inline void enter_float_mode(const Rank& rank) {
  if (rank.rank % 4 == 0) flush_subnormals();
  if (rank.rank % 4 == 1) std::fesetround(FE_UPWARD);
  if (rank.rank % 4 == 2) feenableexcept(FE_OVERFLOW | FE_INVALID | FE_DIVBYZERO);
}

// On four ranks. Elements are given as bit patterns, so that the test itself computes nothing.
inline void expect_ieee_reductions(const TeamPtr& team, const Rank& rank) {
  const uint64_t mode = float_control();
  const auto expect = [&]<class Bits>(tutti_type_t type, tutti_op_t op, Bits first, Bits others,
                                      Bits result) {
    const std::vector<Bits> input(64, rank.rank == 0 ? first : others);
    std::vector<Bits> output(input.size());
    ASSERT_OK(tutti_allreduce(team.get(), input.data(), output.data(), 64, type, op, kNoStream));
    EXPECT_THAT(output, testing::Each(result)) << "type " << type << ", op " << op;
  };
  expect(TUTTI_FLOAT32, TUTTI_SUM, 1U, 1U, 4U);
  expect(TUTTI_FLOAT32, TUTTI_AVG, 5U, 1U, 2U);
  expect(TUTTI_FLOAT32, TUTTI_MAX, 1U, 2U, 2U);
  expect(TUTTI_FLOAT64, TUTTI_SUM, uint64_t{1}, uint64_t{1}, uint64_t{4});
  expect(TUTTI_BFLOAT16, TUTTI_AVG, uint16_t{5}, uint16_t{1}, uint16_t{2});
  expect(TUTTI_FLOAT16, TUTTI_AVG, uint16_t{2}, uint16_t{1}, uint16_t{1});
  expect(TUTTI_FLOAT32, TUTTI_SUM, 0x3f800000U, 0x30000000U, 0x3f800000U);  // 1 and three crumbs
  expect(TUTTI_FLOAT32, TUTTI_SUM, 0x7f000000U, 0x7f000000U, 0x7f800000U);  // an overflow
  EXPECT_EQ(float_control(), mode);
}

}  // namespace tutti::test
