#include "common/pattern.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "common/collectives.h"
#include "common/device.h"
#include "support/arithmetic.h"

namespace tutti::perftest {
namespace {

static_assert(std::endian::native == std::endian::little, "an element is a word's low bytes");
static_assert(Pattern::kPeriod * sizeof(uint64_t) <= kMaxTileBytes);

struct Format {
  int exponent_bits;  // 0 for an integer
  int digits;         // whole numbers below 2^digits are exact
  bool is_signed;
};

Format format_of(tutti_type_t type) {
  const int bits = 8 * static_cast<int>(tutti_type_size(type));
  switch (type) {
    case TUTTI_FLOAT8_E5M2: return {5, 3, true};
    case TUTTI_FLOAT8_E4M3: return {4, 4, true};
    case TUTTI_BFLOAT16: return {8, 8, true};
    case TUTTI_FLOAT16: return {5, 11, true};
    case TUTTI_FLOAT32: return {8, 24, true};
    case TUTTI_FLOAT64: return {11, 53, true};
    case TUTTI_INT8:
    case TUTTI_INT16:
    case TUTTI_INT32:
    case TUTTI_INT64: return {0, bits - 2, true};
    default: return {0, bits - 2, false};
  }
}

// Rounds to the nearest, ties to even. `value` is within the format's range.
uint64_t float_bits(double value, Format format) {
  if (value == 0) return 0;
  const int fraction_bits = format.digits - 1;
  const int least_exponent = 2 - (1 << (format.exponent_bits - 1));
  const int exponent = std::max(std::ilogb(value), least_exponent);
  const auto significand =
      static_cast<uint64_t>(std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent)));
  // The significand's leading one carries into the exponent, which a subnormal number lacks.
  const uint64_t magnitude =
      (static_cast<uint64_t>(exponent - least_exponent) << fraction_bits) + significand;
  return magnitude | uint64_t{value < 0} << (format.exponent_bits + fraction_bits);
}

uint64_t quotient_bits(int64_t value, int32_t divisor, Format format) {
  if (format.exponent_bits == 0) return static_cast<uint64_t>(value / divisor);
  const double quotient = static_cast<double>(value) / divisor;
  return float_bits(format.digits > 24 ? quotient : static_cast<float>(quotient), format);
}

uint64_t noise(const Pattern& pattern, int32_t rank, int64_t position) {
  return mix(mix(0, (pattern.pass << 32) + rank + 2), position);
}

// Of the ops whose result would be the same everywhere if all ranks drew at random.
std::optional<int64_t> identity_of(tutti_op_t op) {
  switch (op) {
    case TUTTI_PROD:
    case TUTTI_LAND: return 1;
    case TUTTI_LOR:
    case TUTTI_BOR: return 0;
    case TUTTI_BAND: return -1;
    default: return std::nullopt;
  }
}

int64_t operand(const Pattern& pattern, Format format, int32_t rank, int64_t position) {
  const tutti_op_t op = *pattern.op;
  if (const std::optional<int64_t> identity = identity_of(op)) {
    const auto speaker =
        static_cast<int32_t>(noise(pattern, Source::kReduced, position) % pattern.ranks);
    if (rank != speaker) return *identity;
  }
  const uint64_t word = noise(pattern, rank, position);
  if (op == TUTTI_LAND || op == TUTTI_LOR || op == TUTTI_LXOR) return word % 2;
  const uint64_t limit = std::max<uint64_t>(1, (uint64_t{1} << format.digits) / pattern.ranks);
  const auto magnitude = static_cast<int64_t>(word / 2 % (limit + 1));
  return format.is_signed && word % 2 == 1 ? -magnitude : magnitude;
}

uint64_t element(const Pattern& pattern, Format format, int32_t rank, int64_t position) {
  if (!pattern.op) return noise(pattern, rank, position);
  if (rank != Source::kReduced) {
    return quotient_bits(operand(pattern, format, rank, position), 1, format);
  }
  int64_t result = operand(pattern, format, 0, position);
  for (int32_t next = 1; next < pattern.ranks; ++next) {
    result = reduce_whole(*pattern.op, result, operand(pattern, format, next, position));
  }
  return quotient_bits(result, pattern.op == TUTTI_AVG ? pattern.ranks : 1, format);
}

}  // namespace

std::vector<std::byte> Pattern::tile(Source source, int64_t count) const {
  const Format format = format_of(type);
  const size_t size = tutti_type_size(type);
  const int64_t elements = std::min(count, kPeriod);
  std::vector<std::byte> bytes(elements * size);
  for (int64_t i = 0; i < elements; ++i) {
    const uint64_t bits = element(*this, format, source.rank, (source.position + i) % kPeriod);
    std::memcpy(&bytes[i * size], &bits, size);
  }
  return bytes;
}

std::vector<std::byte> floats_to_bytes(const std::vector<double>& values, tutti_type_t type) {
  const size_t size = tutti_type_size(type);
  std::vector<std::byte> bytes(values.size() * size);
  for (size_t i = 0; i < values.size(); ++i) {
    const uint64_t bits = float_bits(values[i], format_of(type));
    std::memcpy(&bytes[i * size], &bits, size);
  }
  return bytes;
}

double rounding_error(tutti_type_t type) { return std::ldexp(1, -format_of(type).digits); }

std::vector<double> bytes_to_floats(std::span<const std::byte> bytes, tutti_type_t type) {
  const Format format = format_of(type);
  const size_t size = tutti_type_size(type);
  const int fraction_bits = format.digits - 1;
  const uint64_t sign = uint64_t{1} << (8 * size - 1);
  // E4M3 has no infinity, and one NaN.
  const uint64_t first_nan = sign - (type == TUTTI_FLOAT8_E4M3 ? 1 : uint64_t{1} << fraction_bits);
  const int least_exponent = 2 - (1 << (format.exponent_bits - 1));
  const double subnormal_unit = std::ldexp(1, least_exponent - fraction_bits);
  const uint64_t rebias = static_cast<uint64_t>(1022 + least_exponent) << 52;
  std::vector<double> values(bytes.size() / size);
  for (size_t i = 0; i < values.size(); ++i) {
    uint64_t bits = 0;
    for (size_t at = 0; at < size; ++at) {
      bits |= std::to_integer<uint64_t>(bytes[i * size + at]) << 8 * at;
    }
    const uint64_t magnitude = bits & (sign - 1);
    const double value = magnitude >> fraction_bits == 0
                             ? static_cast<double>(magnitude) * subnormal_unit
                             : std::bit_cast<double>((magnitude << (52 - fraction_bits)) + rebias);
    values[i] = magnitude >= first_nan ? NAN : std::copysign(value, bits == magnitude ? 1 : -1);
  }
  return values;
}

}  // namespace tutti::perftest
