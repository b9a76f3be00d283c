#include "tune/tune.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "common/errors.h"
#include "common/program.h"
#include "tune/plan.h"
#include "tune/progress.h"
#include "tune/report.h"
#include "tune/sample.h"
#include "whole_file.h"

namespace tutti::perftest::tune {
namespace {

constexpr int64_t kSmallestBytes = 16;
constexpr int64_t kLargestHostBytes = int64_t{16} << 20;
constexpr int64_t kLargestGpuBytes = int64_t{64} << 20;

Series series_for(const Options& options, const Collective& collective, MemoryKind memory,
                  int32_t ranks) {
  Series series{&collective, memory, ranks, static_cast<int64_t>(tutti_type_size(options.type))};
  if (!collective.has_data()) return series;
  const int64_t unit = series.buffer_bytes(1);
  const int64_t usual = memory.memory == TUTTI_MEMORY_HOST ? kLargestHostBytes : kLargestGpuBytes;
  const int64_t largest = options.largest.value_or(usual);
  const int64_t smallest = options.smallest.value_or(std::min(kSmallestBytes, largest));
  series.first_count = (smallest + unit - 1) / unit;
  series.last_count = std::max(series.first_count, largest / unit);
  return series;
}

class Tuner {
 public:
  Tuner(const Options& options, World& world, const Stopwatch& since_start)
      : options_(options),
        world_(world),
        budget_(world, since_start, options.budget),
        maps_(world) {
    // A term also outscores the transports that it was never timed against.
    for (const char* name : {"TUTTI_TLS", "UCC_CL_BASIC_TLS", "UCC_TLS"}) {
      const char* const list = std::getenv(name);
      if (!list || *list == '\0') continue;
      notes_.push_back(fmt::format("Tuned under {}={}, so load it under the same", name, list));
      break;
    }
    for (const MemoryKind memory : options.memories) open(memory);
    if (!options.memories.empty()) return;
    for (const MemoryKind memory : kTunableMemory) {
      try {
        open(memory);
      } catch (const UsageError& error) {
        absences_ += fmt::format("Not tuned: {}: {}\n", memory.name, error.what());
      }
    }
    if (series_.empty()) throw UsageError(absences_.substr(0, absences_.size() - 1));
  }

  const Placement& placement() const { return placement_; }

  std::string header() const {
    std::string text =
        fmt::format("Tuning {} ranks with {}, for up to {:g} s\nGPU: {}\n", world_.size(),
                    tutti_type_name(options_.type), options_.budget, placement_.text);
    return fmt::format("{}{}Present settings: {}\n", text, absences_,
                       maps_.variables().empty() ? "the defaults" : join(maps_.variables(), ", "));
  }

  void search() {
    Progress progress(world_.rank() == 0);
    while (const std::optional<Measurement> measurement = next_measurement()) {
      Series& series = series_[measurement->series];
      progress.show(budget_,
                    fmt::format("{}: {}", kPhaseNames.at(static_cast<size_t>(measurement->phase)),
                                series.name()));
      try {
        sample({world_, budget_, maps_, teams_.at(series.memory.memory), options_.type}, series,
               measurement->count);
      } catch (const UsageError& error) {
        notes_.push_back(fmt::format("Given up: {}: {}", series.name(), error.what()));
        series.given_up = true;
      }
    }
  }

  // Returns whether every result was right.
  bool conclude(results::Results& results) {
    for (const auto& [memory, teams] : teams_) {
      if (teams.left_out().empty()) continue;
      notes_.push_back(fmt::format("Left out for lack of time to set them up: {} on {}",
                                   join(teams.left_out(), ", "), tutti_memory_name(memory)));
    }
    std::ranges::copy(describe_omissions(series_), std::back_inserter(notes_));
    const Reach reach{.down = !options_.smallest, .up = !options_.largest};
    world_.print(format_tables(series_, reach));
    for (const std::string& note : notes_) world_.print(note + "\n");
    if (world_.rank() == 0) write_file(reach);
    bool right = std::ranges::none_of(series_, &Series::given_up);
    for (const Series& series : series_) {
      const Form form = teams_.at(series.memory.memory).form();
      for (const results::Row& row :
           rows_of(series, {{"run", "tune"},
                            {"type", tutti_type_name(options_.type)},
                            {"form", kFormNames.at(static_cast<size_t>(form))}})) {
        right = right && row.right;
        results.add(row);
      }
    }
    return right;
  }

 private:
  void open(MemoryKind memory) {
    std::unique_ptr<Device> device;
    world_.require([&] { device = open_device(memory.memory); });
    CandidateTeams& teams =
        teams_.try_emplace(memory.memory, world_, budget_, maps_, std::move(device), options_.form)
            .first->second;
    placement_ = find_placement(world_, teams.device());
    for (const Collective* each : options_.collectives) {
      series_.push_back(series_for(options_, *each, memory, world_.size()));
    }
  }

  // Rank 0's, since another host's mathematics library may round otherwise.
  std::optional<Measurement> next_measurement() {
    budget_.sync();
    std::optional<Measurement> next;
    if (world_.rank() == 0) {
      const std::vector<Measurement> measurements = plan(series_);
      const auto fits = [&](const Measurement& measurement) {
        return measurement.seconds < budget_.left();
      };
      if (const auto first = std::ranges::find_if(measurements, fits); first != measurements.end())
        next = *first;
    }
    return world_.allgather(next).front();
  }

  void write_file(Reach reach) const {
    const auto untimed = [](const Series& series) { return series.points.empty(); };
    if (std::ranges::all_of(series_, untimed) && std::filesystem::exists(options_.file)) {
      world_.print(fmt::format("Nothing was timed, so {} stays as it was\n", options_.file));
      return;
    }
    tutti_query_t query = tutti_query_of(TUTTI_TOPIC_TUNE_FILE);
    query.team = maps_.defaults();
    const std::string header = library_report(query);
    Words notes = {fmt::format("Timed with {}, in {:.0f} s of a budget of {:g} s",
                               tutti_type_name(options_.type), budget_.spent(), options_.budget)};
    if (teams_.contains(TUTTI_MEMORY_CUDA)) {
      notes[0] += fmt::format("; on the GPU in the form \"{}\"",
                              kFormNames.at(static_cast<size_t>(options_.form)));
    }
    notes.insert(notes.end(), notes_.begin(), notes_.end());
    write_whole(options_.file, fmt::format("{}\n{}", header, format_terms(series_, reach, notes)));
    world_.print(fmt::format("Wrote {} after {:.1f} s, of which set-up took {:.1f} s\n",
                             options_.file, budget_.spent(), budget_.set_up()));
  }

  const Options& options_;
  World& world_;
  Budget budget_;
  Maps maps_;
  std::map<tutti_memory_t, CandidateTeams> teams_;
  Placement placement_;
  std::vector<Series> series_;
  std::string absences_;
  Words notes_;
};

}  // namespace

bool wanted(int argc, const char* const* argv) {
  return std::any_of(argv, argv + argc, [](std::string_view word) {
    return word == "--tune" || word.starts_with("--tune=");
  });
}

int main(int argc, const char* const* argv) {
  const Stopwatch since_start;
  results::Results results(argc, argv);
  std::optional<Options> options;
  const auto configure = [&] {
    options = parse_options(argc, argv, results.flags());
    return options.has_value();
  };
  const auto measure = [&](World& world) {
    Tuner tuner(*options, world, since_start);
    results.begin(world, tuner.placement(), options->file);
    world.print(tuner.header());
    tuner.search();
    const bool right = tuner.conclude(results);
    results.finish(world);
    return right;
  };
  return results.exit_status(
      run({.name = "tutti_perftest", .configure = configure, .measure = measure}));
}

}  // namespace tutti::perftest::tune
