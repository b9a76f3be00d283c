// Calls take effect in the order issued, whichever streams they use, and no start waits for a peer.
#include <list>
#include <thread>

#include "tests/device/device.h"
#include "tests/harness/environment.h"

namespace tutti::test {
namespace {

using DeviceOrder = DeviceTest;

// Call 2 gathers call 1's output, and call 3 that of call 2. Only the team's order connects them.
TEST_F(DeviceOrder, ACallFollowsTheOneBeforeOnAnotherStream) {
  on_devices(2, [](Rank& rank) {
    const auto first = new_stream();
    const auto second = new_stream();
    for_each_algorithm(rank, [&](tutti_team_options_t options, const std::string& /*algorithm*/) {
      const TeamPtr team = Rank::join(options);
      ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
      std::vector<int32_t> values(1 + 2 + 4 + 8, -1);
      values[0] = 10 + rank.rank;
      const auto memory = device_memory().allocate(values.size() * 4);
      device_memory().copy(memory.get(), values.data(), values.size() * 4);
      auto* const at = reinterpret_cast<int32_t*>(memory.get());
      first->delay(50);
      ASSERT_OK(tutti_allgather(team.get(), at, at + 1, 1, TUTTI_INT32, first->handle()));
      ASSERT_OK(tutti_allgather(team.get(), at + 1, at + 3, 2, TUTTI_INT32, second->handle()));
      ASSERT_OK(tutti_allgather(team.get(), at + 3, at + 7, 4, TUTTI_INT32, kNoStream));
      device_memory().copy(values.data(), at + 7, 8 * 4);
      values.resize(8);
      EXPECT_THAT(values, testing::ElementsAre(10, 11, 10, 11, 10, 11, 10, 11));
    });
  });
}

TEST_F(DeviceOrder, AHostBarrierEndsAfterTheStreamCallBeforeIt) {
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    const TeamPtr team = rank.team();
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_HOST));
    const TestCase problem({.count = 1000}, rank.rank, rank.size, device_memory());
    stream->delay(50);
    ASSERT_OK(tutti_call(team.get(), &problem.call(), stream->handle()));
    ASSERT_OK(tutti_barrier(team.get(), kNoStream));
    EXPECT_TRUE(problem.solved());
  });
}

// Rank 1 begins only when rank 0 has issued everything, and rank 0 then waits outside Tutti.
TEST_F(DeviceOrder, AStreamCallBehindAHostRequestDoesNotWaitForAPeer) {
  if (launches_block()) GTEST_SKIP() << "CUDA_LAUNCH_BLOCKING makes every launch wait";
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    const TeamPtr team = rank.team();
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_HOST));
    const TestCase on_host({.count = 500'000}, rank.rank, rank.size);
    const TestCase on_device({.count = 1000}, rank.rank, rank.size, device_memory());
    const RequestPtr request = prepare(team, on_host.call());
    if (rank.rank == 1) rank.meet();
    ASSERT_OK(tutti_start(request.get(), kNoStream));
    ASSERT_OK(tutti_call(team.get(), &on_device.call(), stream->handle()));
    if (rank.rank == 0) rank.meet();
    stream->finish();
    EXPECT_TRUE(on_host.solved());
    EXPECT_TRUE(on_device.solved());
  });
}

TEST_F(DeviceOrder, AStreamCallOnHostMemoryIsInTheStreamsOrder) {
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    const TeamPtr team = rank.team();
    const auto pinned = pinned_memory().allocate(6 * sizeof(int32_t));
    auto* const at = reinterpret_cast<int32_t*>(pinned.get());
    std::fill_n(at, 6, -1);
    at[0] = 10 + rank.rank;
    stream->delay(50);
    stream->copy(at + 1, at, 4);
    ASSERT_OK(tutti_allgather(team.get(), at + 1, at + 2, 1, TUTTI_INT32, stream->handle()));
    stream->copy(at + 4, at + 2, 8);
    stream->finish();
    EXPECT_THAT(std::vector(at + 4, at + 6), testing::ElementsAre(10, 11));
    EXPECT_STREQ(tutti_team_last_choice(team.get()), "shm/pairwise");
  });
}

// Rank 0 never tests, so set-up and all the calls go on in the background.
TEST_F(DeviceOrder, TheFirstRequestsStartWithoutAPeerAndRunWithoutTheCaller) {
  on_devices(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    std::list<TestCase> problems;
    std::vector<RequestPtr> requests;
    for (int i = 0; i < 40; ++i) {
      problems.emplace_back(Spec{.count = 1 + i * 3001}, rank.rank, rank.size,
                            i % 5 == 4 ? host_memory() : device_memory());
      requests.push_back(prepare(team, problems.back().call()));
    }
    if (rank.rank == 1) rank.meet();
    for (const RequestPtr& each : requests) ASSERT_OK(tutti_start(each.get(), kNoStream));
    if (rank.rank == 0) rank.meet();
    if (rank.rank == 1) ASSERT_OK(tutti_wait(requests.back().get()));
    rank.meet();
    for (const RequestPtr& each : requests) ASSERT_OK(tutti_wait(each.get()));
    for (const TestCase& each : problems) EXPECT_TRUE(each.solved());
  });
}

// The calls are large, so each team's kernel takes its whole grid.
TEST_F(DeviceOrder, TwoTeamsStartedInOppositeOrderFinishWhileAThirdIsMade) {
  on_devices(8, [](Rank& rank) {
    struct Side {
      TeamPtr team;
      TestCase problem;
      std::unique_ptr<Stream> stream = new_stream();
    };
    const int64_t unit = kFindsRaces ? 10'000 : 100'000;
    Side sides[] = {{rank.team(), {{.count = 3 * unit}, rank.rank, rank.size, device_memory()}},
                    {rank.team(), {{.count = 4 * unit}, rank.rank, rank.size, device_memory()}}};
    const TestCase third_problem({.count = 10}, rank.rank, rank.size, device_memory());
    for (Side& each : sides) ASSERT_OK(tutti_team_prepare(each.team.get(), TUTTI_MEMORY_CUDA));
    const auto work = [](Side& side) {
      for (int i = 0; i < 5; ++i) {
        ASSERT_OK(tutti_call(side.team.get(), &side.problem.call(), side.stream->handle()));
        side.stream->finish();
      }
    };
    std::jthread early(work, std::ref(sides[rank.rank % 2]));
    sleep_ms(50);
    std::jthread late(work, std::ref(sides[1 - rank.rank % 2]));
    const TeamPtr third = rank.team();
    ASSERT_OK(tutti_call(third.get(), &third_problem.call(), kNoStream));
    early.join();
    late.join();
    for (const Side& each : sides) EXPECT_TRUE(each.problem.solved());
    EXPECT_TRUE(third_problem.solved());
  });
}

// As MPI allows for communicators. Behind a kernel that waits, a hardware queue holds up all teams.
TEST_F(DeviceOrder, TeamsThatMixMemoryMayBeStartedInAnyOrderOnOneHardwareQueue) {
  const ScopedVariable queues("CUDA_DEVICE_MAX_CONNECTIONS", "1");
  on_devices(3, [](Rank& rank) {
    std::list<TeamPtr> teams;
    std::list<TestCase> problems;
    std::vector<RequestPtr> requests;
    for (int each = 0; each < 6; ++each) {
      tutti_team_options_t options = rank.options();
      options.flags = TUTTI_TEAM_MIXED_MEMORY;
      options.timeout = 10;
      const Spec spec{each % 2 == 0 ? TUTTI_ALLGATHER : TUTTI_ALLTOALL, 10 << 3 * each};
      requests.push_back(
          prepare(teams.emplace_back(Rank::join(options)),
                  problems.emplace_back(spec, rank.rank, rank.size, device_memory()).call()));
    }
    std::mt19937 own(rank.rank);
    for (int round = 0; round < 5; ++round) {
      for (TestCase& problem : problems) problem.refill();
      std::ranges::shuffle(requests, own);
      for (const RequestPtr& each : requests) ASSERT_OK(tutti_start(each.get(), kNoStream));
      for (const RequestPtr& each : requests) ASSERT_OK(tutti_wait(each.get()));
      for (const TestCase& problem : problems) EXPECT_TRUE(problem.solved());
    }
  });
}

}  // namespace
}  // namespace tutti::test
