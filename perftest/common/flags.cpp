#include "common/flags.h"

#include <tutti/tutti.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>
#include <cmath>

#include "common/errors.h"
#include "launcher_rank.h"

namespace tutti::perftest {
namespace {

void take(const Flag& flag, const std::string& value) {
  try {
    flag.take(value);
  } catch (const UsageError& error) {
    throw UsageError(
        fmt::format("{} {}: {}", split_at_commas(flag.names).front(), value, error.what()));
  }
}

void add(CLI::App& app, const Flag& flag) {
  if (flag.value.empty()) {
    app.add_flag_callback(flag.names, [&flag] { take(flag, ""); }, flag.help);
    return;
  }
  CLI::Option* option = app.add_option_function<std::string>(
      flag.names, [&flag](const std::string& value) { take(flag, value); }, flag.help);
  option->type_name(flag.value)->take_last();
  if (flag.help.empty()) option->group("");
}

const Units kTimeUnits{{"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"μs", 1e-6},
                       {"ms", 1e-3}, {"s", 1},     {"sec", 1},   {"min", 60}};
const Units kRateUnits{{"", 1}, {"/s", 1}, {"hz", 1}, {"k", 1e3}, {"k/s", 1e3}, {"khz", 1e3}};

double require_quantity(const std::string& typed, const Units& units, const char* expected) {
  if (parse_number<double>(trim(typed)) == 0) return 0;
  const std::optional<double> value = parse_quantity(typed, units);
  if (!value || !std::isfinite(*value)) throw UsageError(expected);
  if (*value < 0) throw UsageError("must not be negative");
  return *value;
}

// Last first, as CLI11 takes them. A shell splits `17 ms` in two, and this joins it again.
Words arguments_of(int argc, const char* const* argv) {
  Words words;
  for (int i = 1; i < argc; ++i) {
    const std::string unit = fmt::format("1 {}", trim(argv[i]));
    const bool is_unit =
        unit != "1 " && (parse_quantity(unit, kTimeUnits) || parse_quantity(unit, kRateUnits));
    if (is_unit && !words.empty() && !words.back().empty() &&
        std::isdigit(static_cast<unsigned char>(words.back().back())) != 0) {
      words.back() += fmt::format(" {}", argv[i]);
    } else {
      words.emplace_back(argv[i]);
    }
  }
  return {words.rbegin(), words.rend()};
}

size_t parse_choice(const std::string& word, const Words& choices) {
  const auto found = std::ranges::find(choices, lower(trim(word)));
  if (found == choices.end()) {
    throw UsageError(
        fmt::format("\"{}\" is not supported; choose from {}", word, join(choices, ", ")));
  }
  return found - choices.begin();
}

}  // namespace

Flag switch_for(const char* names, const char* help, bool& value) {
  return {names, "", help, [&value](const std::string&) { value = true; }};
}

Flag one_of(const char* names, const char* help, const Words& choices,
            const std::function<void(size_t)>& take) {
  return {names, "NAME", fmt::format("{}: {}", help, join(choices, ", ")),
          [=](const std::string& word) { take(parse_choice(word, choices)); }};
}

Flag some_of(const char* names, const char* help, const Words& choices,
             const std::function<void(const std::set<size_t>&)>& take) {
  return {names, "LIST", fmt::format("{}: {}", help, join(choices, ", ")),
          [=](const std::string& list) {
            std::set<size_t> chosen;
            for (const auto& word : split_at_commas(list))
              chosen.insert(parse_choice(word, choices));
            take(chosen);
          }};
}

bool parse_flags(const Usage& usage, int argc, const char* const* argv) {
  CLI::App app(usage.purpose, usage.program);
  app.set_version_flag("--version",
                       fmt::format("{} {}{}", usage.program, tutti_version(), usage.version_note));
  for (const Flag& flag : usage.flags) add(app, flag);
  app.allow_extras();  // CLI11 would name them last first
  try {
    app.parse(arguments_of(argc, argv));
  } catch (const CLI::Success& request) {
    if (launcher_rank() == 0) app.exit(request);
    return false;
  } catch (const CLI::ParseError& error) {
    throw UsageError(fmt::format("{}; see --help", error.what()));
  }
  if (app.remaining().empty()) return true;
  throw UsageError(fmt::format("\"{}\" was not expected; see --help", app.remaining().front()));
}

int64_t parse_integer(const std::string& typed, int64_t least, int64_t most) {
  const std::string_view text = trim(typed);
  int64_t number = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const auto unit = static_cast<int64_t>(bytes_in_unit(trim(text.substr(rest - text.data()))));
  if (error == std::errc::invalid_argument || unit == 0)
    throw UsageError("expected a whole number, with K, M or G if you like");
  if (error != std::errc{} || number > INT64_MAX / unit)
    throw UsageError("the number overflows 64 bits");
  if (number < 0 || number * unit < least)
    throw UsageError(fmt::format("must be at least {}", least));
  if (number * unit > most) throw UsageError(fmt::format("must be at most {}", most));
  return number * unit;
}

double parse_seconds(const std::string& typed) {
  return require_quantity(typed, kTimeUnits,
                          "expected a time with its unit, as 17ms, 250us or 0.5s");
}

double parse_bare_seconds(const std::string& typed) {
  Units units = kTimeUnits;
  units.emplace_back("", 1);
  return require_quantity(typed, units, "expected a time, as 30, 30s or 5min");
}

double parse_percent(const std::string& typed) {
  return require_quantity(typed, {{"", 0.01}, {"%", 0.01}}, "expected a percentage, as 10");
}

double parse_rate(const std::string& typed) {
  return require_quantity(typed, kRateUnits, "expected a number a second, as 500 or 2.5k");
}

Words split_at_commas(const std::string& text) {
  Words words(1);
  for (const char letter : text) {
    if (letter == ',') {
      words.emplace_back();
    } else {
      words.back() += letter;
    }
  }
  return words;
}

}  // namespace tutti::perftest
