#include "results/results.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <ctime>
#include <optional>

#include "common/errors.h"
#include "common/program.h"
#include "results/baseline.h"
#include "results/document.h"
#include "whole_file.h"

namespace tutti::perftest::results {
namespace {

constexpr double kUsualTolerance = 0.1;

// Most of Open MPI's other variables are its launcher's, and one of those is the job's key.
constexpr std::array kSettingPrefixes{"TUTTI_",    "UCC_",          "UCX_",         "NCCL_",
                                      "OMPI_UCC_", "OMPI_MCA_COLL", "OMPI_MCA_PML", "OMPI_MCA_BTL"};
constexpr std::array kSecretWords{"KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CRED"};

void add_settings(std::map<std::string, std::string>& settings) {
  for (const auto& [variable, value] : environment()) {
    const std::string name = upper(variable);
    const auto begins = [&](const char* word) { return name.starts_with(word); };
    const auto holds = [&](const char* word) { return name.find(word) != std::string::npos; };
    if (std::ranges::any_of(kSettingPrefixes, begins) &&
        std::ranges::none_of(kSecretWords, holds)) {
      settings[name] = value;
    }
  }
}

std::string this_moment() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &parts));
  return text.data();
}

void require_apart(const std::string& one, const std::string& other) {
  namespace fs = std::filesystem;
  if (one.empty() || other.empty()) return;
  if (fs::weakly_canonical(fs::absolute(one)) != fs::weakly_canonical(fs::absolute(other))) return;
  throw UsageError(fmt::format("\"{}\" is named for two kinds of file", one));
}

}  // namespace

struct Results::State {
  std::string csv_file;
  std::string json_file;
  std::string baseline_file;
  std::optional<double> tolerance;
  int64_t ranks = 0;
  Document baseline;
  Document now;
  int status = EXIT_SUCCESS;
};

Results::Results(int argc, const char* const* argv) : state_(std::make_unique<State>()) {
  state_->now = {
      .tutti_version = tutti_version(), .date = this_moment(), .command = {argv, argv + argc}};
  // Now and at the end, since a program may hide its peers' variables or add to them.
  add_settings(state_->now.settings);
}

Results::~Results() = default;

std::vector<Flag> Results::flags() {
  const auto file_flag = [](const char* name, const char* help, std::string& path) {
    return Flag{name, "FILE", help, [&path](const std::string& text) {
                  if (text.empty()) throw UsageError("needs a file");
                  path = text;
                }};
  };
  return {
      file_flag("--csv", "Write the results as CSV", state_->csv_file),
      file_flag("--json", "Write the results as JSON, with the topology and settings",
                state_->json_file),
      file_flag("--baseline", "Compare with an earlier --json file, and exit with 3 if slower",
                state_->baseline_file),
      {"--tolerance", "PERCENT", "Slowdown that --baseline allows on top of the noise (10)",
       [this](const std::string& text) { state_->tolerance = parse_percent(text); }},
  };
}

void Results::begin(World& world, const Placement& placement, const std::string& own_file) {
  State& state = *state_;
  state.ranks = world.size();
  state.now.placement = placement.text;
  world.require([&] {
    if (world.rank() != 0) return;
    if (state.tolerance && state.baseline_file.empty())
      throw UsageError("--tolerance needs --baseline");
    if (!state.baseline_file.empty()) state.baseline = load_document(state.baseline_file);
    for (const std::string& file : {state.json_file, state.csv_file, own_file}) {
      if (!file.empty()) check_writable(file);
    }
    for (const std::string& json : {state.json_file, state.baseline_file}) {
      require_apart(state.csv_file, json);
      require_apart(own_file, json);
    }
    require_apart(own_file, state.csv_file);
    if (!(state.json_file + state.baseline_file).empty())
      state.now.topology = library_report(tutti_query_of(TUTTI_TOPIC_TOPOLOGY_FILE));
  });
}

void Results::add(Row row) {
  if (std::ranges::count(row.asked, "ranks", &Field::name) == 0) {
    row.asked.push_back({"ranks", state_->ranks});
  }
  std::erase_if(row.figures,
                [](const Figure& each) { return !std::isfinite(each.value + each.noise); });
  state_->now.rows.push_back(std::move(row));
}

void Results::finish(World& world) {
  State& state = *state_;
  add_settings(state.now.settings);
  if (world.rank() == 0) {
    if (!state.json_file.empty()) write_whole(state.json_file, to_json(state.now));
    if (!state.csv_file.empty()) write_whole(state.csv_file, to_csv(state.now.rows));
  }
  if (world.rank() == 0 && !state.baseline_file.empty()) {
    const Comparison comparison =
        compare_runs(state.baseline, state.now, state.tolerance.value_or(kUsualTolerance));
    world.print(fmt::format("\nAgainst {}, of {}\n{}", state.baseline_file, state.baseline.date,
                            comparison.text));
    if (comparison.other_input > 0) {
      world.print(fmt::format(
          "{} rows were not compared, as only one of the runs wrote the input before each call. "
          "Add or drop --same-input, or save a new baseline.\n",
          comparison.other_input));
      state.status = kExitRefused;
    }
    if (comparison.slower > 0) state.status = kExitSlower;
    if (comparison.compared == 0) {
      world.print("No figure has a partner in the baseline, so nothing was checked.\n");
      state.status = kExitRefused;
    }
  }
  state.status = world.allgather(state.status).front();
}

int Results::exit_status(int status) const {
  return status == EXIT_SUCCESS ? state_->status : status;
}

}  // namespace tutti::perftest::results
