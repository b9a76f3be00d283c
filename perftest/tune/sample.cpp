#include "tune/sample.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "common/errors.h"

namespace tutti::perftest::tune {
namespace {

constexpr double kRoundMicroseconds = 1000;
// Losses at which a candidate is not even tried, gets only two rounds, and gets no further sample.
constexpr double kHopelessLoss = 3;
constexpr double kClearLoss = 1.5;
constexpr double kSettledLoss = 1.1;
constexpr int64_t kReducedFraction = 16;

int64_t calls_in_a_round(const Trial& trial) {
  return static_cast<int64_t>(kRoundMicroseconds / trial.at_least) + 1;
}

class Sampler {
 public:
  Sampler(const TunerContext& context, const Series& series, int64_t count, Point& point)
      : context_(context),
        series_(series),
        count_(count),
        point_(point),
        spec_{.collective = series.collective, .type = context.type, .count = count},
        test_case_(spec_, context.world.rank(), context.world.size(), context.teams.device(),
                   context.teams.workspace_for(spec_)) {}

  // These two return false if the budget ended.
  bool try_candidates() {
    const Words present = candidates_of(context_.maps.present(), series_, count_);
    const Words by_default = candidates_of(context_.maps.defaults(), series_, count_);
    for (const std::string& candidate : by_default) {
      if (context_.budget.left() <= 0) return false;
      // A call goes to the first candidate that can run it.
      const bool essential = point_.trials.empty() || (!present.empty() && candidate == present[0]);
      Trial trial{.candidate = candidate, .retired = true, .at_least = time_below(candidate)};
      if ((essential || !hopeless(trial)) && !probe(trial, essential)) continue;
      point_.trials.push_back(trial);
    }
    if (std::ranges::all_of(point_.trials, &Trial::retired)) {
      throw UsageError(fmt::format("no candidate ran {} of {} bytes rightly", series_.name(),
                                   series_.shown_size(count_)));
    }
    point_.by_default = point_.trials.front().candidate;
    const auto first =
        std::ranges::find_if(present, [&](const auto& each) { return point_.find(each); });
    point_.present = first == present.end() ? "none" : *first;
    return true;
  }

  bool run_rounds() {
    std::vector<std::pair<Trial*, std::function<double()>>> turns;
    for (Trial& each : point_.trials) {
      if (each.retired) continue;
      tutti_team_t* team = context_.teams.team_for(each.candidate, true);
      turns.emplace_back(
          &each, context_.teams.make_round(team, test_case_.call(), calls_in_a_round(each)));
    }
    for (size_t round = 0; round < kRoundsInASample; ++round) {
      if (context_.budget.left() <= 0) return false;
      for (auto& [trial, time] : turns) {
        if (trial->retired) continue;
        trial->rounds.push_back(time());
        trial->at_least = std::ranges::min(trial->rounds);
      }
      std::ranges::rotate(turns, turns.begin() + 1);  // so that none always goes first
      if (point_.best().rounds.size() >= 2) retire_losers();
    }
    return true;
  }

 private:
  double time_below(const std::string& candidate) const {
    const auto above = series_.points.lower_bound(count_);
    if (above == series_.points.begin()) return 0;
    const Trial* trial = std::prev(above)->second.find(candidate);
    return trial ? trial->at_least : 0;
  }

  bool far_behind(const Trial& trial) const {
    return std::ranges::any_of(point_.trials, [&](const Trial& other) {
      return !other.retired && trial.at_least > kHopelessLoss * other.at_least;
    });
  }

  // It lost by far on both sides, or at a smaller size it takes far longer than another takes here.
  bool hopeless(Trial& trial) {
    if (far_behind(trial)) return true;
    const auto lost = [&](const Point& point) {
      const Trial* there = point.find(trial.candidate);
      return there && there->at_least > kHopelessLoss * point.best().at_least;
    };
    const auto above = series_.points.lower_bound(count_);
    if (above == series_.points.begin() || !lost(std::prev(above)->second)) return false;
    if (above != series_.points.end() && lost(above->second)) return true;
    // It may only have a high latency. A small call tells, for a fraction of the cost.
    tutti_team_t* team = context_.teams.team_for(trial.candidate, false);
    if (!team) return false;
    CallSpec reduced = spec_;
    reduced.count = count_ / kReducedFraction + 1;
    const TestCase small(reduced, context_.world.rank(), context_.world.size(),
                         context_.teams.device(), context_.teams.workspace_for(reduced));
    const double first = context_.teams.time_eager(team, small.call(), 1);
    trial.at_least = std::min(first, context_.teams.time_eager(team, small.call(), 1));
    return far_behind(trial);
  }

  // Checks the candidate's result, and roughly times it. False if it cannot run.
  bool probe(Trial& trial, bool essential) {
    tutti_team_t* team = context_.teams.team_for(trial.candidate, essential);
    if (!team) return false;
    test_case_.load();
    const double first = context_.teams.time_eager(team, test_case_.call(), 1);
    if (trial.candidate != tutti_team_last_choice(team)) return false;
    if (const std::string fault = context_.world.first_error(test_case_.find_fault());
        !fault.empty()) {
      if (context_.world.rank() == 0) {
        fmt::print(stderr, "tutti_perftest: wrong result from {} of {} bytes by {}: {}\n",
                   series_.name(), series_.shown_size(count_), trial.candidate, fault);
      }
      trial.wrong = true;
      return true;
    }
    // A first call is slow, and a lone one pays for a whole wait.
    trial.at_least = first;
    for (int64_t calls = 1, step = 0; step < 2; ++step) {
      trial.at_least =
          std::min(trial.at_least, context_.teams.time_eager(team, test_case_.call(), calls));
      calls = calls_in_a_round(trial);
      if (trial.at_least > 10 * kRoundMicroseconds) break;
    }
    trial.retired = false;
    // A library may connect its peers in a collective's first call, which no larger size repeats.
    if (series_.points.empty()) point_.seconds -= (first - trial.at_least) / 1e6;
    return true;
  }

  void retire_losers() {
    const Trial& best = point_.best();
    for (Trial& each : point_.trials) {
      if (each.retired || &each == &best) continue;
      // These two are in the report, where their loss has to be exact.
      const bool reported = each.candidate == point_.by_default || each.candidate == point_.present;
      const bool clear = each.at_least > kClearLoss * std::ranges::max(best.rounds);
      const bool settled =
          each.rounds.size() >= kRoundsInASample && ratio_of(each, best).surely_above(kSettledLoss);
      each.retired = reported ? clear && settled : clear || settled;
    }
  }

  const TunerContext& context_;
  const Series& series_;
  int64_t count_;
  Point& point_;
  CallSpec spec_;
  TestCase test_case_;
};

}  // namespace

void sample(const TunerContext& context, Series& series, int64_t count) {
  const auto clock = [&] { return context.budget.spent() - context.budget.set_up(); };
  const double start = clock();
  const bool first = !series.points.contains(count);
  Point point = first ? Point{} : series.points.at(count);
  Sampler sample(context, series, count, point);
  if ((first && !sample.try_candidates()) || !sample.run_rounds()) return;
  if (first) point.seconds = std::max(0.0, point.seconds + clock() - start);
  ++point.samples;
  series.points[count] = point;
}

}  // namespace tutti::perftest::tune
