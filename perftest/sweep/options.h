// tutti_perftest's command line, which is ucc_perftest's and more.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "common/device.h"
#include "common/flags.h"
#include "common/test_case.h"
#include "load/schedule.h"

namespace tutti::perftest::sweep {

enum class Kind { sweep, paced, rate, overlap };
inline constexpr std::array kKindNames{"sweep", "paced", "rate", "overlap"};

enum class Mode { isolated, streaming, graph };
inline constexpr std::array kModeNames{"isolated", "streaming", "graph"};

struct Repeats {
  int64_t warmups;
  int64_t iterations;
};

struct Options {
  Kind kind = Kind::sweep;
  CallSpec spec;  // but for its count
  MemoryKind memory = kMemoryKinds.front();
  Mode mode = Mode::isolated;
  int64_t first_count = 128;
  int64_t last_count = 128;
  int64_t factor = 2;
  int64_t root_shift = 0;
  Repeats small{.warmups = 100, .iterations = 1000};
  Repeats large{.warmups = 20, .iterations = 200};
  std::optional<Pace> pace;
  int64_t threads = 1;
  int64_t window = 16;  // requests in flight
  bool profile = false;
  bool persistent = false;
  bool triggered = false;
  bool registered = false;
  bool bandwidth = false;

  bool on_stream() const { return triggered || mode == Mode::graph; }
  // One for each row of the report.
  std::vector<CallSpec> specs() const;
  // The roots that successive calls take, until they repeat.
  std::vector<int32_t> roots(int32_t ranks) const;
  Repeats repeats(const CallSpec& row, int32_t ranks) const;
};

// Empty after --help or --version. It also takes the flags in `others`.
std::optional<Options> parse_options(int argc, const char* const* argv,
                                     const std::vector<Flag>& others);

}  // namespace tutti::perftest::sweep
