// Launchers within launchers, and jobs that share their variables.
#include <fmt/core.h>

#include <cstdio>

#include "tests/harness/paths.h"
#include "tests/harness/process.h"
#include "tests/harness/ranks.h"

namespace tutti::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

// The program that the others launch. It prints its job's sum of $ADDEND, or the error.
TEST(Launchers, DISABLED_Rank) {
  const char* const text = std::getenv("ADDEND");
  int64_t sum = text ? std::strtol(text, nullptr, 10) : 1;
  tutti_team_t* team = nullptr;
  const bool ran =
      tutti_team_create(nullptr, &team) == TUTTI_OK &&
      tutti_allreduce(team, kInPlace, &sum, 1, TUTTI_INT64, TUTTI_SUM, kNoStream) == TUTTI_OK;
  fmt::print(stderr, "{}\n", ran ? fmt::format("sum {}.", sum) : tutti_last_error());
  tutti_team_destroy(team);
}

// A shell script, in which `$rank` runs one.
std::vector<std::string> script(const std::string& text) { return {"sh", "-c", text}; }

Environment job(Environment variables) {
  variables["rank"] = own_binary().string() +
                      " --gtest_also_run_disabled_tests --gtest_filter=Launchers.DISABLED_Rank";
  variables.try_emplace("MASTER_PORT", std::to_string(10'000 + getpid() % 10'000));
  variables.try_emplace("TUTTI_TIMEOUT", "30");
  variables["TUTTI_LOG_LEVEL"] = "off";
  return variables;
}

const std::string kMpirun =
    "for r in 0 1 2; do OMPI_COMM_WORLD_RANK=$r OMPI_COMM_WORLD_SIZE=3 PMIX_NAMESPACE=$$ $rank & "
    "done; wait";

TEST(Launchers, AnMpirunInsideAPodCounts) {
  const Outcome outcome = run(script(kMpirun), job({{"RANK", "0"}, {"WORLD_SIZE", "1"}}));
  EXPECT_EQ(outcome.err, "sum 3.\nsum 3.\nsum 3.\n");
}

TEST(Launchers, AnMpirunInsideOneOfSeveralPodsIsRefused) {
  const Environment pod = {{"RANK", "0"}, {"WORLD_SIZE", "2"}, {"TUTTI_TIMEOUT", "0.1"}};
  EXPECT_THAT(run(script(kMpirun), job(pod)).err,
              HasSubstr("WORLD_SIZE is 2, and OMPI_COMM_WORLD_SIZE is 3"));
}

TEST(Launchers, AJobOfOneInsideAnotherLaunchersRankCounts) {
  const Environment outer = {{"SLURM_PROCID", "1"}, {"SLURM_STEP_NUM_TASKS", "3"}};
  EXPECT_EQ(run(script("RANK=0 WORLD_SIZE=1 $rank & wait"), job(outer)).err, "sum 1.\n");
}

TEST(Launchers, AreBothNamedWhereNothingTellsWhichCounts) {
  for (const char* other : {"OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PMI_SIZE"}) {
    const std::string line = fmt::format("RANK=0 WORLD_SIZE=1 {}=3 $rank & wait", other);
    EXPECT_THAT(run(script(line), job({})).err,
                AllOf(HasSubstr("WORLD_SIZE is 1"), HasSubstr(fmt::format("{} is 3", other))));
  }
}

// The ranks that come first are of different jobs.
TEST(Launchers, TwoScriptsWithOnePortNeverShareATeam) {
  const auto two_ranks = [](int first) {
    return script(fmt::format("RANK={} $rank & sleep 0.1; RANK={} $rank & wait", first, 1 - first));
  };
  for (const Environment& way :
       {Environment{}, Environment{{"MASTER_ADDR", "127.0.0.1"}, {"LOCAL_WORLD_SIZE", "1"}}}) {
    Environment variables = job(way);
    variables["WORLD_SIZE"] = "2";
    variables["TUTTI_INTERFACE"] = "lo";
    variables["TUTTI_TIMEOUT"] = "3";
    Process ones(two_ranks(0), variables);
    variables["ADDEND"] = "100";
    Process hundreds(two_ranks(1), variables);
    EXPECT_THAT(ones.wait().err + hundreds.wait().err, Not(HasSubstr("sum 101.")));
  }
}

TEST(Launchers, RanksFromDifferentShellsFormATeam) {
  Process first(script("RANK=0 $rank & wait"), job({{"WORLD_SIZE", "2"}}));
  Process second(script("RANK=1 $rank & wait"), job({{"WORLD_SIZE", "2"}}));
  EXPECT_EQ(first.wait().err + second.wait().err, "sum 2.\nsum 2.\n");
}

}  // namespace
}  // namespace tutti::test
