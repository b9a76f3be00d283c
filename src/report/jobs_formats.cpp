// The three forms of `tutti_info --watch`. Each keeps the names that users gave as text.
#include <algorithm>

#include "report/jobs.h"
#include "report/team_description.h"

namespace tutti {
namespace {

bool is_stuck(const WatchedTeam& team) {
  return std::ranges::any_of(team.ranks, [](const RankSnapshot& each) { return !!each.held_up; });
}

std::string_view state_of(const WatchedTeam& team) {
  return std::ranges::any_of(team.ranks, &RankSnapshot::failed) ? "failed"
         : team.ranks.front().team_id == 0                      ? "forming"
         : is_stuck(team)                                       ? "stuck"
         : team.rates.empty()                                   ? "idle"
                                                                : "running";
}

std::string describe_rate(const WatchedTeam::Rate& rate) {
  return fmt::format("{:>10.0f} calls/s {:>10.3f} GB/s", rate.calls, rate.bytes / 1e9);
}

// Ranks that wait for the same rank in the same call share a line.
std::string describe_stuck(const WatchedTeam& team) {
  std::map<std::string, std::pair<std::vector<int>, double>> alike;
  std::string idle;
  for (const RankSnapshot& each : team.ranks) {
    if (const auto& wait = each.held_up) {
      const std::string whom = wait->peer < 0        ? "another rank"
                               : wait->place.empty() ? fmt::format("rank {}", wait->peer)
                                                     : name_of(RankCost{wait->peer, wait->place});
      auto& [ranks, longest] = alike[printable(fmt::format("{} in {}", whom, wait->call))];
      ranks.push_back(each.rank);
      longest = std::max(longest, wait->seconds);
    } else {
      idle += fmt::format("  {} is not waiting in this team; its last call was {}\n",
                          name_of(RankCost{each.rank, each.place}),
                          each.last_call.empty() ? "none" : printable(each.last_call));
    }
  }
  std::string text;
  for (const auto& [what, who] : alike) {
    text += fmt::format("  {} {} waited {:.0f} s for {}\n", name_ranks(who.first),
                        who.first.size() == 1 ? "has" : "have", who.second, what);
  }
  return text + idle;
}

std::string describe_team(const WatchedTeam& team) {
  std::string text =
      printable(fmt::format("team \"{}\" of {}, {} of {} ranks here: {}", team.waits.name,
                            team.program, team.ranks.size(), team.waits.size, state_of(team))) +
      "\n";
  for (const WatchedTeam::Rate& each : team.rates) {
    text += fmt::format("  {:<16} {:<20} {}\n", printable(each.collective),
                        printable(each.algorithm), describe_rate(each));
  }
  if (team.rates.size() > 1) text += fmt::format("  {:<37} {}\n", "all", describe_rate(team.total));
  if (team.stragglers.is_slow) {
    const RankCost& slow = *team.stragglers.slowest;
    text += fmt::format("  {} is slow: it costs the others {:.0f}% of their time\n", name_of(slow),
                        100 * slow.cost / team.waits.seconds);
  }
  return is_stuck(team) ? text + describe_stuck(team) : text;
}

Json team_to_json(const WatchedTeam& team) {
  const auto rate_to_json = [](const WatchedTeam::Rate& each) -> Json {
    return {{"collective", each.collective},
            {"algorithm", each.algorithm},
            {"calls_per_second", each.calls},
            {"bytes_per_second", each.bytes}};
  };
  const auto local_to_json = [](const RankSnapshot& each) {
    Json value = {{"rank", each.rank}, {"place", each.place}, {"last_call", each.last_call}};
    const auto& wait = each.held_up;
    value.add("waiting", !wait ? Json()
                               : Json{{"call", wait->call},
                                      {"for_rank", wait->peer < 0 ? Json() : Json(wait->peer)},
                                      {"for_place", wait->place},
                                      {"seconds", wait->seconds}});
    return value;
  };
  Json value = to_json(team.stragglers, team.waits);
  value.add("id", team.id);
  value.add("program", team.program);
  value.add("state", state_of(team));
  value.add("calls_per_second", team.total.calls);
  value.add("bytes_per_second", team.total.bytes);
  value.add("algorithms", Json::list_of(team.rates, rate_to_json));
  value.add("here", Json::list_of(team.ranks, local_to_json));
  return value;
}

// Prometheus's text format, in which each metric's samples have to stand together.
class Metrics {
 public:
  struct Kind {
    std::string_view name;
    std::string_view type;
    std::string_view help;
  };
  using Labels = std::vector<std::pair<std::string_view, std::string>>;

  // Labels that every later sample has.
  void set_common(Labels labels) { common_ = std::move(labels); }

  void add(const Kind& kind, Labels labels, double value) {
    Metric& metric = metrics_[kind.name];
    metric.head = fmt::format("# HELP tutti_{0} {1}\n# TYPE tutti_{0} {2}\n", kind.name, kind.help,
                              kind.type);
    labels.insert(labels.begin(), common_.begin(), common_.end());
    metric.samples[join(labels, ",", [](const auto& each) {
      return fmt::format("{}=\"{}\"", each.first, escaped(each.second));
    })] = value;
  }

  std::string text() const {
    std::string text;
    for (const auto& [name, metric] : metrics_) {
      text += metric.head;
      for (const auto& [labels, value] : metric.samples)
        text +=
            fmt::format("tutti_{}{} {}\n", name, labels.empty() ? "" : "{" + labels + "}", value);
    }
    return text;
  }

 private:
  struct Metric {
    std::string head;
    std::map<std::string, double> samples;  // a collector refuses the same labels twice
  };

  static std::string escaped(std::string_view value) {
    std::string text;
    for (const char each : printable(value)) {
      if (each == '\\' || each == '"') text += '\\';
      text += each;
    }
    return text;
  }

  Labels common_;
  std::map<std::string_view, Metric> metrics_;
};

void add_metrics(Metrics& metrics, const WatchedTeam& team) {
  metrics.set_common({{"team", team.waits.name}, {"id", team.id}, {"program", team.program}});
  metrics.add({"team_ranks", "gauge", "The team's size."}, {}, team.waits.size);
  metrics.add({"team_stuck", "gauge", "1 if a rank has been in one wait for over a second."}, {},
              is_stuck(team) ? 1 : 0);
  metrics.add({"team_calls_per_second", "gauge", "Calls of its first rank on this host."}, {},
              team.total.calls);
  metrics.add({"team_bytes_per_second", "gauge", "The sizes of those calls."}, {},
              team.total.bytes);
  for (const AlgorithmUse& use : team.ranks.front().uses) {
    const Metrics::Labels labels{{"collective", use.collective}, {"algorithm", use.algorithm}};
    metrics.add({"calls_total", "counter", "Calls of the team's first rank on this host."}, labels,
                static_cast<double>(use.calls));
    metrics.add({"bytes_total", "counter", "The sizes of those calls."}, labels,
                static_cast<double>(use.bytes));
  }
  const Stragglers& found = team.stragglers;
  for (const RankCost& each : found.ranks) {
    const Metrics::Labels labels{{"rank", std::to_string(each.rank)},
                                 {"of_team", each.other_team.value_or("")},
                                 {"place", each.place}};
    metrics.add({"rank_cost_ratio", "gauge", "The share of the others' time that it costs."},
                labels, team.waits.seconds > 0 ? each.cost / team.waits.seconds : 0);
    metrics.add({"rank_slow", "gauge", "1 for the rank that holds the team up."}, labels,
                found.is_slow && each.cost == found.slowest->cost ? 1 : 0);
  }
  for (const RankSnapshot& each : team.ranks) {
    if (!each.held_up) continue;
    metrics.add({"rank_waiting_seconds", "gauge", "How long a stuck rank has been in its call."},
                {{"rank", std::to_string(each.rank)},
                 {"call", each.held_up->call},
                 {"for_rank", each.held_up->peer < 0 ? "" : std::to_string(each.held_up->peer)}},
                each.held_up->seconds);
  }
}

}  // namespace

std::string describe(const WatchedJobs& jobs) {
  std::string text = join(jobs.teams, "\n", describe_team);
  if (jobs.silent > 0) {
    text += fmt::format("{}{} {} not answered, and may be stopped.\n", text.empty() ? "" : "\n",
                        jobs.silent, jobs.silent == 1 ? "process has" : "processes have");
  }
  return text.empty() ? "No process of this user has a team on this host.\n" : text;
}

std::string to_json(const WatchedJobs& jobs) {
  const Json root = {{"teams", Json::list_of(jobs.teams, team_to_json)},
                     {"silent_processes", jobs.silent}};
  return root.dump() + "\n";
}

std::string to_prometheus(const WatchedJobs& jobs) {
  Metrics metrics;
  metrics.add({"silent_processes", "gauge", "Processes with a team that did not answer."}, {},
              jobs.silent);
  for (const WatchedTeam& team : jobs.teams) add_metrics(metrics, team);
  return metrics.text();
}

}  // namespace tutti
