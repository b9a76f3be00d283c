// What `copy_engine` has to do by other means than a kernel.
#include "tl/cuda/algorithms/copy_engine.h"

#include "tests/device/forms.h"

namespace tutti::test {
namespace {

using DeviceCopyEngine = DeviceTest;

TeamPtr team_of_copies(Rank& rank) {
  TeamPtr team = rank.team("cuda=@copy_engine");
  EXPECT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
  return team;
}

TEST_F(DeviceCopyEngine, ACallOfMoreThanTheStageGoesRoundAgain) {
  on_devices(2, [](Rank& rank) {
    const TeamPtr team = team_of_copies(rank);
    const auto stream = new_stream();
    TestCase problem({.collective = TUTTI_ALLTOALL,
                      .count = cuda_tl::CopyEngine::kStagingBytes / 2 / 8 + 1,
                      .type = TUTTI_UINT64,
                      .in_place = true},
                     rank.rank, rank.size, device_memory());
    solve(team, problem, rank.rank == 0 ? Form::graph : Form::stream, *stream);
    EXPECT_STREQ(tutti_team_last_choice(team.get()), "cuda/copy_engine");
  });
}

TEST_F(DeviceCopyEngine, AMismatchBetweenReplaysIsNamed) {
  on_devices(3, [](Rank& rank) {
    const TeamPtr team = team_of_copies(rank);
    const auto stream = new_stream();
    const TestCase problem({.count = 100, .type = rank.rank == 1 ? TUTTI_INT32 : TUTTI_FLOAT32},
                           rank.rank, rank.size, device_memory());
    const auto replay = stream->capture(
        [&] { ASSERT_OK(tutti_call(team.get(), &problem.call(), stream->handle())); });
    rank.meet();
    replay();
    stream->finish();
    EXPECT_ERROR(tutti_team_status(team.get()), TUTTI_ERROR_MISMATCH, "type is .*int32 on rank 1");
    EXPECT_TRUE(problem.in_bounds());
  });
}

// Rank 1's failure releases rank 0's stream too, sooner than rank 0 would look for news.
TEST_F(DeviceCopyEngine, AStreamThatAPeerReleasesIsNoSuccess) {
  on_devices(2, [](Rank& rank) {
    for (int round = 0; round < 3; ++round) {
      const TeamPtr team = team_of_copies(rank);
      const TestCase problem({.count = 64}, rank.rank, rank.size, device_memory());
      rank.meet();
      if (rank.rank == 0) {
        EXPECT_ERROR(tutti_call(team.get(), &problem.call(), kNoStream), TUTTI_ERROR_PEER,
                     "rank 1 reports");
      } else {
        sleep_ms(5 + 7 * round);
        ASSERT_OK(tutti_team_abort(team.get()));
      }
      rank.meet();
    }
  });
}

TEST_F(DeviceCopyEngine, WhatAFailedReceiveLeftIsNotPassedOnAsGood) {
  if (launches_block()) GTEST_SKIP() << "CUDA_LAUNCH_BLOCKING makes every launch wait";
  on_devices(3, [](Rank& rank) {
    const TeamPtr team = team_of_copies(rank);
    const auto stream = new_stream();
    const TestCase problem({TUTTI_BCAST, 200}, rank.rank, rank.size, device_memory());
    const auto letter = device_memory().allocate(200);
    rank.meet();
    if (rank.rank == 0)
      tutti_recv(team.get(), letter.get(), 200, TUTTI_UINT8, 1, 0, stream->handle());
    if (rank.rank == 1)
      tutti_send(team.get(), letter.get(), 100, TUTTI_UINT8, 0, 0, stream->handle());
    tutti_call(team.get(), &problem.call(), stream->handle());
    stream->finish();
    EXPECT_ERROR(tutti_team_status(team.get()), TUTTI_ERROR_MISMATCH, "rank 1 sends");
  });
}

}  // namespace
}  // namespace tutti::test
