#include "load/latency.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <limits>

namespace tutti::perftest {

Percentiles percentiles(std::vector<double> values) {
  std::ranges::sort(values);
  const auto at = [&](size_t percent) { return values[(values.size() * percent + 99) / 100 - 1]; };
  return {at(50), at(99), values.back()};
}

Latencies split_latencies(std::span<const Stamp> stamps, int32_t ranks) {
  const size_t calls = stamps.size() / ranks;
  Latencies latencies;
  std::vector<Nanoseconds> busy(ranks);
  for (size_t call = 0; call < calls; ++call) {
    Stamp slowest = stamps[call];
    Nanoseconds last_began = slowest.began;
    for (int32_t rank = 0; rank < ranks; ++rank) {
      const Stamp& stamp = stamps[rank * calls + call];
      if (stamp.ended - stamp.due > slowest.ended - slowest.due) slowest = stamp;
      last_began = std::max(last_began, stamp.began);
      busy[rank] += stamp.ended - stamp.began;
    }
    // A rank that only sends may be done before the last one comes.
    const Nanoseconds met = std::min(last_began, slowest.ended);
    latencies.parts[kLatency].push_back((slowest.ended - slowest.due) / 1e3);
    latencies.parts[kQueued].push_back((slowest.began - slowest.due) / 1e3);
    latencies.parts[kWaiting].push_back((met - slowest.began) / 1e3);
    latencies.parts[kMoving].push_back((slowest.ended - met) / 1e3);
  }
  latencies.busy = std::ranges::min(busy) / 1e3 / calls;
  return latencies;
}

std::vector<std::string> caveats(const Pace& pace, const Latencies& latencies) {
  std::vector<std::string> lines;
  const int64_t calls = std::ssize(latencies.parts[kLatency]);
  if (calls < kCallsForP99) {
    lines.push_back(fmt::format("p99 rests on few samples: the slowest {} of {} calls",
                                calls / 100 + 1, calls));
  }
  if (pace.rate && *pace.rate * latencies.busy > 1e6) {
    lines.push_back(
        fmt::format("overloaded: {:.0f} calls a second can end, so the queue grows for as long as "
                    "the run lasts",
                    1e6 / latencies.busy));
  }
  return lines;
}

ClockOffset clock_offset(std::span<const Bracket> mine, std::span<const Bracket> rank_0) {
  Nanoseconds least = std::numeric_limits<Nanoseconds>::min();
  Nanoseconds most = std::numeric_limits<Nanoseconds>::max();
  for (size_t i = 0; i < mine.size(); ++i) {
    least = std::max(least, mine[i].before - rank_0[i].after);
    most = std::min(most, mine[i].after - rank_0[i].before);
  }
  if (least <= 0 && 0 <= most) return {};
  return {.ahead = least + (most - least) / 2, .error = (std::abs(most - least) + 1) / 2};
}

}  // namespace tutti::perftest
