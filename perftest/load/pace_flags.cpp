#include "load/pace_flags.h"

#include <fmt/core.h>
#include <tutti/tutti.h>

#include <algorithm>
#include <cmath>

#include "common/errors.h"

namespace tutti::perftest {
namespace {

constexpr double kLongestSeconds = 60;
constexpr double kHighestRate = 1e8;
constexpr int64_t kLargestBurst = 100'000;

Nanoseconds parse_pause(const std::string& text) {
  const double seconds = parse_seconds(text);
  if (seconds > kLongestSeconds) throw UsageError("must be at most a minute");
  return std::llround(seconds * 1e9);
}

}  // namespace

void PaceFlags::add_to(std::vector<Flag>& flags) {
  using Text = const std::string&;
  const std::vector<Flag> own{
      {"--gap", "TIME", "Paced: a call is due this long after the last one ended, as 17ms",
       [this](Text text) { pace_.gap = parse_pause(text); }},
      {"--rate", "CALLS", "Paced: this many calls are due a second, however long they take",
       [this](Text text) {
         pace_.rate = parse_rate(text);
         if (*pace_.rate > kHighestRate) throw UsageError("must be at most 100000k");
       }},
      {"--burst", "CALLS", "This many paced calls are due at once (1)",
       [this](Text text) { pace_.burst = parse_integer(text, 1, kLargestBurst); }},
      switch_for("--poisson", "Pauses are random and exponential, with the same mean",
                 pace_.poisson),
      {"--skew", "TIME", "The last rank is due this long after the first (0)",
       [this](Text text) { pace_.skew = parse_pause(text); }},
      {"--late", "RANK", "This rank is always that last one, and the others are on time",
       [this](Text text) { pace_.late = parse_integer(text, 0, TUTTI_MOST_RANKS - 1); }},
      switch_for("--spin", "Spin through the pauses, in place of sleeping", pace_.spin),
      {"--seed", "NUMBER", "For --poisson and --skew (1)",
       [this](Text text) { pace_.seed = parse_integer(text); }},
  };
  for (const Flag& flag : own) {
    flags.push_back(flag);
    flags.back().take = [this, flag](Text text) {
      flag.take(text);
      given_.push_back(flag.names);
    };
  }
}

std::optional<Pace> PaceFlags::pace() const {
  if (given_.empty()) return std::nullopt;
  if (std::ranges::count(given_, "--seed") > 0 && !pace_.poisson && pace_.skew == 0) {
    throw UsageError("--seed needs --poisson or --skew, as nothing else is random");
  }
  if (pace_.late && pace_.skew == 0) throw UsageError("--late needs --skew, to say how late");
  if (pace_.gap && pace_.rate) throw UsageError("--gap does not go with --rate; choose one");
  if (!pace_.gap && !pace_.rate) {
    throw UsageError(fmt::format("{} needs --gap or --rate", given_.front()));
  }
  if (pace_.rate && pace_.burst > *pace_.rate * kLongestSeconds) {
    throw UsageError(fmt::format("--rate {:g} leaves more than a minute between {}", *pace_.rate,
                                 pace_.burst > 1 ? "bursts" : "calls"));
  }
  if (pace_.poisson && pace_.gap == 0) throw UsageError("--poisson needs a gap above 0");
  if (pace_.rate && pace_.skew > pace_.mean_pause()) {
    throw UsageError(
        fmt::format("--skew is longer than the {:g} us between arrivals at --rate {:g}",
                    pace_.mean_pause() / 1e3, *pace_.rate));
  }
  return pace_;
}

}  // namespace tutti::perftest
