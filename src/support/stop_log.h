// When this process did not run, as under SIGSTOP, a frozen cgroup or a debugger. A library gets no
// word of that, but it shows as a long pause between two polls of a wait. Works on any thread.
#pragma once

#include <mutex>
#include <vector>

#include "support/clock.h"

namespace tutti {

class StopLog {
 public:
  // For a wait that began so many seconds ago, several times in 0.1 s. Gives those of them in which
  // the process ran.
  double look(double waited, Clock::time_point now = Clock::now());

 private:
  struct Stop {
    Clock::time_point end;
    Clock::duration length;
  };

  void add(Stop stop);

  std::mutex mutex_;
  Clock::time_point last_look_;
  Clock::time_point running_since_;  // with no long pause
  int pauses_in_a_row_ = 0;
  std::vector<Stop> stops_;  // oldest first
};

}  // namespace tutti
