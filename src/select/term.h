// The syntax of the tune language: from text to terms.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/settings.h"
#include "support/vocabulary.h"

namespace tutti {

inline constexpr uint64_t kUnbounded = std::numeric_limits<uint64_t>::max();
inline constexpr uint32_t kInfiniteScore = std::numeric_limits<uint32_t>::max();
inline constexpr size_t kLongestSetting = 8192;  // bytes

// Both ends are included.
struct Interval {
  uint64_t first = 0;
  uint64_t last = kUnbounded;

  bool operator==(const Interval&) const = default;
};

// They ascend, and neither overlap nor touch.
using Intervals = std::vector<Interval>;

// The interval that holds `value`, or null.
const Interval* interval_at(const Intervals& intervals, uint64_t value);

struct Term {
  EnumSet collectives = kAllRouted;
  EnumSet memories = kHostMemory | kDeviceMemory;
  Intervals sizes = {{0, kUnbounded}};
  Intervals teams = {{1, kUnbounded}};
  std::optional<uint32_t> score;
  std::string algorithm;  // without its "@"; "" where the term has none
  std::string typed;      // as the user wrote it
  int line = 0;           // in a file
};

// A term and where it was typed. The views point into the variable's text.
struct TypedTerm {
  Term term;
  std::string_view text;
  std::string_view algorithm;
};

// `text` is a part of `variable.text`. Throws TUTTI_ERROR_SETTING.
std::vector<TypedTerm> parse_terms(const Variable& variable, std::string_view text);

// The one spelling of all that mean the same term.
std::string format_term(const Term& term);
std::string format_score(uint32_t score);

// As `"word" at column 7`, for a part of `variable.text`.
std::string locate(const Variable& variable, std::string_view word);

// Throws TUTTI_ERROR_SETTING where the text is longer than kLongestSetting.
void check_length(const Variable& variable);

}  // namespace tutti
