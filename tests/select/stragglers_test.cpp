// What is made of given waits: whom they are traced to, who is warned of, and how that is shown.
#include "report/stragglers.h"

#include <gmock/gmock.h>

#include "core/fault/complaints.h"
#include "report/jobs.h"
#include "report/slow_causes.h"
#include "report/trace.h"

namespace tutti::test {
namespace {

using testing::AllOf;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pointwise;

// A job of one second, whose ranks' ids are their numbers in its first team.
class GivenJob {
 public:
  explicit GivenJob(JobRankId size) {
    std::vector<JobRankId> all(size);
    for (JobRankId id = 0; id < size; ++id) all[id] = id;
    add_team("world", all);
  }

  size_t add_team(const std::string& name, const std::vector<JobRankId>& ids) {
    TeamWaits& team = job.teams.emplace_back(TeamWaits{name, static_cast<int>(ids.size()), 1});
    for (const JobRankId id : ids) {
      team.members[id] = {static_cast<int>(team.waits.size()), fmt::format("pid {}", id)};
      team.waits[id];
      job.ranks[id];
    }
    return job.teams.size() - 1;
  }

  void wait(JobRankId waiter, JobRankId awaited, double seconds, size_t team = 0) {
    const auto nanoseconds = static_cast<uint64_t>(seconds * 1e9);
    job.teams[team].waits[waiter][awaited] = {nanoseconds / 1'000'000, nanoseconds};
    job.ranks[waiter].waits[awaited].nanoseconds += nanoseconds;
    job.ranks[waiter].total += nanoseconds;
  }

  Stragglers found(size_t team = 0) const { return find_stragglers(job, job.teams[team]); }
  void expect_costs(const std::vector<double>& expected, size_t team = 0) const {
    std::vector<double> costs;
    for (const RankCost& each : found(team).ranks) costs.push_back(each.cost);
    EXPECT_THAT(costs, Pointwise(DoubleNear(1e-6), expected));
  }

  JobWaits job;
};

TEST(Tracing, TwoRanksThatAreLateInTurnEachKeepTheirCost) {
  GivenJob given(4);
  for (const JobRankId waiter : {0, 1, 2, 3}) {
    if (waiter != 2) given.wait(waiter, 2, 0.35);
    if (waiter != 3) given.wait(waiter, 3, 0.15);
  }
  given.expect_costs({0, 0, 0.35, 0.15});
  EXPECT_THAT(describe(given.found(), given.job.teams[0]),
              AllOf(HasSubstr("in 1.00 s: rank 2 (pid 2) is slow\n"),
                    HasSubstr("2         350  70%     350.0 ms      350.0 ms  35%  pid 2\n")));
}

TEST(Tracing, ADelayIsFollowedThroughAnotherTeamToARankOutsideThisOne) {
  GivenJob given(4);
  const size_t data = given.add_team("data", {0, 2});
  given.wait(0, 2, 0.5, data);
  given.wait(2, 3, 0.4, given.add_team("tensor", {2, 3}));
  given.expect_costs({0, 0.1, 0.2}, data);
  EXPECT_EQ(name_of(*given.found(data).slowest), "rank 3 of \"world\" (pid 3)");
}

TEST(Tracing, ADelayIsFollowedAlongAPipeline) {
  GivenJob given(16);
  for (JobRankId stage = 1; stage < 16; ++stage) given.wait(stage, stage - 1, 0.3);
  std::vector<double> expected(16);
  expected[0] = 0.3;
  given.expect_costs(expected);
  EXPECT_TRUE(given.found().is_slow);
}

// One batch goes forwards and back, so each stage waits while the others work.
TEST(Tracing, NoStageOfAnEvenPipelineIsSlow) {
  GivenJob given(4);
  for (JobRankId stage = 0; stage < 4; ++stage) {
    if (stage > 0) given.wait(stage, stage - 1, 0.25 * static_cast<double>(stage));
    if (stage < 3) given.wait(stage, stage + 1, 0.25 * static_cast<double>(3 - stage));
  }
  given.expect_costs({0.25, 0.25, 0.25, 0.25});
  EXPECT_FALSE(given.found().is_slow);
}

// Gives the first verdict on a complaint each `period`, from one that waits 60% of its time.
std::optional<double> verdict_within(int rounds, double own_share, double period = 1) {
  Complaints complaints;
  for (int round = 1; round <= rounds; ++round) {
    const Clock::time_point now(std::chrono::milliseconds(std::lround(1000 * period * round)));
    const auto waited = static_cast<uint64_t>(own_share * period * round * 1e9);
    if (const auto cost = complaints.hear({50, 60, 1}, now, waited)) return cost;
  }
  return std::nullopt;
}

TEST(Complaining, OnlyARankThatWaitsLessThanItsAccuserForThreeRoundsInARowIsSlow) {
  EXPECT_NEAR(verdict_within(3, 0).value_or(0), 0.5, 1e-6);
  EXPECT_NEAR(verdict_within(3, 0.4).value_or(0), 0.2, 1e-6);
  EXPECT_FALSE(verdict_within(2, 0));
  EXPECT_FALSE(verdict_within(100, 0.55));
  EXPECT_FALSE(verdict_within(100, 0, 5));
}

Affinity bound_to(int rank, int cpu) {
  Affinity affinity{rank};
  CPU_SET(cpu, &affinity.cpus);
  return affinity;
}

TEST(SlowCauses, AreNamedOnlyWhereTheMachineShowsThem) {
  SlowRankFacts facts{1, {bound_to(0, 0), bound_to(1, 1)}, 0.05, GpuInfo{.cpus = "0-7"}};
  facts.throttling = GpuThrottling{345, 1980};  // as when it is idle
  EXPECT_THAT(likely_causes(facts), IsEmpty());
  facts.throttling->reasons = {"heat"};
  facts.gpu->cpus = "8-15";
  facts.cpu_wait = 0.5;
  EXPECT_THAT(likely_causes(facts),
              ElementsAre("its GPU's clock is lowered to 345 of 1980 MHz by heat",
                          HasSubstr("shares a core with other work, and waits for it 50%"),
                          HasSubstr("far from its GPU, whose own CPUs are 8-15")));
  facts.affinities[0] = bound_to(0, 1);
  EXPECT_EQ(likely_causes(facts)[1], "it shares its 1 CPU with rank 0");
}

// Rank 0 of two, as it answers at that second.
HostSample sample_at(uint64_t second, const std::string& name) {
  RankSnapshot rank{.team_id = 7, .id = 10};
  rank.team.name = name;
  rank.team.size = 2;
  rank.team.members[10] = {0, "a, pid 1"};
  rank.team.members[11] = {1, "b, pid 2"};
  rank.team.waits[10][11] = {100 * second, 250'000'000 * second};
  rank.uses.push_back({"allreduce", "cuda/packet", 1000 * second, 2'000'000'000 * second});
  Snapshot process{name, static_cast<double>(second)};
  process.ranks.push_back(rank);
  HostSample sample;
  sample.processes.push_back(parse_snapshot(to_json(process)));
  return sample;
}

TEST(Watching, ShowsRatesBetweenTwoLooksAndKeepsNamesAsText) {
  const std::string name = "a\"} 1\n\\\x1b[2J\xc2\x9b\xff";
  const WatchedJobs jobs = compare_samples(sample_at(5, name), sample_at(7, name));
  const std::string shown = "a\"} 1 \\ [2J \xef\xbf\xbd";
  EXPECT_THAT(
      describe(jobs),
      AllOf(HasSubstr(fmt::format("team \"{0}\" of {0}, 1 of 2 ranks here: running\n", shown)),
            HasSubstr("1000 calls/s      2.000 GB/s\n"),
            HasSubstr("rank 1 (b, pid 2) is slow: it costs the others 25% of their time")));
  const Json team = Json::parse(to_json(jobs)).list("teams")[0];
  EXPECT_EQ(team.at("team").text(), shown);
  EXPECT_EQ(team.at("slow").at("last_arrivals").count(), 200U);
  EXPECT_THAT(to_prometheus(jobs),
              AllOf(HasSubstr("\ntutti_team_calls_per_second{team=\"a\\\"} 1 \\\\ [2J "),
                    HasSubstr("rank=\"1\",of_team=\"\",place=\"b, pid 2\"} 0.25\n")));
}

TEST(Watching, ALongWaitThatHasJustEndedCostsNoMoreThanAllTheTime) {
  HostSample after = sample_at(20, "a");
  after.processes[0].taken_at = 2;
  EXPECT_THAT(describe(compare_samples(sample_at(1, "a"), after)), HasSubstr(" 100% of their"));
}

// Rank 1's clock is an hour ahead, and rank 2 has left no record.
TEST(Traces, LinkEachWaitToTheLateRankWithNoCommonClock) {
  std::vector<RecordFile> records(2);
  for (const int rank : {0, 1}) {
    records[rank] = RecordFile{.team = "t", .id = "1", .size = 3, .rank = rank};
    const uint64_t ended = 1'000'000 + rank * uint64_t{3'600'000'000'000};
    records[rank].waits.push_back({"allreduce", 9, false, 2, ended, rank == 0 ? 50'000U : 20'000U});
  }
  std::vector<std::string> events;
  const Json trace = Json::parse(trace_of(records));
  for (const Json& each : trace.list("traceevents")) {
    if (each.at("ph").text() == "M") continue;
    events.push_back(fmt::format("{} {} on {} at {}", each.at("ph").text(),
                                 each.find("id") ? each.at("id").scalar : each.at("name").text(),
                                 each.at("pid").count(), each.at("ts").real()));
  }
  EXPECT_THAT(events,
              ElementsAre("X waits for rank 2 (no record) on 1 at 0", "f 1 on 1 at 49.5",
                          "X waits for rank 2 (no record) on 2 at 30", "f 2 on 2 at 49.8",
                          "X late for allreduce on 3 at 0", "s 1 on 3 at 0", "s 2 on 3 at 0"));
}

}  // namespace
}  // namespace tutti::test
