#include "load/schedule.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace tutti::perftest {
namespace {

constexpr double kUsualNanoseconds = 2e9;
constexpr int64_t kFewestBursts = 3;

std::string duration_text(Nanoseconds time) {
  return time < 1'000'000 ? fmt::format("{:g} us", time / 1e3) : fmt::format("{:g} ms", time / 1e6);
}

}  // namespace

std::string describe(const Pace& pace) {
  std::string text = pace.gap ? duration_text(*pace.gap) + " gaps"
                              : fmt::format("{:g} calls a second", *pace.rate);
  text += pace.spin ? ", spun" : ", slept";
  if (pace.burst > 1) text += fmt::format(", bursts of {}", pace.burst);
  if (pace.poisson) text += ", Poisson";
  if (pace.late) text += fmt::format(", rank {} late by {}", *pace.late, duration_text(pace.skew));
  const bool draws_lags = pace.skew > 0 && !pace.late;
  if (draws_lags) text += fmt::format(", {} of skew", duration_text(pace.skew));
  if (pace.poisson || draws_lags) text += fmt::format(", seed {}", pace.seed);
  return text;
}

int64_t calls_for(const Pace& pace, std::optional<int64_t> wanted, int64_t usual) {
  const int64_t bursts = (wanted.value_or(usual) + pace.burst - 1) / pace.burst;
  if (wanted) return bursts * pace.burst;
  const double period = std::max(1.0, pace.mean_pause() + (pace.gap ? pace.skew : 0));
  const auto fitting = static_cast<int64_t>(kUsualNanoseconds / period);
  return std::max(kFewestBursts, std::min(bursts, fitting)) * pace.burst;
}

std::vector<Arrival> schedule(const Pace& pace, int64_t calls, int32_t rank, int32_t ranks) {
  // The standard fixes this engine's numbers, but not those of its distributions.
  std::mt19937_64 random(pace.seed);
  std::vector<Arrival> arrivals(calls / pace.burst);
  for (Arrival& arrival : arrivals) {
    const double uniform = std::ldexp(static_cast<double>(random() >> 11), -53);
    arrival.pause = std::llround(pace.mean_pause() * (pace.poisson ? -std::log1p(-uniform) : 1));
    const auto place = static_cast<int64_t>((random() % ranks + rank) % ranks);
    arrival.lag = pace.skew * place / std::max(1, ranks - 1);
    if (pace.late) arrival.lag = rank == *pace.late ? pace.skew : 0;
  }
  return arrivals;
}

}  // namespace tutti::perftest
