#include "support/stop_log.h"

#include <algorithm>
#include <ranges>

namespace tutti {

// The two oldest become one, so that a long wait loses none.
void StopLog::add(Stop stop) {
  constexpr size_t kMaxStops = 32;
  if (stops_.size() == kMaxStops) {
    stops_[1].length += stops_[0].length;
    stops_.erase(stops_.begin());
  }
  stops_.push_back(stop);
}

double StopLog::look(double waited, Clock::time_point now) {
  constexpr std::chrono::milliseconds kShortestStop{100};
  constexpr std::chrono::milliseconds kUsualPause{20};
  // A process that goes on looks again soon. One that never does is not stopped but busy, as in a
  // slow progress callback, and its deadlines have to hold.
  constexpr int kMaxPausesInARow = 3;

  const std::scoped_lock lock(mutex_);
  const Clock::duration pause = now - last_look_;
  last_look_ = std::max(last_look_, now);
  if (pause > kShortestStop) {
    const bool within_wait = Seconds(pause).count() <= waited;
    pauses_in_a_row_ = within_wait ? std::min(pauses_in_a_row_, kMaxPausesInARow) + 1 : 0;
    if (pauses_in_a_row_ <= kMaxPausesInARow) add({now - kUsualPause, pause - kUsualPause});
    running_since_ = now;
  } else if (now - running_since_ >= kUsualPause) {
    pauses_in_a_row_ = 0;
  }

  double stopped = 0;
  for (const Stop& each : stops_ | std::views::reverse) {
    const double after_start = waited - Seconds(now - each.end).count();
    if (after_start <= 0) break;
    stopped += std::min(after_start, Seconds(each.length).count());
  }
  return waited - stopped;
}

}  // namespace tutti
