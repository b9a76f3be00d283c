// A clock that reads the same on all ranks, so that they take the same decisions.
#pragma once

#include <algorithm>

#include "common/team.h"
#include "common/timing.h"

namespace tutti::perftest::tune {

class Budget {
 public:
  Budget(World& world, const Stopwatch& since_start, double seconds)
      : world_(world), since_start_(since_start), total_(seconds) {}

  // Collective. Moves the clock on, and returns the greatest of the ranks' values.
  double sync(double mine = 0) {
    struct Reading {
      double value;
      double seconds;
    };
    for (const Reading each : world_.allgather(Reading{mine, since_start_.microseconds() / 1e6})) {
      mine = std::max(mine, each.value);
      spent_ = std::max(spent_, each.seconds);
    }
    return mine;
  }

  void count_set_up(double seconds) { set_up_ += seconds; }

  double total() const { return total_; }
  double spent() const { return spent_; }
  double set_up() const { return set_up_; }
  // Some is kept for tearing down what was set up.
  double left() const { return total_ - spent_ - set_up_ / 4; }

 private:
  World& world_;
  const Stopwatch& since_start_;
  double total_;
  double spent_ = 0;
  double set_up_ = 0;
};

}  // namespace tutti::perftest::tune
