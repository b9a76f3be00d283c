// Which size to time next: coarse ones first, so that a run can stop at any moment.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tune/series.h"

namespace tutti::perftest::tune {

enum class Phase { coarse, medium, confirm, fine, crossover, close_call };
inline constexpr std::array kPhaseNames{"sizes 16 times apart", "sizes 4 times apart",
                                        "second looks",         "sizes 2 times apart",
                                        "crossovers",           "close calls"};

struct Measurement {
  size_t series;
  int64_t count;
  Phase phase;
  double seconds;  // an estimate
};

// All that is worth doing next, the most urgent first: by phase, and then from the smallest size.
std::vector<Measurement> plan(const std::vector<Series>& all);

}  // namespace tutti::perftest::tune
