// Decides when a rank is warned of, with no rank knowing the whole job.
//
// A rank that spends much of its time waiting for one other complains to that one. If the accused
// waits as much itself, it only passes a delay on, and will complain in turn. So the warning comes
// from the rank where the delay begins, once, and that rank can look at its own machine for a
// cause.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "report/stragglers.h"
#include "support/clock.h"

namespace tutti {

// It travels as one word, which is never 0.
struct Complaint {
  static constexpr double kShortest = 1;  // seconds
  static constexpr double kLongest = 240;

  uint8_t for_accused;  // percent of the time, spent waiting
  uint8_t for_anyone;
  uint16_t seconds;  // that it covers
};

// The accused's side.
class Complaints {
 public:
  // `waited` is its own total in nanoseconds. Gives the share of the others' time that it costs,
  // once three rounds of complaints in a row have shown it to be slow.
  std::optional<double> hear(Complaint complaint, Clock::time_point now, uint64_t waited) {
    const double round = complaint.seconds;
    if (run_.heard == 0 || Seconds(now - run_.latest).count() > 2 * round)
      run_ = {now, now, waited};
    run_.latest = now;
    ++run_.heard;
    run_.for_accused += complaint.for_accused / 100.0;
    run_.for_anyone += complaint.for_anyone / 100.0;
    const double lasted = Seconds(now - run_.first).count();
    if (lasted < 1.7 * round || run_.heard < 3) return std::nullopt;

    const double own = static_cast<double>(waited - run_.waited) / 1e9 / lasted;
    const double cost = std::min(run_.for_accused / run_.heard, run_.for_anyone / run_.heard - own);
    run_ = {};
    return cost > kSlowShare ? std::optional(cost) : std::nullopt;
  }

 private:
  struct Run {
    Clock::time_point first;
    Clock::time_point latest;
    uint64_t waited = 0;  // at the first
    int heard = 0;
    double for_accused = 0;
    double for_anyone = 0;
  } run_;
};

}  // namespace tutti
