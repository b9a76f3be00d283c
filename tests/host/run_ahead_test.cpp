// Rooted calls that run ahead, through shared memory.
#include "tests/harness/run_ahead.h"

#include "tests/harness/environment.h"

namespace tutti::test {
namespace {

TEST(RunAhead, ARankGoesOnWithoutThoseWhoseDataItDoesNotNeed) {
  for (const bool mixes : {false, true})
    on_threads(3, [&](Rank& rank) { go_on_without_a_rank(rank, host_memory(), mixes); });
}

TEST(RunAhead, RandomCallsAreRight) {
  for (const int size : {1, 2, 5}) {
    for (const bool mixes : {false, true}) {
      on_threads(size, [&](Rank& rank) {
        solve_random_calls_ahead(rank, host_memory(), mixes, kFindsRaces ? 24 : 120);
      });
    }
  }
}

// Pieces of all lengths go round the rings several times, and the senders fill them.
TEST(RunAhead, TheWindowIsBounded) {
  for (const tutti_collective_t collective : {TUTTI_BCAST, TUTTI_GATHER}) {
    constexpr int kCalls = 1500;
    std::atomic<int> made = 0;
    on_threads(3, [&](Rank& rank) {
      const TeamPtr team = team_that_runs_ahead(rank);
      const int sender = collective == TUTTI_BCAST ? 0 : 1;
      if (rank.rank == 1 - sender) {
        while (made < 100) sleep_ms(1);
        sleep_ms(30);
        EXPECT_LT(made, kCalls);
      }
      for (int i = 0; i < kCalls; ++i, made += rank.rank == sender ? 1 : 0) {
        const TestCase problem({collective, i * 37 % 1100}, rank.rank, rank.size);
        ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
        ASSERT_TRUE(problem.solved());
      }
    });
  }
}

TEST(RunAhead, AReceiveMayBeLongerThanItsSend) {
  for (const char* checks : {"0", "1"}) {
    const ScopedVariable check("TUTTI_CHECK", checks);
    on_threads(3, [](Rank& rank) { take_less_than_was_expected(rank, host_memory()); });
  }
}

TEST(RunAhead, AMismatchIsNamedLaterOrAtTheEnd) { on_threads(3, name_mismatches_ahead); }

TEST(RunAhead, ARootMayLeaveBeforeTheOthersHaveCome) {
  on_processes(3, [](Rank& rank) {
    TeamPtr team = team_that_runs_ahead(rank);
    const TestCase problem({TUTTI_BCAST, 1000}, rank.rank, rank.size);
    if (rank.rank != 0) rank.meet();
    EXPECT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
    EXPECT_TRUE(problem.solved());
    EXPECT_OK(tutti_team_destroy(team.release()));
    if (rank.rank == 0) rank.meet();
  });
}

}  // namespace
}  // namespace tutti::test
