// When calls are due.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tutti::perftest {

using Nanoseconds = int64_t;

// Calls come in bursts, all of whose calls are due at once. One of `gap` and `rate` is set.
struct Pace {
  std::optional<Nanoseconds> gap;  // from the end of a burst until the next is due
  std::optional<double> rate;      // calls a second, however long they take
  int64_t burst = 1;
  bool poisson = false;  // pauses are exponential, with the same mean
  bool spin = false;
  Nanoseconds skew = 0;         // from the first rank to the last
  std::optional<int32_t> late;  // the one rank that lags, by all of the skew
  uint64_t seed = 1;

  double mean_pause() const { return gap ? *gap : 1e9 * burst / *rate; }
};

// As "17 ms gaps, slept".
std::string describe(const Pace& pace);

// Whole bursts of at least `wanted` calls in all, or else of what takes about two seconds.
int64_t calls_for(const Pace& pace, std::optional<int64_t> wanted, int64_t usual);

struct Arrival {
  Nanoseconds pause;  // before this burst; the same on all ranks
  Nanoseconds lag;    // of this rank
};

// Unless one is late, ranks' lags are spread evenly over the skew, and who comes last is drawn for
// each burst.
std::vector<Arrival> schedule(const Pace& pace, int64_t calls, int32_t rank, int32_t ranks);

// One call on one rank.
struct Stamp {
  Nanoseconds due;
  Nanoseconds began;
  Nanoseconds ended;

  bool operator==(const Stamp&) const = default;
};

// Makes the calls one at a time. At a rate, a call that runs late does not move those after it.
template <class Clock, class Call>
void follow(const Pace& pace, const std::vector<Arrival>& arrivals, Nanoseconds start, Clock& clock,
            const Call& call, std::span<Stamp> stamps) {
  int64_t index = 0;
  for (const Arrival& arrival : arrivals) {
    start += arrival.pause;
    const Nanoseconds due = start + arrival.lag;
    clock.wait_until(due);
    for (int64_t i = 0; i < pace.burst; ++i, ++index) {
      const Nanoseconds began = clock.now();
      call(index);
      stamps[index] = {due, began, clock.now()};
    }
    if (pace.gap) start = stamps[index - 1].ended;
  }
}

}  // namespace tutti::perftest
