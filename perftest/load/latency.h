// What the ranks' time stamps add up to.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "load/schedule.h"

namespace tutti::perftest {

struct Percentiles {
  double p50 = 0;
  double p99 = 0;
  double most = 0;

  bool operator==(const Percentiles&) const = default;
};

// Ten calls then lie above the 99th percentile.
inline constexpr int64_t kCallsForP99 = 1000;

// By nearest rank, so each is one of the values, of which there is at least one.
Percentiles percentiles(std::vector<double> values);

// A call's latency runs from when it was due, and is the sum of the other three.
enum Part : uint8_t { kLatency, kQueued, kWaiting, kMoving };
inline constexpr std::array kPartNames{"latency", "queued", "waiting", "moving"};

struct Latencies {
  // Microseconds, by Part and then by call. Each call counts on the rank where it took longest.
  std::array<std::vector<double>, kPartNames.size()> parts;
  double busy = 0;  // the mean microseconds in a call, on the rank that spent least in them
};

// `stamps` holds each rank's calls in turn, all on one clock.
Latencies split_latencies(std::span<const Stamp> stamps, int32_t ranks);

// What a reader has to know of these figures, a line each.
std::vector<std::string> caveats(const Pace& pace, const Latencies& latencies);

// A rank's clock just before and just after a barrier.
struct Bracket {
  Nanoseconds before;
  Nanoseconds after;
};

struct ClockOffset {
  Nanoseconds ahead = 0;  // of rank 0's clock
  Nanoseconds error = 0;  // at most

  bool operator==(const ClockOffset&) const = default;
};

// At some instant of a barrier all ranks are in it, which bounds the offset between two clocks.
// Clocks that may be the same, as a host's are, count as the same.
ClockOffset clock_offset(std::span<const Bracket> mine, std::span<const Bracket> rank_0);

}  // namespace tutti::perftest
