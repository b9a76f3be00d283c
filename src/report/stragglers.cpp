#include "report/stragglers.h"

#include <algorithm>

namespace tutti {
namespace {

// A rank that waits is late for its next call in turn. So of a wait for some rank, the part that
// this rank has itself spent waiting goes on to those that it waited for.
class DelayTracer {
 public:
  explicit DelayTracer(const JobWaits& job) : job_(job) {
    for (const TeamWaits& team : job.teams) {
      for (const auto& [id, member] : team.members) {
        const TeamWaits*& largest = named_in_[id];
        if (!largest || largest->size < team.size) largest = &team;
      }
    }
  }

  void follow(JobRankId waiter, JobRankId awaited, double seconds) {
    path_ = {waiter};
    smallest_ = seconds / kMaxBranches;
    charge(awaited, seconds);
  }

  const std::map<JobRankId, double>& costs() const { return costs_; }
  const TeamWaits& largest_team_of(JobRankId id) const { return *named_in_.at(id); }

 private:
  static constexpr double kMaxBranches = 32;
  static constexpr size_t kMaxHops = 64;

  bool leads_on(JobRankId id) const {
    return named_in_.contains(id) && std::ranges::count(path_, id) == 0;
  }

  // Of the waits of the path's last rank for `awaited`, and in nanoseconds, its waits `onward`.
  // Whatever the waiter has waited for longer than `awaited` has, in all, began with `awaited`.
  double inherited_share(JobRankId awaited, double onward) const {
    const auto waiter = job_.ranks.find(path_.back());
    if (waiter == job_.ranks.end() || !waiter->second.waits.contains(awaited)) return 0;
    const auto wait = static_cast<double>(waiter->second.waits.at(awaited).nanoseconds);
    const double excess = static_cast<double>(waiter->second.total) -
                          static_cast<double>(job_.ranks.at(awaited).total);
    return wait > 0 ? std::clamp(std::min(onward, wait - excess) / wait, 0.0, 1.0) : 0;
  }

  void charge(JobRankId awaited, double seconds) {
    const auto found = job_.ranks.find(awaited);
    double kept = seconds;
    if (found != job_.ranks.end() && path_.size() < kMaxHops) {
      double onward = 0;
      for (const auto& [id, waited] : found->second.waits)
        onward += leads_on(id) ? static_cast<double>(waited.nanoseconds) : 0;
      const double inherited = seconds * inherited_share(awaited, onward);
      path_.push_back(awaited);
      for (const auto& [id, waited] : found->second.waits) {
        if (inherited == 0 || !leads_on(id)) continue;
        const double part = inherited * static_cast<double>(waited.nanoseconds) / onward;
        if (part < smallest_) continue;
        kept -= part;
        charge(id, part);
      }
      path_.pop_back();
    }
    costs_[awaited] += std::max(kept, 0.0);
  }

  const JobWaits& job_;
  std::map<JobRankId, const TeamWaits*> named_in_;
  std::vector<JobRankId> path_;
  double smallest_ = 0;
  std::map<JobRankId, double> costs_;
};

// The lower median, with the members that nobody has named as costing nothing.
double typical_cost(const std::vector<RankCost>& ranks, int size) {
  std::vector<double> costs;
  for (const RankCost& each : ranks) {
    if (!each.other_team) costs.push_back(each.cost);
  }
  costs.resize(size);
  std::ranges::sort(costs);
  return costs[(size - 1) / 2];
}

double share_of(double part, double whole) { return whole > 0 ? part / whole : 0; }

}  // namespace

Stragglers find_stragglers(const JobWaits& job, const TeamWaits& team) {
  std::map<JobRankId, RankCost> all;
  for (const auto& [id, member] : team.members) all[id] = {member.rank, member.place};
  DelayTracer tracer(job);
  for (const auto& [waiter, waits] : team.waits) {
    for (const auto& [id, waited] : waits) {
      if (!team.members.contains(id) || waited.nanoseconds == 0) continue;
      const double seconds = static_cast<double>(waited.nanoseconds) / 1e9;
      all[id].last_arrivals = std::max(all[id].last_arrivals, waited.calls);
      all[id].awaited += seconds;
      tracer.follow(waiter, id, seconds);
    }
  }
  for (const auto& [id, seconds] : tracer.costs()) {
    if (!all.contains(id) && seconds == 0) continue;
    if (!all.contains(id)) {
      const TeamWaits& other = tracer.largest_team_of(id);
      all[id] = {other.members.at(id).rank, other.members.at(id).place, other.name};
    }
    all[id].cost = seconds;
  }

  Stragglers found;
  for (auto& [id, rank] : all) {
    const size_t others = std::max<size_t>(1, team.waits.size() - team.waits.count(id));
    // A wait is booked whole as it ends, and may have begun before the time that is covered.
    for (double* each : {&rank.awaited, &rank.cost})
      *each = std::min(*each / static_cast<double>(others), team.seconds);
    found.last_arrivals += rank.last_arrivals;
    if (rank.cost > (found.slowest ? found.slowest->cost : 0)) found.slowest = rank;
    found.ranks.push_back(std::move(rank));
  }
  std::ranges::sort(found.ranks, {},
                    [](const RankCost& each) { return std::tie(each.other_team, each.rank); });
  found.is_slow = found.slowest && found.slowest->cost - typical_cost(found.ranks, team.size) >
                                       kSlowShare * team.seconds;
  return found;
}

std::string name_of(const RankCost& rank) {
  return printable(fmt::format("rank {}{} ({})", rank.rank,
                               rank.other_team ? fmt::format(" of \"{}\"", *rank.other_team) : "",
                               rank.place));
}

std::string format_seconds(double seconds) {
  return seconds >= 1      ? fmt::format("{:.2f} s", seconds)
         : seconds >= 1e-3 ? fmt::format("{:.1f} ms", seconds * 1e3)
                           : fmt::format("{:.0f} us", seconds * 1e6);
}

std::string describe(const Stragglers& stragglers, const TeamWaits& team) {
  const std::string heard =
      std::ssize(team.waits) < team.size
          ? fmt::format(", as {} of its {} ranks saw it", team.waits.size(), team.size)
          : "";
  std::string text = fmt::format("team \"{}\", in {}{}: ", printable(team.name),
                                 format_seconds(team.seconds), heard);
  if (!stragglers.slowest) return text + "no rank has waited for another\n";
  const auto percent = [&](double seconds) { return 100 * share_of(seconds, team.seconds); };
  text += fmt::format("{} {}\n  {:>5} {:>16} {:>12} {:>18}\n", name_of(*stragglers.slowest),
                      stragglers.is_slow ? "is slow" : "has cost the others most", "rank",
                      "last to arrive", "waited for", "cost the others");
  for (const RankCost& each : stragglers.ranks) {
    text += fmt::format("  {:>5} {:>11} {:>3.0f}% {:>12} {:>13} {:>3.0f}%  {}\n",
                        each.other_team ? "" : std::to_string(each.rank), each.last_arrivals,
                        100 * share_of(static_cast<double>(each.last_arrivals),
                                       static_cast<double>(stragglers.last_arrivals)),
                        format_seconds(each.awaited), format_seconds(each.cost), percent(each.cost),
                        each.other_team ? name_of(each) : printable(each.place));
  }
  return text;
}

Json to_json(const Stragglers& stragglers, const TeamWaits& team) {
  const auto rank_cost_to_json = [&](const RankCost& each) -> Json {
    return {{"rank", each.rank},
            {"of_team", each.other_team ? Json(*each.other_team) : Json()},
            {"place", each.place},
            {"last_arrivals", each.last_arrivals},
            {"last_share", share_of(static_cast<double>(each.last_arrivals),
                                    static_cast<double>(stragglers.last_arrivals))},
            {"waited_for", each.awaited},
            {"cost", each.cost},
            {"cost_share", share_of(each.cost, team.seconds)}};
  };
  return {{"team", team.name},
          {"size", team.size},
          {"ranks_heard", team.waits.size()},
          {"seconds", team.seconds},
          {"slow", stragglers.is_slow ? rank_cost_to_json(*stragglers.slowest) : Json()},
          {"ranks", Json::list_of(stragglers.ranks, rank_cost_to_json)}};
}

}  // namespace tutti
