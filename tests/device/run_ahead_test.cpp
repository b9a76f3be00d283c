// Rooted calls that run ahead, in a team that mixes memory.
#include "tests/harness/run_ahead.h"

#include "tests/device/device.h"

namespace tutti::test {
namespace {

using RunAheadOnDevices = DeviceTest;

Memory& host_memory_for(const Rank& rank, int which) {
  return rank.rank == which ? host_memory() : device_memory();
}

TEST_F(RunAheadOnDevices, ARankGoesOnWithoutThoseWhoseDataItDoesNotNeed) {
  on_devices(3, [](Rank& rank) { go_on_without_a_rank(rank, device_memory(), true); });
}

TEST_F(RunAheadOnDevices, RandomCallsAreRight) {
  on_devices(3, [](Rank& rank) {
    for (const int which : {-1, 1})
      solve_random_calls_ahead(rank, host_memory_for(rank, which), true, kFindsRaces ? 16 : 60);
  });
}

TEST_F(RunAheadOnDevices, ShortCallsAreRightWhereOneRankIsOnAGpu) {
  on_devices(3, [](Rank& rank) {
    solve_short_calls(rank, rank.rank == 1 ? device_memory() : host_memory(), true, 56);
  });
}

TEST_F(RunAheadOnDevices, AReceiveMayBeLongerThanItsSend) {
  on_devices(3, [](Rank& rank) {
    for (const int which : {-1, 0}) take_less_than_was_expected(rank, host_memory_for(rank, which));
  });
}

TEST_F(RunAheadOnDevices, LongCallsStayOnTheGpu) {
  on_devices(3, [](Rank& rank) {
    const TeamPtr team = team_that_runs_ahead(rank);
    for (const tutti_collective_t collective : kRootedCalls) {
      const TestCase problem({.collective = collective, .count = 90'000, .least_count = 70'000},
                             rank.rank, rank.size, device_memory());
      ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
      EXPECT_TRUE(problem.solved());
      EXPECT_THAT(tutti_team_last_choice(team.get()), testing::StartsWith("cuda/"));
    }
  });
}

}  // namespace
}  // namespace tutti::test
