// Command lines as tables. CLI11 is slow to compile, so one file includes it.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "support/text.h"

namespace tutti::perftest {

using Words = std::vector<std::string>;

struct Flag {
  std::string names;  // as "-c,--collective"
  std::string value;  // what the help calls its value; empty if it takes none
  std::string help;   // empty hides the flag
  // A UsageError that it throws is reported after the flag and its value.
  std::function<void(const std::string& value)> take;
};

Flag switch_for(const char* names, const char* help, bool& value);
// `take` gets the index in `choices`, which follow the help.
Flag one_of(const char* names, const char* help, const Words& choices,
            const std::function<void(size_t)>& take);
// The same for a list of them.
Flag some_of(const char* names, const char* help, const Words& choices,
             const std::function<void(const std::set<size_t>&)>& take);

struct Usage {
  std::string program;
  std::string purpose;
  std::string version_note;  // follows the version
  std::vector<Flag> flags;
};

// Returns false after --help or --version. Of a flag that is repeated, the last counts.
bool parse_flags(const Usage& usage, int argc, const char* const* argv);

// A whole number with an optional binary unit, as "4K", "64MiB" or "1g".
int64_t parse_integer(const std::string& typed, int64_t least = 0, int64_t most = INT64_MAX);
// A time with its unit, as "17ms", "0.017s" or "17 MS". Only 0 needs no unit.
double parse_seconds(const std::string& typed);
// The same, or a bare number of seconds.
double parse_bare_seconds(const std::string& typed);
// A fraction, from "10" or "10%".
double parse_percent(const std::string& typed);
// A number a second, as "500", "2.5k" or "60 Hz".
double parse_rate(const std::string& typed);
Words split_at_commas(const std::string& text);

// The `name` of each row of a table.
template <class Table>
Words names_in(const Table& table) {
  Words names;
  names.reserve(std::size(table));
  for (const auto& row : table) names.emplace_back(row.name);
  return names;
}

// The names of an enum's values.
template <class Value>
Words names_up_to(Value last, const char* (*name_of)(Value)) {
  Words names;
  for (int32_t i = 0; i <= last; ++i) names.emplace_back(name_of(static_cast<Value>(i)));
  return names;
}

}  // namespace tutti::perftest
