// Parsing and formatting of text that people type or read. Pure functions.
#pragma once

#include <fmt/core.h>

#include <charconv>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tutti {

// Without surrounding white space or a leading byte order mark.
std::string_view trim(std::string_view text);
std::string lower(std::string_view text);
std::string upper(std::string_view text);
// With a space for each control character: a NUL would cut a report short at the C interface.
std::string printable(std::string_view text);

// The trimmed pieces between any of `separators`, less the empty ones. They point into `text`.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
// Whether `word` is among `words`, which are separated by spaces.
bool is_one_of(std::string_view word, std::string_view words);

// What `convert` makes of each item, formatted, with `separator` between them.
template <class Range, class Convert = std::identity>
std::string join(const Range& items, std::string_view separator, Convert convert = {}) {
  std::string text;
  for (std::string_view before; const auto& item : items)
    text += fmt::format("{}{}", std::exchange(before, separator), std::invoke(convert, item));
  return text;
}

// The one of `known` that `word` is a typo for, or "" where none is near.
std::string_view nearest(std::string_view word, std::span<const std::string_view> known);
// The same as `; did you mean "x"?`.
std::string did_you_mean(std::string_view word, std::span<const std::string_view> known);

// The whole of `text` as a number.
template <class Number>
std::optional<Number> parse_number(std::string_view text, auto... base) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// A number and one of `units`, in any letter case, as "500ms" or "2 min". Each unit has its factor.
using Units = std::vector<std::pair<std::string_view, double>>;
std::optional<double> parse_quantity(std::string_view text, const Units& units);

// The bytes in "k", "KB" or "KiB", and so on up to "T". 1 for "" and "B", and 0 for any other text.
uint64_t bytes_in_unit(std::string_view unit);

// From the kernel's list format, as "0-15,32": the first and last CPU of each range.
using CpuList = std::vector<std::pair<int, int>>;
std::optional<CpuList> parse_cpu_list(std::string_view text);
// As "0-15", or "32".
std::string format_range(std::pair<int, int> range);

}  // namespace tutti
