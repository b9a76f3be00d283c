// The data that ranks send, and what it must become.
#pragma once

#include <tutti/tutti.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace tutti::perftest {

// Where a run of elements begins: in one rank's input, or in the reduction of all inputs.
struct Source {
  static constexpr int32_t kReduced = -1;
  int32_t rank;
  int64_t position;
};

// Elements differ by rank, position and pass. Those of a reduction are whole numbers small enough
// that every partial result is exact, so any library and any order give the same bits.
struct Pattern {
  // A prime, so that no power-of-two chunk lands on its own likeness.
  static constexpr int64_t kPeriod = 4093;

  tutti_type_t type;
  std::optional<tutti_op_t> op;  // empty if the data only moves
  int32_t ranks;
  uint64_t pass;

  // The first `count` elements from `source`, or one period if that is less.
  std::vector<std::byte> tile(Source source, int64_t count) const;
};

// These three take a float type. Values to be encoded are within its range.
std::vector<std::byte> floats_to_bytes(const std::vector<double>& values, tutti_type_t type);
// The largest relative error of one rounding.
double rounding_error(tutti_type_t type);
// Infinities come out as NaN.
std::vector<double> bytes_to_floats(std::span<const std::byte> bytes, tutti_type_t type);

}  // namespace tutti::perftest
