#include "compare/table.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace tutti::perftest::compare {
namespace {

std::string cell(const std::string& text) { return fmt::format(" {:>9}", text); }

std::string number(std::optional<double> value) {
  return cell(value ? fmt::format("{:.2f}", *value) : "-");
}

std::string label(const char* who, const char* collective, const std::string& bytes) {
  return fmt::format("{:<16}{:<20}", who, collective) + cell(bytes);
}

double least(const std::vector<double>& values) { return std::ranges::min(values); }

double geometric_mean(const std::vector<double>& values) {
  double logarithms = 0;
  for (const double value : values) logarithms += std::log(value);
  return std::exp(logarithms / static_cast<double>(values.size()));
}

}  // namespace

Table::Table(int32_t ranks, std::vector<Mode> modes)
    : ranks_(ranks),
      times_{{"blocking", Mode::blocking},
             {"stream", Mode::stream},
             {"graph", Mode::graph},
             {"matmul", Mode::matmul},
             {"before", Mode::before},
             {"beside", Mode::beside},
             {"slowdown", Mode::beside, "slowdown"},
             {"p50", Mode::paced},
             {"p99", Mode::paced, "time_p99"},
             {"max", Mode::paced, "time_max"}},
      ratios_{{"blocking", Mode::blocking},
              {"triggered", Mode::blocking, "time", true},
              {"stream", Mode::stream},
              {"graph", Mode::graph},
              {"before", Mode::before},
              {"beside", Mode::beside},
              {"p50", Mode::paced},
              {"p99", Mode::paced, "time_p99"},
              {"trig-p50", Mode::paced, "time", true},
              {"trig-p99", Mode::paced, "time_p99", true}} {
  if (std::ranges::max(modes) <= kPlainModes.back()) {
    modes.assign(kPlainModes.begin(), kPlainModes.end());
  }
  for (std::vector<Column>* columns : {&times_, &ratios_}) {
    std::erase_if(*columns,
                  [&](const Column& each) { return std::ranges::count(modes, each.mode) == 0; });
  }
}

std::string Table::heading() const {
  std::string text = fmt::format("#{:44}{:>{}}", "", "microseconds a call", 10 * times_.size());
  if (!ratios_.empty()) {
    text += fmt::format("  {:>{}}", "the peer's time over Tutti's", 10 * ratios_.size() - 2);
  }
  text += fmt::format("\n{}", label("# who", "collective", "bytes"));
  for (const Column& column : times_) text += cell(column.name);
  for (const Column& column : ratios_) text += cell(column.name);
  return text + "  check\n";
}

std::string Table::row(const BackendEntry& entry, const CallSpec& spec, const Result& result,
                       const std::string& choice) {
  const bool right = result.fault.empty();
  if (entry.role == Role::ours && right)
    ours_[{entry.triggered, spec.collective, spec.count}] = result;

  const std::string bytes = std::to_string(bytes_of(spec, ranks_));
  std::string text = entry.role == Role::floor ? label(entry.name, "-", "-")
                                               : label(entry.name, spec.collective->name, bytes);
  for (const Column& column : times_) text += number(result.in(column.mode, column.figure));
  for (Column& column : ratios_) {
    const auto ours = ours_.find({column.triggered, spec.collective, spec.count});
    const std::optional<double> theirs = result.in(column.mode, column.figure);
    std::optional<double> ratio;
    if (entry.role == Role::peer && right && theirs && ours != ours_.end()) {
      ratio = *theirs / ours->second.in(column.mode, column.figure).value();
      column.ratios.push_back(*ratio);
    }
    text += number(ratio);
  }
  const char* const verdict = right ? "ok" : "WRONG";
  text += fmt::format("  {}{}{}\n", entry.computes() ? verdict : "-", choice.empty() ? "" : " ",
                      choice);
  for (const std::string& note : result.notes) text += fmt::format("#   {}\n", note);
  return text;
}

std::string Table::summary(const BackendEntry& entry, const Collective& collective) {
  if (std::ranges::all_of(ratios_, [](const Column& each) { return each.ratios.empty(); }))
    return "";
  const auto line = [&](const char* name, double (*summarise)(const std::vector<double>&)) {
    std::string text = label(entry.name, collective.name, name);
    for (size_t i = 0; i < times_.size(); ++i) text += cell("-");
    for (const Column& column : ratios_) {
      text += column.ratios.empty() ? cell("-") : number(summarise(column.ratios));
    }
    return text + "\n";
  };
  std::string text = line("least", least) + line("geomean", geometric_mean);
  for (Column& column : ratios_) column.ratios.clear();
  return text;
}

}  // namespace tutti::perftest::compare
