#include "tune/terms.h"

#include <fmt/core.h>

#include <algorithm>

namespace tutti::perftest::tune {
namespace {

// Above the defaults, and below a user's "inf".
constexpr int kScore = 1000;

using Points = std::map<int64_t, Point>::const_iterator;

bool good_enough(const Point& point, const std::string& candidate) {
  return point.loss_of(candidate).value <= kWorthwhile;
}

// One candidate over the points from `first` to `last`, both included.
struct Run {
  std::string candidate;
  Points first;
  Points last;
  double loss = 0;  // the sum over its points
};

// The run that settles the most departures from `first` on.
Run longest_run(Points first, Points end) {
  std::optional<Run> longest;
  for (const Trial& trial : first->second.trials) {
    double loss = 0;
    for (auto each = first; each != end && good_enough(each->second, trial.candidate); ++each) {
      loss += each->second.loss_of(trial.candidate).value;
      if (!each->second.departs()) continue;
      if (!longest || each->first > longest->last->first ||
          (each == longest->last && loss < longest->loss)) {
        longest = {trial.candidate, first, each, loss};
      }
    }
  }
  return *longest;
}

double gain_of(const Run& run) {
  double gain = 1;
  for (auto each = run.first; each != std::next(run.last); ++each) {
    const Point& point = each->second;
    gain =
        std::max(gain, point.loss_of(point.by_default).value / point.loss_of(run.candidate).value);
  }
  return gain;
}

// One choice has to serve all sizes, so it is the one whose worst loss is least.
std::vector<Term> choose_one_for_all(const Series& series) {
  if (!series.points.contains(series.last_count)) return {};
  const auto worst_loss = [&](const std::string& candidate) {
    Ratio worst;
    for (const auto& [count, point] : series.points) {
      worst = std::ranges::max(worst, point.loss_of(candidate), {}, &Ratio::value);
    }
    return worst;
  };
  const Point& first = series.points.begin()->second;
  const Trial& best = *std::ranges::min_element(
      first.trials, {}, [&](const Trial& each) { return worst_loss(each.candidate).value; });
  const Ratio by_default = worst_loss(first.by_default);
  const double least = worst_loss(best.candidate).value;
  if (by_default.value <= least * kWorthwhile || !by_default.surely_above(least)) return {};
  const Run all{best.candidate, series.points.begin(), std::prev(series.points.end())};
  return {{.candidate = best.candidate, .gain = gain_of(all)}};
}

}  // namespace

std::vector<Term> choose_terms(const Series& series, Reach reach) {
  if (!series.sized()) return choose_one_for_all(series);
  const auto end = series.points.end();
  // Where the candidate is the neighbour's default, that may begin only at the neighbour's own
  // size.
  const auto border = [&](const Run& run, Points inner, Points outer) {
    const auto [low, high] =
        std::minmax({series.size_of(inner->first), series.size_of(outer->first)});
    const bool shares = !outer->second.departs() && outer->second.by_default == run.candidate;
    return shares ? series.size_of(outer->first) : middle(low, high);
  };
  std::vector<Term> terms;
  for (auto each = series.points.begin(); each != end; ++each) {
    if (!each->second.departs()) continue;
    const Run run = longest_run(each, end);
    Term term{.candidate = run.candidate, .gain = gain_of(run)};
    if (each != series.points.begin()) {
      term.first = border(run, each, std::prev(each));
    } else if (!reach.down) {
      term.first = series.size_of(each->first);
    }
    each = run.last;
    if (std::next(each) != end) {
      term.last = border(run, each, std::next(each));
    } else if (!reach.up || each->first != series.last_count) {
      term.last = series.size_of(each->first);
    }
    if (term.last == term.first) ++*term.last;  // a range's ends must differ
    terms.push_back(term);
  }
  return terms;
}

const std::string& tuned_choice(const Series& series, const std::vector<Term>& terms,
                                int64_t count) {
  const int64_t size = series.size_of(count);
  const auto found = std::find_if(terms.rbegin(), terms.rend(), [&](const Term& term) {
    return term.first <= size && size <= term.last.value_or(size);
  });
  return found == terms.rend() ? series.points.at(count).by_default : found->candidate;
}

std::string format_term(const Series& series, const Term& term) {
  const size_t slash = term.candidate.find('/');
  std::string sizes;
  if (term.first != 0 || term.last) {
    sizes =
        fmt::format(":{}-{}", format_size(term.first), term.last ? format_size(*term.last) : "inf");
  }
  return fmt::format("{} = {}:{}:[{}]{}:{}:@{}", term.candidate.substr(0, slash),
                     series.collective->name, series.memory.name, series.ranks, sizes, kScore,
                     term.candidate.substr(slash + 1));
}

}  // namespace tutti::perftest::tune
