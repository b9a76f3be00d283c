// What the tuner knows of one collective on one kind of memory. All ranks hold the same.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/collectives.h"
#include "common/device.h"

namespace tutti::perftest::tune {

// A smaller gain is not worth a term.
inline constexpr double kWorthwhile = 1.03;
inline constexpr size_t kRoundsInASample = 5;

// One candidate at one size.
struct Trial {
  std::string candidate;  // as "cuda/ring"
  // Microseconds a call. The trials of a point take turns, so equal indices are neighbours in time.
  // Empty if the candidate was wrong, or was passed over as hopeless.
  std::vector<double> rounds;
  bool wrong = false;
  bool retired = false;  // it has lost, and gets no more rounds
  double at_least = 0;   // its least time; for a hopeless one, as a smaller size showed
};

// One time over another. Infinite if the first has no rounds.
struct Ratio {
  double value = 1;
  double error = 0;  // its standard error

  bool surely_above(double limit) const { return value - 2 * error > limit; }
  bool surely_below(double limit) const { return value + 2 * error < limit; }
};

Ratio ratio_of(const Trial& a, const Trial& b);

struct Point {
  std::vector<Trial> trials;  // one at least has rounds
  std::string by_default;
  std::string present;  // what the settings in force choose
  int samples = 0;
  double seconds = 0;  // that the first sample took, without set-up

  const Trial* find(const std::string& candidate) const;
  const Trial& best() const;
  // Over the best; infinite for one that cannot run here.
  Ratio loss_of(const std::string& candidate) const;
  // The default loses by more than noise, and by enough to matter.
  bool departs() const;
  const std::string& winner() const { return departs() ? best().candidate : by_default; }
  // More rounds could change which candidates are good enough.
  bool close_call() const;
};

struct Series {
  const Collective* collective;
  MemoryKind memory;
  int32_t ranks;
  int64_t element_bytes;
  int64_t first_count;  // elements in a block
  int64_t last_count;
  std::map<int64_t, Point> points;  // by count
  bool given_up = false;

  // Whether the score map tells this collective's calls apart by size.
  bool sized() const;
  int64_t buffer_bytes(int64_t count) const;
  // As the score map reckons it.
  int64_t size_of(int64_t count) const;
  // That size, or the buffer's where it is always 0.
  int64_t shown_size(int64_t count) const { return sized() ? size_of(count) : buffer_bytes(count); }
  std::string name() const;
};

// The roundest number near the geometric mean of `low` and `high`; `high` if none lies between.
int64_t middle(int64_t low, int64_t high);
// As "192K".
std::string format_size(int64_t bytes);

}  // namespace tutti::perftest::tune
