// Ranks on other hosts that are late, stopped or dead.
#include "tests/harness/faults.h"
#include "tests/harness/limits.h"
#include "tests/harness/process.h"
#include "tests/harness/soak.h"
#include "tests/hosts/hosts.h"

namespace tutti::test {
namespace {

using LossAcrossHosts = HostsTest;

TeamPtr warm_world() {
  TeamPtr team = Rank::join(tutti_team_defaults());
  EXPECT_OK(tutti_barrier(team.get(), kNoStream));
  return team;
}

std::vector<int32_t> survivors_of(const TeamPtr& team) {
  std::vector<int32_t> ranks(tutti_team_size(team.get()));
  int32_t count = 0;
  EXPECT_OK(tutti_team_survivors(team.get(), ranks.data(), &count));
  ranks.resize(count);
  return ranks;
}

// The signal most likely finds rank 1 reading its connections.
TEST_F(LossAcrossHosts, ARankWhoseSignalHandlerExitsSaysSo) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer objects to exit in a signal's handler";
  on_hosts({0, 1}, [](Rank& rank) {
    const TeamPtr team = warm_world();
    if (rank.rank == 1) {
      std::signal(SIGALRM, [](int) { std::exit(0); });  // NOLINT(bugprone-signal-handler)
      ualarm(20'000, 0);
      while (tutti_team_status(team.get()) == TUTTI_OK) continue;
    }
    EXPECT_ERROR(tutti_barrier(team.get(), kNoStream), TUTTI_ERROR_PEER, "rank 1.* exited");
  });
}

// Its kernel still answers, so it outlasts the time in which a silent host is given up.
TEST_F(LossAcrossHosts, AStoppedRankIsLateAndItsNeighbourTellsItsLastCall) {
  const MemoryFile pid;
  const auto body = [&](Rank& rank) {
    setenv("TUTTI_HOST_TIMEOUT", "1", 1);
    const TeamPtr team = warm_world();
    if (rank.rank == 2) dprintf(pid.fd(), "%d", getpid());
    rank.meet();
    if (rank.rank == 2) stop_this_process();
    if (rank.rank == 1) {
      EXPECT_TRUE(eventually([&] { return tutti_team_status(team.get()) != TUTTI_OK; }));
      return;
    }
    char byte = 0;
    tutti_call_t call = tutti_call_of(TUTTI_RECV);
    call.peer = 2;
    call.output = tutti_buffer_t{&byte, 1};
    call.timeout = 3.5;
    EXPECT_ERROR(tutti_call(team.get(), &call, kNoStream), TUTTI_ERROR_TIMEOUT,
                 "for rank 2 .*pid " + pid.text() + "., whose last call was 1 .barrier.");
    kill(std::stoi(pid.text()), SIGKILL);
  };
  on_hosts({0, 1, 1}, body, 2);
}

TEST_F(LossAcrossHosts, ALateRankIsNamedAndNotThoseThatWaitForIt) {
  on_hosts({0, 1, 2, 3}, [](Rank& rank) {
    const TeamPtr team = warm_world();
    const TestCase problem({TUTTI_ALLREDUCE, 300'000, TUTTI_INT32}, rank.rank, rank.size);
    tutti_call_t call = problem.call();
    call.timeout = rank.rank == 0 ? 2 : 0;
    rank.meet();
    if (rank.rank != 2) {
      EXPECT_ERROR(tutti_call(team.get(), &call, kNoStream), TUTTI_ERROR_TIMEOUT,
                   "for rank 2 .*, whose last call was 1 .barrier.");
    }
    rank.meet();
  });
}

// Rank 1 destroys the team and rank 2 just exits, while the root waits for rank 3.
TEST_F(LossAcrossHosts, RanksThatHaveFinishedAndGoneAreNotMissed) {
  on_hosts({0, 1, 2, 3}, [](Rank& rank) {
    // It runs after Tutti's handler, and before a leak check that would find UCX's own.
    std::atexit([] { _exit(HasFailure() ? 1 : 0); });
    const TeamPtr team = warm_world();
    const TestCase problem({TUTTI_GATHER, 1}, rank.rank, rank.size);
    ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
    rank.meet();
    if (rank.rank == 3) sleep_ms(2000);
    EXPECT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
    EXPECT_TRUE(problem.solved());
    if (rank.rank == 2) std::exit(0);
  });
}

TEST_F(LossAcrossHosts, AllSurvivorsOfAHostThatDiesListTheSame) {
  on_hosts({0, 1, 1, 2}, [](Rank& rank) {
    const TeamPtr team = warm_world();
    rank.meet();
    if (rank.rank == 1 || rank.rank == 2) _exit(HasFailure() ? 1 : 0);
    EXPECT_ERROR(tutti_barrier(team.get(), kNoStream), TUTTI_ERROR_PEER, "rank [12]");
    const std::vector<int32_t> survivors = survivors_of(team);
    ASSERT_THAT(survivors, testing::ElementsAre(0, 3));
    tutti_team_options_t options = tutti_team_defaults();
    options.parent = team.get();
    options.members = survivors.data();
    options.size = 2;
    EXPECT_OK(tutti_barrier(Rank::join(options).get(), kNoStream));
  });
}

TEST_F(LossAcrossHosts, TeamsGiveBackWhatTheyHeld) {
  on_hosts({0, 1}, [](Rank& /*rank*/) { soak_teams(warm_world(), rounds(30, 5000)); });
}

}  // namespace
}  // namespace tutti::test
