// One run against an earlier one.
#pragma once

#include <string>

#include "results/document.h"

namespace tutti::perftest::results {

struct Comparison {
  std::string text;
  int compared = 0;  // ratios
  int slower = 0;
  int other_input = 0;  // rows that lack a partner only because one input was fresh
};

// `tolerance` is the fraction by which whole runs may differ, which no one run can measure.
Comparison compare_runs(const Document& baseline, const Document& now, double tolerance);

}  // namespace tutti::perftest::results
