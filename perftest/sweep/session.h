// What every kind of run does around its timed calls, and the kinds themselves.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "load/figures.h"
#include "load/gpu_clocks.h"
#include "sweep/size_run.h"

namespace tutti::perftest::sweep {

// One row of the report and of the results.
struct ResultRow {
  CallSpec spec;
  CheckResult check_result;
  std::string cells;                   // those after the size
  std::string below;                   // whole lines
  std::vector<results::Field> fields;  // besides those that all kinds have
  std::vector<results::Figure> figures;
};

struct Round {
  int64_t count;
  int64_t first;
};

// Making one is collective.
class Session {
 public:
  Session(const Options& options, World& world, std::unique_ptr<Device> device,
          results::Results& results);

  const Options& options() const { return options_; }
  World& world() { return world_; }
  TeamResources& resources() { return resources_; }
  Repeats repeats(const CallSpec& row) const { return options_.repeats(row, world_.size()); }
  // The timed calls of a row, cut up.
  std::vector<Round> rounds(const CallSpec& row) const;

  // `rest` is what this kind adds to the header, up to its columns' names.
  void print_header(const std::string& rest);
  // Collective. Runs the timed calls inside the profiler's start and stop, or else between two
  // readings of the GPU's clocks, which the next report shows.
  void time(const std::function<void()>& calls);
  void report(const ResultRow& result_row);

  bool all_right() const { return right_; }

 private:
  const Options& options_;
  World& world_;
  results::Results& results_;
  Placement placement_;
  TeamResources resources_;
  std::optional<ClockWatch> watch_;
  ClockReport clocks_;
  std::string shown_clocks_;  // the same line is not printed twice in a row
  bool right_ = true;
};

// One for each Kind.
void measure_plain(Session& session);
void measure_paced(Session& session);
void measure_rate(Session& session);
void measure_overlap(Session& session);

// Comes before any team. Has the library leave room on the GPU for a kernel of each thread.
void make_room_for_threads(const Options& options);

}  // namespace tutti::perftest::sweep
