// The CPU's arithmetic, against the formats' definitions and known answers.
#include "memory/host_reduce.h"

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "memory/small_float.h"

namespace tutti::test {
namespace {

// Every finite value converts exactly, and what lies between two goes to the nearer or the even.
template <class Small>
void check_format(int mantissa, int bias, uint32_t largest) {
  const auto value_of = [&](uint32_t bits) {
    const uint32_t fraction = bits % (1U << mantissa);
    const int exponent = static_cast<int>(bits >> mantissa);
    return std::ldexp(exponent == 0 ? fraction : fraction + (1U << mantissa),
                      std::max(exponent, 1) - bias - mantissa);
  };
  const uint32_t sign = 1U << (sizeof(Small) * 8 - 1);
  for (uint32_t bits = 0; bits <= largest; ++bits) {
    const auto value = static_cast<float>(value_of(bits));
    ASSERT_EQ(static_cast<float>(Small{static_cast<decltype(Small::bits)>(bits)}), value) << bits;
    ASSERT_EQ(static_cast<float>(Small{static_cast<decltype(Small::bits)>(bits | sign)}), -value);
    ASSERT_EQ(Small::from(-value).bits, bits | sign);
    if (bits == largest) break;
    const auto middle = static_cast<float>((value_of(bits) + value_of(bits + 1)) / 2);
    ASSERT_EQ(Small::from(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(Small::from(middle).bits, bits + bits % 2);
    ASSERT_EQ(Small::from(std::nextafter(middle, INFINITY)).bits, bits + 1);
  }
  EXPECT_TRUE(std::isnan(static_cast<float>(Small::from(NAN))));
}

TEST(SmallFloats, ConvertAsTheirFormatsAreDefined) {
  check_format<Float16>(10, 15, 0x7bff);
  check_format<BFloat16>(7, 127, 0x7f7f);
  check_format<Float8E4M3>(3, 7, 0x7e);
  check_format<Float8E5M2>(2, 15, 0x7b);
}

TEST(SmallFloats, OverflowToInfinityOrSaturate) {
  EXPECT_EQ(static_cast<float>(Float16::from(65520)), INFINITY);
  EXPECT_EQ(static_cast<float>(BFloat16::from(-INFINITY)), -INFINITY);
  EXPECT_EQ(static_cast<float>(Float8E4M3::from(1e6)), 448);
  EXPECT_EQ(static_cast<float>(Float8E5M2::from(-INFINITY)), -57344);
  EXPECT_EQ(static_cast<float>(Float8E5M2{0x7c}), INFINITY);
}

template <class T>
T reduction_of(tutti_type_t type, tutti_op_t op, const std::vector<T>& values) {
  std::vector<const std::byte*> inputs;
  inputs.reserve(values.size());
  for (const T& each : values) inputs.push_back(reinterpret_cast<const std::byte*>(&each));
  T result{};
  host_reduce({type, op, 1}, inputs, reinterpret_cast<std::byte*>(&result), sizeof result);
  return result;
}

TEST(ReduceSpec, SmallFloatsAccumulateInFloatAndRoundOnce) {
  const BFloat16 one = BFloat16::from(1);
  EXPECT_EQ(static_cast<float>(reduction_of<BFloat16>(TUTTI_BFLOAT16, TUTTI_SUM,
                                                      {BFloat16::from(256), one, one, one})),
            260);
  EXPECT_EQ(static_cast<float>(
                reduction_of(TUTTI_FLOAT16, TUTTI_AVG, std::vector(4, Float16::from(60000)))),
            60000);
}

TEST(ReduceSpec, FloatsAddInRankOrder) {
  EXPECT_EQ(reduction_of<float>(TUTTI_FLOAT32, TUTTI_SUM, {1e8, 1, -1e8, 1}), 1);
}

TEST(ReduceSpec, MinAndMaxPassANanOn) {
  EXPECT_TRUE(std::isnan(reduction_of<float>(TUTTI_FLOAT32, TUTTI_MIN, {1, NAN, 0})));
  EXPECT_TRUE(std::isnan(reduction_of<double>(TUTTI_FLOAT64, TUTTI_MAX, {NAN, 1, 2})));
}

TEST(ReduceSpec, IntegersWrapButTheirAverageDoesNot) {
  EXPECT_EQ(reduction_of<int32_t>(TUTTI_INT32, TUTTI_SUM, {INT32_MAX, 1}), INT32_MIN);
  EXPECT_EQ(reduction_of<uint16_t>(TUTTI_UINT16, TUTTI_PROD, {65535, 65535}), 1);
  EXPECT_EQ(reduction_of<uint8_t>(TUTTI_UINT8, TUTTI_AVG, {200, 201}), 200);
  EXPECT_EQ(reduction_of<int8_t>(TUTTI_INT8, TUTTI_AVG, {-128, -127}), -127);
}

}  // namespace
}  // namespace tutti::test
