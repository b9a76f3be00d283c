// What a benchmark measured, as files and against an earlier run. See docs/guide/measuring.md.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "common/device.h"
#include "common/flags.h"
#include "common/team.h"
#include "results/statistics.h"

namespace tutti::perftest::results {

inline constexpr int kExitSlower = 3;

// Names are in lower case. A plot's x axis is the field "bytes", and it has a line for each set of
// values of the other fields, so leave out what follows from the size, as a count does.
struct Field {
  std::string name;
  std::variant<std::string, int64_t, double> value;

  bool operator==(const Field&) const = default;
};

// Present in a row whose input was written before each call.
inline constexpr const char* kInputField = "input";

enum class Better { lower, higher, neither };

// A plot shows "time" (in "us") and "bus_bandwidth" (in "GB/s"). A figure that follows from
// another, or that is as fickle as a maximum, is Better::neither, which no baseline judges.
struct Figure {
  std::string name;
  double value = 0;
  std::string unit;
  Better better = Better::neither;
  double noise = 0;  // in `unit`, as noise_of gives it; 0 if it was not measured

  bool operator==(const Figure&) const = default;
};

struct Row {
  std::vector<Field> asked;  // rows of two runs are counterparts if these are equal
  std::string ran_as;
  bool right = true;
  std::vector<Figure> figures;

  bool operator==(const Row&) const = default;
};

// One run's rows. Only rank 0 touches files, and only its rows count.
class Results {
 public:
  Results(int argc, const char* const* argv);
  ~Results();

  // --csv, --json, --baseline and --tolerance. They point into this object.
  std::vector<Flag> flags();
  // Collective, before any measuring. Throws a UsageError for a file that will not do, among
  // them `own_file`, if the program writes one of its own.
  void begin(World& world, const Placement& placement, const std::string& own_file = "");
  // Adds the field "ranks" if the row has none, and drops figures that are not finite.
  void add(Row row);
  // Collective. Writes the files and prints the comparison.
  void finish(World& world);
  // The exit status, given the one that the program would have without a baseline.
  int exit_status(int status) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tutti::perftest::results
