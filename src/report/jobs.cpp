#include "report/jobs.h"

#include <algorithm>

namespace tutti {
namespace {

// What has been added since `before`, which is null for something new.
Waits waits_since(Waits waits, const Waits* before) {
  for (auto& [id, waited] : waits) {
    if (!before || !before->contains(id)) continue;
    waited.calls -= std::min(waited.calls, before->at(id).calls);
    waited.nanoseconds -= std::min(waited.nanoseconds, before->at(id).nanoseconds);
  }
  return waits;
}

void add_rates(WatchedTeam& team, const RankSnapshot& now, const RankSnapshot* before) {
  std::map<std::pair<std::string, std::string>, AlgorithmUse> earlier;
  if (before) {
    for (const AlgorithmUse& use : before->uses) earlier[{use.collective, use.algorithm}] = use;
  }
  for (const AlgorithmUse& use : now.uses) {
    const AlgorithmUse& old = earlier[{use.collective, use.algorithm}];
    if (use.calls <= old.calls || team.waits.seconds <= 0) continue;
    team.rates.push_back({use.collective, use.algorithm,
                          static_cast<double>(use.calls - old.calls) / team.waits.seconds,
                          static_cast<double>(use.bytes - old.bytes) / team.waits.seconds});
    team.total.calls += team.rates.back().calls;
    team.total.bytes += team.rates.back().bytes;
  }
}

struct Seen {
  const Snapshot* process;
  const RankSnapshot* rank;
};

// By team and rank. Teams that have yet to form have no id, and go by their names and sizes.
using TeamKey = std::tuple<std::string, int, uint64_t>;
std::map<TeamKey, std::multimap<int, Seen>> by_team(const HostSample& sample) {
  std::map<TeamKey, std::multimap<int, Seen>> teams;
  for (const Snapshot& process : sample.processes) {
    for (const RankSnapshot& rank : process.ranks)
      teams[{rank.team.name, rank.team.size, rank.team_id}].insert({rank.rank, {&process, &rank}});
  }
  return teams;
}

WatchedTeam watch_team(const std::multimap<int, Seen>& before,
                       const std::multimap<int, Seen>& now) {
  WatchedTeam team;
  for (const auto& [number, seen] : now) {
    const RankSnapshot& rank = *seen.rank;
    const auto found = before.find(number);
    const RankSnapshot* const old =
        found != before.end() && found->second.rank->id == rank.id ? found->second.rank : nullptr;
    if (team.ranks.empty()) {
      team.id = fmt::format("{:016x}", rank.team_id);
      team.program = seen.process->program;
      team.waits.name = rank.team.name;
      team.waits.size = rank.team.size;
      team.waits.seconds =
          old ? seen.process->taken_at - found->second.process->taken_at : rank.team.seconds;
      add_rates(team, rank, old);
    }
    team.waits.members.insert(rank.team.members.begin(), rank.team.members.end());
    team.waits.waits[rank.id] =
        waits_since(rank.team.waits.at(rank.id), old ? &old->team.waits.at(rank.id) : nullptr);
    team.ranks.push_back(rank);
  }
  return team;
}

}  // namespace

WatchedJobs compare_samples(const HostSample& before, const HostSample& after) {
  std::map<JobRankId, JobRankWaits> earlier;
  for (const Snapshot& each : before.processes)
    earlier.insert(each.job_ranks.begin(), each.job_ranks.end());
  JobWaits job;
  for (const Snapshot& each : after.processes) {
    for (const auto& [id, now] : each.job_ranks) {
      const JobRankWaits& old = earlier[id];
      job.ranks[id] = {now.total - std::min(now.total, old.total),
                       waits_since(now.waits, &old.waits)};
    }
  }

  WatchedJobs jobs{.silent = after.silent};
  auto teams_before = by_team(before);
  for (const auto& [key, ranks] : by_team(after)) {
    jobs.teams.push_back(watch_team(teams_before[key], ranks));
    job.teams.push_back(jobs.teams.back().waits);
  }
  for (WatchedTeam& team : jobs.teams) team.stragglers = find_stragglers(job, team.waits);
  std::ranges::stable_sort(jobs.teams, std::greater(),
                           [](const WatchedTeam& team) { return team.total.calls; });
  return jobs;
}

}  // namespace tutti
