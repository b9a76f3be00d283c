// ucc_perftest's layout, with additions only at the end of the header and of each row.
#pragma once

#include <fmt/core.h>

#include <string>

#include "common/device.h"
#include "sweep/options.h"

namespace tutti::perftest::sweep {

inline constexpr const char* kAbsent = "N/A";

template <class Value>
std::string header_line(const char* label, const Value& value) {
  return fmt::format("{:<24}{}\n", label, value);
}

// Twelve columns wide, and apart from its neighbour even when it is wider.
template <class Value>
std::string cell(const Value& value) {
  return fmt::format(" {:>11}", value);
}
inline std::string cell(double value) { return fmt::format(" {:>11.2f}", value); }

template <class... Values>
std::string cells(const Values&... values) {
  return (cell(values) + ...);
}

const char* form_of(const Options& options);
std::string format_header(const Options& options, int32_t ranks, const Placement& placement);
// Count and Size.
std::string size_cells(const CallSpec& spec, int32_t ranks);
// A line below a row.
std::string note(const std::string& text);

}  // namespace tutti::perftest::sweep
