#include "tune/series.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "results/statistics.h"

namespace tutti::perftest::tune {
namespace {

constexpr Ratio kNever{std::numeric_limits<double>::infinity()};

}  // namespace

Ratio ratio_of(const Trial& a, const Trial& b) {
  std::vector<double> ratios(std::min(a.rounds.size(), b.rounds.size()));
  if (ratios.empty()) return kNever;
  for (size_t i = 0; i < ratios.size(); ++i) ratios[i] = a.rounds[i] / b.rounds[i];
  return {results::median_of(ratios),
          results::error_of_median(results::noise_of(ratios), ratios.size())};
}

const Trial* Point::find(const std::string& candidate) const {
  const auto found = std::ranges::find(trials, candidate, &Trial::candidate);
  return found == trials.end() ? nullptr : &*found;
}

const Trial& Point::best() const {
  const Trial* leader = &trials.front();
  for (const Trial& each : trials) {
    const size_t rounds = leader->rounds.size();
    if (each.rounds.size() > rounds ||
        (each.rounds.size() == rounds && ratio_of(each, *leader).value < 1)) {
      leader = &each;
    }
  }
  return *leader;
}

Ratio Point::loss_of(const std::string& candidate) const {
  const Trial* trial = find(candidate);
  return trial ? ratio_of(*trial, best()) : kNever;
}

bool Point::departs() const {
  const Ratio loss = loss_of(by_default);
  return loss.value > kWorthwhile && loss.surely_above(1);
}

bool Point::close_call() const {
  // A first sample may have met a passing disturbance, which its own rounds do not show.
  if (samples == 1 && (departs() || loss_of(present).value > kWorthwhile)) return true;
  return std::ranges::any_of(trials, [&](const Trial& each) {
    const Ratio loss = loss_of(each.candidate);
    return !each.retired && !loss.surely_above(kWorthwhile) && !loss.surely_below(kWorthwhile);
  });
}

bool Series::sized() const {
  // No rank knows all the counts of these.
  const bool open_ended =
      collective->takes_counts && (collective->rooted() || collective->id == TUTTI_ALLTOALLV);
  return collective->has_data() && !open_ended;
}

int64_t Series::buffer_bytes(int64_t count) const {
  return count * element_bytes * (collective->has_blocks() ? ranks : 1);
}

int64_t Series::size_of(int64_t count) const {
  if (!sized()) return 0;
  return collective->id == TUTTI_REDUCE_SCATTER ? count * element_bytes : buffer_bytes(count);
}

std::string Series::name() const { return fmt::format("{} on {}", collective->name, memory.name); }

int64_t middle(int64_t low, int64_t high) {
  const double third = std::cbrt(static_cast<double>(high) / static_cast<double>(low));
  const auto least = static_cast<int64_t>(std::ceil(static_cast<double>(low) * third));
  const auto most = static_cast<int64_t>(static_cast<double>(high) / third);
  for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(most)); step > 0; step /= 2) {
    if (most / step * step >= least) return most / step * step;
  }
  return std::min(low + 1, high);
}

std::string format_size(int64_t bytes) {
  constexpr std::array kUnits{"", "K", "M", "G", "T"};
  size_t unit = 0;
  for (; bytes != 0 && bytes % 1024 == 0 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{}{}", bytes, kUnits.at(unit));
}

}  // namespace tutti::perftest::tune
