// Times and checks one backend at one size, in each mode.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compare/input_writer.h"
#include "compare/options.h"
#include "load/figures.h"
#include "load/gpu_clocks.h"

namespace tutti::perftest::compare {

struct Result {
  std::map<Mode, std::vector<results::Figure>> figures;  // "time" is first
  std::vector<std::string> notes;
  std::string fault;  // empty if all was right

  std::optional<double> in(Mode mode, const std::string& name) const {
    if (!figures.contains(mode)) return std::nullopt;
    for (const results::Figure& figure : figures.at(mode)) {
      if (figure.name == name) return figure.value;
    }
    return std::nullopt;
  }
};

// Both of its functions are collective.
class Timer {
 public:
  // Throws a UsageError if a mode cannot run here.
  Timer(const Options& options, const BackendContext& context);

  // But for the paced mode, a time is the median of five rounds, each timed by its slowest rank.
  // Fresh calls take `cases` in turn, and others the first alone.
  Result measure(const BackendEntry& entry, Backend& backend, std::deque<TestCase>& cases);

 private:
  struct Subject;

  void make_calls(const Subject& subject, Mode mode, int calls);
  double time_round(const Subject& subject, Mode mode, int calls);
  void time_rounds(const Subject& subject, Mode mode, Result& result);
  void time_paced(const Subject& subject, Result& result);

  const Options& options_;
  World& world_;
  Gpu* gpu_;
  std::optional<InputWriter> writer_;
  std::optional<Matmul> matmul_;
  std::optional<ClockWatch> watch_;
};

}  // namespace tutti::perftest::compare
