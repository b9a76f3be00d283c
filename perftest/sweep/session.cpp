#include "sweep/session.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "sweep/report.h"

namespace tutti::perftest::sweep {

Session::Session(const Options& options, World& world, std::unique_ptr<Device> device,
                 results::Results& results)
    : options_(options),
      world_(world),
      results_(results),
      placement_(find_placement(world, *device)),
      resources_(options, world, std::move(device)) {
  results.begin(world, placement_);
  // The plain sweep's layout is ucc_perftest's, which has no place for clocks.
  const Gpu* const gpu = resources_.device->gpu();
  if (gpu && options.kind != Kind::sweep && !options.profile) watch_.emplace(world, *gpu);
}

std::vector<Round> Session::rounds(const CallSpec& row) const {
  const int64_t calls = repeats(row).iterations;
  // A round has to fill the window.
  const bool has_window = options_.mode == Mode::streaming && options_.kind != Kind::overlap;
  const int64_t most = std::clamp<int64_t>(calls / (has_window ? options_.window : 1), 1, kRounds);
  const int64_t count = options_.profile ? 1 : most;
  std::vector<Round> rounds(count);
  for (int64_t i = 0; i < count; ++i) {
    rounds[i].first = calls * i / count;
    rounds[i].count = calls * (i + 1) / count - rounds[i].first;
  }
  return rounds;
}

void Session::print_header(const std::string& rest) {
  world_.print(format_header(options_, world_.size(), placement_) + rest + "  ran as\n");
}

void Session::time(const std::function<void()>& calls) {
  Gpu* const gpu = resources_.device->gpu();
  if (watch_) {
    clocks_ = watch_->around(calls);
  } else if (options_.profile && gpu) {
    gpu->profile(calls);
  } else {
    calls();
  }
}

void Session::report(const ResultRow& result_row) {
  const auto& [choice, fault] = result_row.check_result;
  const CallSpec& spec = result_row.spec;
  const std::string clocks = clocks_.text == shown_clocks_ ? "" : note(clocks_.text);
  shown_clocks_ = clocks_.text;
  world_.print(fmt::format("{}{}  {}{}\n{}{}", size_cells(spec, world_.size()), result_row.cells,
                           choice, fault.empty() ? "" : "  WRONG", result_row.below, clocks));

  results::Row row{fields_of(spec, world_.size(), options_.memory), choice, fault.empty(),
                   result_row.figures};
  row.asked.push_back({"run", kKindNames.at(static_cast<size_t>(options_.kind))});
  row.asked.push_back({"mode", kModeNames.at(static_cast<size_t>(options_.mode))});
  row.asked.push_back({"form", form_of(options_)});
  if (options_.root_shift != 0) row.asked.push_back({"root_shift", options_.root_shift});
  if (options_.registered) row.asked.push_back({"registered", int64_t{1}});
  if (options_.profile) row.asked.push_back({"profile", int64_t{1}});
  row.asked.insert(row.asked.end(), result_row.fields.begin(), result_row.fields.end());
  row.figures.insert(row.figures.end(), clocks_.figures.begin(), clocks_.figures.end());
  // A few cold calls are nothing for a baseline to judge.
  for (results::Figure& figure : row.figures) {
    if (options_.profile) figure.better = results::Better::neither;
  }
  results_.add(std::move(row));

  if (fault.empty()) return;
  right_ = false;
  if (world_.rank() != 0) return;
  fmt::print(stderr, "tutti_perftest: wrong result from {} of count {} by {}, {}\n",
             spec.collective->name, spec.count * spec.collective->input.blocks(world_.size()),
             choice, fault);
}

}  // namespace tutti::perftest::sweep
