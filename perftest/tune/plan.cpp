#include "tune/plan.h"

#include <algorithm>
#include <optional>
#include <tuple>

namespace tutti::perftest::tune {
namespace {

constexpr int64_t kCoarseStep = 16;
constexpr int kMaxSamples = 8;
// Where the wrong one of two neighbours' winners would lose this much, their border is sought.
constexpr double kCostlyLoss = 1.05;

// Of a new point: what the one below took, and its calls' growth if they grow as the size does.
double estimate(const Point& below, double growth) {
  double microseconds = 0;
  for (const Trial& each : below.trials) {
    const size_t calls = 2 + std::min(each.rounds.size(), kRoundsInASample);
    if (!each.rounds.empty()) microseconds += each.at_least * static_cast<double>(calls);
  }
  return below.seconds + microseconds * (growth - 1) / 1e6;
}

std::optional<Phase> phase_between(const Series& series, int64_t low, int64_t high) {
  if (high > 4 * low) return Phase::medium;
  if (high > 2 * low) return Phase::fine;
  if (!series.sized() || high - low <= std::max<int64_t>(1, low / 6)) return std::nullopt;
  const Point& a = series.points.at(low);
  const Point& b = series.points.at(high);
  const bool costly = a.loss_of(b.winner()).surely_above(kCostlyLoss) ||
                      b.loss_of(a.winner()).surely_above(kCostlyLoss);
  return a.winner() != b.winner() && costly ? std::optional(Phase::crossover) : std::nullopt;
}

void add_measurements(const Series& series, size_t index, std::vector<Measurement>& measurements) {
  if (series.given_up) return;
  if (series.points.empty()) measurements.push_back({index, series.first_count, Phase::coarse, 0});
  for (auto each = series.points.begin(); each != series.points.end();) {
    const int64_t count = each->first;
    const Point& point = each->second;
    const auto add_above = [&](int64_t above, Phase phase) {
      const double growth = static_cast<double>(above) / static_cast<double>(count);
      measurements.push_back({index, above, phase, estimate(point, growth)});
    };
    if (point.samples < kMaxSamples && point.close_call()) {
      const Phase phase = point.samples == 1 ? Phase::confirm : Phase::close_call;
      measurements.push_back({index, count, phase, point.seconds * point.samples});
    }
    if (++each != series.points.end()) {
      if (const auto phase = phase_between(series, count, each->first)) {
        add_above(middle(count, each->first), *phase);
      }
    } else if (count < series.last_count) {
      // The shorter steps serve where the longer ones do not fit the budget.
      add_above(std::min(count * kCoarseStep, series.last_count), Phase::coarse);
      if (count * 4 < series.last_count) add_above(count * 4, Phase::medium);
      if (count * 2 < series.last_count) add_above(count * 2, Phase::fine);
    }
  }
}

}  // namespace

std::vector<Measurement> plan(const std::vector<Series>& all) {
  std::vector<Measurement> measurements;
  for (size_t i = 0; i < all.size(); ++i) add_measurements(all[i], i, measurements);
  std::ranges::stable_sort(measurements, {}, [&](const Measurement& measurement) {
    return std::tuple(measurement.phase, all[measurement.series].buffer_bytes(measurement.count));
  });
  return measurements;
}

}  // namespace tutti::perftest::tune
