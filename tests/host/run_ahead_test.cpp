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
  for (const tutti_collective_t collective :
       {TUTTI_BCAST, TUTTI_GATHER, TUTTI_GATHERV, TUTTI_SCATTERV}) {
    constexpr int kCalls = 1500;
    std::atomic<int> made = 0;
    on_threads(3, [&](Rank& rank) {
      const TeamPtr team = team_that_runs_ahead(rank);
      const int sender = contains(kOutOfRoot, collective) ? 0 : 1;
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

// A receiver that comes late finds all there, and takes it by the short way.
TEST(RunAhead, AGathervThatFindsItsDataThereTakesNoMoreThanFits) {
  on_threads(2, [](Rank& rank) {
    const TeamPtr team = team_that_runs_ahead(rank);
    const int64_t rooms[] = {2, 3};
    const int64_t places[] = {0, 2};
    for (const int64_t sent : {3, 2, 0, 4}) {
      std::vector<uint8_t> input(4, 1 + rank.rank);
      std::vector<uint8_t> output(6, 0);
      tutti_call_t call = tutti_call_of(TUTTI_GATHERV);
      call.input = {input.data(), rank.rank == 0 ? 2 : sent};
      call.output = {output.data(), 0, rooms, places};
      if (rank.rank == 0) rank.meet();
      const tutti_status_t status = tutti_call(team.get(), &call, kNoStream);
      if (rank.rank == 1) {
        rank.meet();
        continue;
      }
      std::vector<uint8_t> expected{1, 1, 0, 0, 0, 0};
      std::fill_n(&expected[2], sent, 2);
      EXPECT_EQ(status, sent <= 3 ? TUTTI_OK : TUTTI_ERROR_MISMATCH);
      if (sent <= 3) EXPECT_EQ(output, expected);
      EXPECT_EQ(output.back(), 0);
    }
    rank.meet();
  });
}

TEST(RunAhead, AGathervWhoseBlocksOverlapIsRefusedThoughItsDataIsThere) {
  on_threads(2, [](Rank& rank) {
    const TeamPtr team = team_that_runs_ahead(rank);
    const int64_t rooms[] = {2, 2};
    int64_t places[] = {0, 1};
    uint8_t input[2] = {};
    uint8_t output[4] = {};
    tutti_call_t call = tutti_call_of(TUTTI_GATHERV);
    call.input = {input, 2};
    call.output = {output, 0, rooms, places};
    if (rank.rank == 0) {
      rank.meet();
      EXPECT_ERROR(tutti_call(team.get(), &call, kNoStream), TUTTI_ERROR_ARGUMENT, "overlap");
      places[1] = 2;
    }
    EXPECT_OK(tutti_call(team.get(), &call, kNoStream));
    if (rank.rank == 1) rank.meet();
  });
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
