// Launchers within launchers, and jobs that share their variables.
#include <fmt/core.h>

#include <cstdio>

#include "tests/harness/limits.h"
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
  if (const char* const spare = std::getenv("SPARE_DESCRIPTORS"))
    leave_descriptors(std::stoi(spare));
  const auto variables = all_variables();
  tutti_team_t* team = nullptr;
  const bool ran =
      tutti_team_create(nullptr, &team) == TUTTI_OK &&
      tutti_allreduce(team, kInPlace, &sum, 1, TUTTI_INT64, TUTTI_SUM, kNoStream) == TUTTI_OK;
  fmt::print(stderr, "{}\n", ran ? fmt::format("sum {}.", sum) : tutti_last_error());
  if (all_variables() != variables) fmt::print(stderr, "the variables have changed\n");
  tutti_team_destroy(team);
}

// Asks for a second team while the first is forming, and again afterwards.
TEST(Launchers, DISABLED_TwoTeams) {
  tutti_team_t* first = nullptr;
  tutti_team_t* second = nullptr;
  tutti_request_t* formed = nullptr;
  ASSERT_OK(tutti_team_create_async(nullptr, &first, &formed));
  if (tutti_team_create(nullptr, &second) != TUTTI_OK)
    fmt::print(stderr, "{}\n", tutti_last_error());
  ASSERT_OK(tutti_wait(formed));
  tutti_request_free(formed);
  if (!second) ASSERT_OK(tutti_team_create(nullptr, &second));
  for (tutti_team_t* each : {first, second}) {
    EXPECT_OK(tutti_barrier(each, kNoStream));
    tutti_team_destroy(each);
  }
}

TEST(Launchers, DISABLED_RankOneFails) {
  const int rank = tutti_team_rank(Rank::join(tutti_team_defaults()).get());
  if (rank == 1) std::exit(1);
  sleep_ms(30'000);
}

TEST(Launchers, DISABLED_ExitsWithItsTeamStanding) {
  const TeamPtr team = Rank::join(tutti_team_defaults());
  EXPECT_OK(tutti_barrier(team.get(), kNoStream));
  std::exit(0);
}

TEST(Launchers, AJobThatNeverDestroysItsTeamPrintsItsStatisticsAtExit) {
  const Outcome outcome =
      run({tool_path("tutti_run"), "-n", "2", own_binary(), "--gtest_also_run_disabled_tests",
           "--gtest_filter=*ExitsWithItsTeamStanding"},
          {{"TUTTI_STATS", "1"}});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, testing::ContainsRegex("barrier +shm/[a-z_]+ +1 calls"));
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

TEST(Launchers, ASizeThatTheBatchScriptExportedLeavesSlurmsRanksAlone) {
  const std::string srun =
      "for r in 0 1 2; do SLURM_PROCID=$r SLURM_STEP_NUM_TASKS=3 SLURM_STEP_TASKS_PER_NODE=3 "
      "SLURM_JOB_ID=$$ $rank & done; wait";
  for (const char* size : {"1", "3", "8"}) {
    for (const std::string& launch : {srun, kMpirun})
      EXPECT_EQ(run(script(launch), job({{"WORLD_SIZE", size}})).err, "sum 3.\nsum 3.\nsum 3.\n");
  }
  EXPECT_THAT(run(script("$rank"), job({{"WORLD_SIZE", "3"}})).err,
              HasSubstr("WORLD_SIZE is 3, and RANK is not set"));
}

TEST(Launchers, KubernetesServicesThatAreNamedLikeTuttiChangeNothing) {
  Environment pod = job({});
  pod["TUTTI_LOG_LEVEL"] = "warn";
  for (const std::string service : {"TUTTI", "TUTTI_HEAD"}) {
    pod[service + "_SERVICE_HOST"] = pod[service + "_PORT_80_TCP_ADDR"] = "10.0.0.1";
    pod[service + "_SERVICE_PORT"] = pod[service + "_SERVICE_PORT_HTTP"] = "80";
    pod[service + "_PORT"] = pod[service + "_PORT_80_TCP"] = "tcp://10.0.0.1:80";
  }
  EXPECT_EQ(run(script(kMpirun), pod).err, "sum 3.\nsum 3.\nsum 3.\n");
}

TEST(Launchers, MpichsMpiexecFormsItsTeamAlsoWhereSrunStartedItsProxy) {
  if (run({"mpiexec.hydra", "--version"}).status != 0) GTEST_SKIP() << "needs MPICH's mpiexec";
  // With fewer ranks on the host than in the job, they meet through PMI.
  for (const char* wrapper :
       {"", "env SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1", "env MPI_LOCALNRANKS=1"}) {
    const Outcome outcome = run(
        script(fmt::format(
            "exec mpiexec.hydra -launcher fork -hosts 127.0.0.1 -iface lo -n 3 {} $rank", wrapper)),
        job({}));
    EXPECT_EQ(outcome.err, "sum 3.\nsum 3.\nsum 3.\n") << wrapper;
    EXPECT_EQ(outcome.status, 0) << outcome.out;
  }
}

// Its peers might be waiting in MPI.
TEST(Launchers, MpiexecStillEndsAJobInWhichARankFails) {
  if (run({"mpiexec.hydra", "--version"}).status != 0) GTEST_SKIP() << "needs MPICH's mpiexec";
  const Outcome outcome =
      run(script("exec mpiexec.hydra -launcher fork -hosts 127.0.0.1 -iface lo -n 2 "
                 "env MPI_LOCALNRANKS=1 $rank --gtest_filter=Launchers.DISABLED_RankOneFails"),
          job({}), std::chrono::seconds(20));
  EXPECT_FALSE(outcome.timed_out);
  EXPECT_NE(outcome.status, 0);
}

class ThroughPmix : public testing::Test {
 protected:
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "PMIx is not clean under a sanitizer";
    if (!TUTTI_BUILT_WITH_PMIX) GTEST_SKIP() << "this build lacks PMIx";
    if (run({"mpirun", "--version"}).out.find("Open MPI") == std::string::npos)
      GTEST_SKIP() << "needs the mpirun of Open MPI";
  }

  // With fewer ranks on the host than in the job, they meet through PMIx.
  static Outcome launch(const std::string& command, const Environment& variables = {}) {
    return run(script("exec mpirun --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo "
                      "-np 2 env OMPI_COMM_WORLD_LOCAL_SIZE=1 " +
                      command),
               job(variables));
  }
};

TEST_F(ThroughPmix, TheVariablesStayAsTheyWere) {
  EXPECT_THAT(launch("$rank").err, AllOf(HasSubstr("sum 2."), Not(HasSubstr("changed"))));
}

TEST_F(ThroughPmix, AShortageOfDescriptorsIsAnError) {
  const Outcome outcome = launch("$rank", {{"SPARE_DESCRIPTORS", "2"}});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("descriptors for PMIx"));
}

TEST_F(ThroughPmix, ASecondTeamIsRefusedWhileTheFirstIsForming) {
  const Outcome outcome = launch("$rank --gtest_filter=Launchers.DISABLED_TwoTeams");
  EXPECT_EQ(outcome.status, 0) << outcome.out;
  EXPECT_THAT(outcome.err, HasSubstr("another team is still forming"));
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
