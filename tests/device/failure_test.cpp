// A call on device memory that cannot end well ends all the same, and its stream drains.
#include "tests/device/device.h"

namespace tutti::test {
namespace {

using DeviceFailure = DeviceTest;

TEST_F(DeviceFailure, DifferentCountsAreNamedAndNothingIsWrittenOutOfBounds) {
  on_devices(3, [](Rank& rank) {
    for (const int64_t larger : {200, 300'000}) {
      for_each_algorithm(rank, [&](tutti_team_options_t options, const std::string& /*algorithm*/) {
        const TeamPtr team = Rank::join(options);
        const TestCase problem({.count = rank.rank == 1 ? larger : 100, .type = TUTTI_FLOAT32},
                               rank.rank, rank.size, device_memory());
        EXPECT_ERROR(tutti_call(team.get(), &problem.call(), kNoStream), TUTTI_ERROR_MISMATCH,
                     "count is .*" + std::to_string(larger) + " on rank 1");
        EXPECT_TRUE(problem.in_bounds());
        EXPECT_EQ(tutti_barrier(team.get(), kNoStream), TUTTI_ERROR_MISMATCH);
      });
    }
  });
}

// Rank 0 only replays a graph, and rank 1 queues several calls. Rank 2 makes none.
TEST_F(DeviceFailure, ALateRankIsNamedAtTheDeadlineAndTheStreamsDrain) {
  on_devices(3, [](Rank& rank) {
    const auto stream = new_stream();
    for_each_algorithm(rank, [&](tutti_team_options_t options, const std::string& /*algorithm*/) {
      const TeamPtr team = Rank::join(options);
      ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
      const TestCase problem({.count = 30'000}, rank.rank, rank.size, device_memory());
      tutti_call_t call = problem.call();
      call.timeout = 0.3;
      const auto issue = [&] {
        for (int i = 0; i < 3; ++i) tutti_call(team.get(), &call, stream->handle());
      };
      const auto replay = stream->capture(issue);
      rank.meet();
      if (rank.rank == 0) replay();
      if (rank.rank == 1) issue();
      stream->finish();
      if (rank.rank != 2) {
        EXPECT_ERROR(tutti_team_status(team.get()), TUTTI_ERROR_TIMEOUT,
                     "allgather .* waited 0.3 s for rank 2");
      }
      EXPECT_TRUE(problem.in_bounds());
      rank.meet();
    });
  });
}

TEST_F(DeviceFailure, AnAbortEndsAWaitThatHasNoDeadline) {
  on_devices(2, [](Rank& rank) {
    for_each_algorithm(rank, [&](tutti_team_options_t options, const std::string& /*algorithm*/) {
      options.timeout = TUTTI_NO_TIMEOUT;
      const TeamPtr team = Rank::join(options);
      ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
      const TestCase problem({.count = 64}, rank.rank, rank.size, device_memory());
      rank.meet();
      if (rank.rank == 0) {
        EXPECT_ERROR(tutti_call(team.get(), &problem.call(), kNoStream), TUTTI_ERROR_PEER,
                     "rank 1 reports: the team was aborted");
      } else {
        ASSERT_OK(tutti_team_abort(team.get()));
      }
      rank.meet();
    });
  });
}

TEST_F(DeviceFailure, WhatCannotBeCapturedIsRefusedAndTheTeamGoesOn) {
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    const TeamPtr team = rank.team();
    const TestCase problem({.count = 64}, rank.rank, rank.size, device_memory());
    const TestCase on_host({.count = 64}, rank.rank, rank.size);
    stream->capture([&] {
      EXPECT_ERROR(tutti_call(team.get(), &problem.call(), stream->handle()), TUTTI_ERROR_ARGUMENT,
                   "tutti_team_prepare");
      EXPECT_ERROR(tutti_call(team.get(), &on_host.call(), stream->handle()), TUTTI_ERROR_ARGUMENT,
                   "host memory cannot be captured");
    });
    tutti_call_t mixed = problem.call();
    mixed.input = on_host.call().input;
    EXPECT_ERROR(tutti_call(team.get(), &mixed, kNoStream), TUTTI_ERROR_ARGUMENT,
                 "TUTTI_TEAM_MIXED_MEMORY");
    EXPECT_TRUE(problem.untouched());
    ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
    EXPECT_TRUE(problem.solved());
  });
}

TEST_F(DeviceFailure, AStreamOfAnotherGpuIsRefusedAndTheTeamGoesOn) {
  if (gpu_count() < 2) GTEST_SKIP() << "it takes two GPUs";
  on_devices(2, [](Rank& rank) {
    const int peer = 1 - rank.rank;
    make_current(peer);
    const auto foreign = new_stream();
    make_current(rank.rank);
    const auto own = new_stream();
    const TeamPtr team = rank.team();
    const std::string why = "the stream is on GPU " + std::to_string(peer) +
                            ", and the team uses GPU " + std::to_string(rank.rank);
    const TestCase on_host({.count = 64}, rank.rank, rank.size);
    // Before the team has taken its GPU, and after.
    for (const bool has_gpu : {false, true}) {
      const TestCase problem({.count = 64}, rank.rank, rank.size, device_memory());
      EXPECT_ERROR(tutti_call(team.get(), &problem.call(), foreign->handle()), TUTTI_ERROR_ARGUMENT,
                   why);
      if (has_gpu) {
        EXPECT_ERROR(tutti_call(team.get(), &on_host.call(), foreign->handle()),
                     TUTTI_ERROR_ARGUMENT, why);
        EXPECT_ERROR(tutti_send(team.get(), problem.call().input.data, 1, TUTTI_UINT8, peer, 0,
                                foreign->handle()),
                     TUTTI_ERROR_ARGUMENT, why);
      }
      EXPECT_TRUE(problem.untouched());
      ASSERT_OK(tutti_call(team.get(), &problem.call(), own->handle()));
      own->finish();
      EXPECT_TRUE(problem.solved());
    }
  });
}

TEST_F(DeviceFailure, ABufferOnAnotherGpuIsRefusedAndTheTeamGoesOn) {
  if (gpu_count() < 2) GTEST_SKIP() << "it takes two GPUs";
  on_devices(2, [](Rank& rank) {
    const int peer = 1 - rank.rank;
    make_current(peer);
    const TestCase foreign({.count = 64}, rank.rank, rank.size, device_memory());
    make_current(rank.rank);
    const TestCase own({.count = 64}, rank.rank, rank.size, device_memory());
    const TeamPtr team = rank.team();
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));

    const std::string why = "a buffer is on GPU " + std::to_string(peer) +
                            ", and the team uses GPU " + std::to_string(rank.rank);
    EXPECT_ERROR(tutti_call(team.get(), &foreign.call(), kNoStream), TUTTI_ERROR_ARGUMENT, why);
    EXPECT_ERROR(
        tutti_send(team.get(), foreign.call().input.data, 1, TUTTI_UINT8, peer, 0, kNoStream),
        TUTTI_ERROR_ARGUMENT, why);
    EXPECT_TRUE(foreign.untouched());
    ASSERT_OK(tutti_call(team.get(), &own.call(), kNoStream));
    EXPECT_TRUE(own.solved());
  });
}

TEST_F(DeviceFailure, UnevenCountsThatDifferAreNamed) {
  on_devices(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const TestCase problem({TUTTI_ALLTOALLV, rank.rank == 0 ? 5000 : 70}, rank.rank, rank.size,
                           device_memory());
    EXPECT_ERROR(tutti_call(team.get(), &problem.call(), kNoStream), TUTTI_ERROR_MISMATCH,
                 "the counts differ: rank . sends");
    EXPECT_TRUE(problem.in_bounds());
  });
}

// Each of ranks 1 and 2 gets from every peer just what it expects.
TEST_F(DeviceFailure, CountsThatDifferUnderTheSameTotalFailEveryRank) {
  on_devices(3, [](Rank& rank) {
    const auto memory = device_memory().allocate(30'000);
    for_each_algorithm(rank, [&](tutti_team_options_t options, const std::string& /*algorithm*/) {
      const int64_t counts[] = {10'000, rank.rank == 0 ? 15'000 : 10'000,
                                rank.rank == 0 ? 5'000 : 10'000};
      tutti_call_t call = tutti_call_of(TUTTI_ALLGATHERV);
      call.input.data = kInPlace;
      call.output = tutti_buffer_t{.data = memory.get(), .counts = counts};
      EXPECT_ERROR(tutti_call(Rank::join(options).get(), &call, kNoStream), TUTTI_ERROR_MISMATCH,
                   "the counts differ on ranks");
    });
  });
}

TEST_F(DeviceFailure, AnEmptyUnevenCallNeedsAHintOnceTheTeamUsesAGpu) {
  on_devices(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    const int64_t none[2] = {};
    tutti_call_t call = tutti_call_of(TUTTI_ALLTOALLV);
    call.input.counts = call.output.counts = none;
    EXPECT_ERROR(tutti_call(team.get(), &call, kNoStream), TUTTI_ERROR_ARGUMENT,
                 "give a memory hint");
    call.input.memory = TUTTI_MEMORY_CUDA;
    EXPECT_OK(tutti_call(team.get(), &call, kNoStream));
  });
}

TEST_F(DeviceFailure, AnEmptyCallGoesToTheGpuWhereTheHostsTransportsAreOff) {
  on_devices(2, [](Rank& rank) {
    tutti_team_options_t options = rank.options();
    options.transports = "cuda";
    const TeamPtr team = Rank::join(options);
    for (const auto collective : {TUTTI_BARRIER, TUTTI_ALLREDUCE, TUTTI_ALLTOALLV}) {
      const int64_t none[2] = {};
      tutti_call_t call = tutti_call_of(collective);
      if (collective == TUTTI_ALLTOALLV) call.input.counts = call.output.counts = none;
      EXPECT_OK(tutti_call(team.get(), &call, kNoStream));
      EXPECT_THAT(tutti_team_last_choice(team.get()), testing::StartsWith("cuda/"));
    }
  });
}

// Rank 0's staged call times out and leaves garbage, which its next call must not pass on as good.
// `queue` issues the two on rank 0, after a call that went well.
using Issue = std::function<void()>;
void expect_nothing_sent(const std::function<void(Stream&, const Issue&, const Issue&)>& queue) {
  if (launches_block()) GTEST_SKIP() << "CUDA_LAUNCH_BLOCKING makes every launch wait";
  on_devices(2, [&](Rank& rank) {
    const auto stream = new_stream();
    const TeamPtr team = rank.team("cuda=allreduce:@bounce");
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    const TestCase first({TUTTI_ALLREDUCE, 64}, rank.rank, rank.size, device_memory());
    const TestCase second({TUTTI_ALLGATHER, 64}, rank.rank, rank.size, device_memory());
    ASSERT_OK(tutti_call(team.get(), &second.call(), kNoStream));
    tutti_call_t call = first.call();
    call.timeout = 0.2;
    if (rank.rank == 0) {
      queue(
          *stream, [&] { ASSERT_OK(tutti_call(team.get(), &call, stream->handle())); },
          [&] { ASSERT_OK(tutti_call(team.get(), &second.call(), stream->handle())); });
      stream->finish();
    }
    rank.meet();
    if (rank.rank == 1) {
      tutti_call(team.get(), &call, kNoStream);
      EXPECT_ERROR(tutti_call(team.get(), &second.call(), kNoStream), TUTTI_ERROR_TIMEOUT,
                   "rank 0 reports");
    }
    rank.meet();
  });
}

TEST_F(DeviceFailure, ACallBehindAFailedOneSendsNothing) {
  expect_nothing_sent([](Stream& /*stream*/, const Issue& fails, const Issue& follows) {
    fails();
    for (int i = 0; i < 3; ++i) follows();
  });
}

TEST_F(DeviceFailure, ACallBehindAFailedReplaySendsNothing) {
  expect_nothing_sent([](Stream& stream, const Issue& fails, const Issue& follows) {
    const Issue replay = stream.capture(fails);
    replay();
    follows();
    stream.finish();
  });
}

TEST_F(DeviceFailure, AReplayBehindAFailedCallSendsNothing) {
  expect_nothing_sent([](Stream& stream, const Issue& fails, const Issue& follows) {
    const Issue replay = stream.capture(follows);
    fails();
    replay();
    stream.finish();
  });
}

TEST_F(DeviceFailure, ACallBehindAFailedOneInItsGraphSendsNothing) {
  expect_nothing_sent([](Stream& stream, const Issue& fails, const Issue& follows) {
    const Issue replay = stream.capture([&] {
      fails();
      follows();
    });
    replay();
    stream.finish();
  });
}

TEST_F(DeviceFailure, DestroyOutlastsAReplayThatIsStuck) {
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    for_each_algorithm(rank, [&](tutti_team_options_t options, const std::string& /*algorithm*/) {
      TeamPtr team = Rank::join(options);
      ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
      const TestCase problem({.count = 64}, rank.rank, rank.size, device_memory());
      tutti_call_t call = problem.call();
      call.timeout = 0.2;
      const auto replay =
          stream->capture([&] { ASSERT_OK(tutti_call(team.get(), &call, stream->handle())); });
      if (rank.rank == 0) {
        replay();
        replay();
        EXPECT_ERROR(tutti_team_destroy(team.release()), TUTTI_ERROR_TIMEOUT, "for rank 1");
        stream->finish();
      }
      rank.meet();
    });
  });
}

TEST_F(DeviceFailure, HostAgainstDeviceIsAMismatchAtFirstUseAndLater) {
  on_devices(2, [](Rank& rank) {
    for (const bool prepared : {false, true}) {
      const TeamPtr team = rank.team();
      for (const tutti_memory_t memory : {TUTTI_MEMORY_HOST, TUTTI_MEMORY_CUDA}) {
        if (prepared) ASSERT_OK(tutti_team_prepare(team.get(), memory));
      }
      const TestCase problem({}, rank.rank, rank.size,
                             rank.rank == 0 ? host_memory() : device_memory());
      rank.meet();
      EXPECT_ERROR(tutti_call(team.get(), &problem.call(), kNoStream), TUTTI_ERROR_MISMATCH,
                   "same kind of memory");
    }
  });
}

TEST_F(DeviceFailure, CallsThatGoByDifferentChannelsAreAMismatch) {
  on_devices(2, [](Rank& rank) {
    const TeamPtr team = rank.team("cuda=allreduce:@bounce");
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    const TestCase problem({rank.rank == 0 ? TUTTI_ALLREDUCE : TUTTI_ALLGATHER}, rank.rank,
                           rank.size, device_memory());
    rank.meet();
    EXPECT_ERROR(tutti_call(team.get(), &problem.call(), kNoStream), TUTTI_ERROR_MISMATCH,
                 "the collective is .*allgather on rank 1");
  });
}

// Rank 0's replay is rank 1's first call, so their second calls have different numbers.
TEST_F(DeviceFailure, AReplayAgainstACallIsNoMismatchHoweverLongTheWait) {
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    const TeamPtr team = rank.team();
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    const TestCase problem({}, rank.rank, rank.size, device_memory());
    const auto issue = [&] {
      ASSERT_OK(tutti_call(team.get(), &problem.call(), stream->handle()));
    };
    rank.rank == 0 ? stream->capture(issue)() : issue();
    stream->finish();
    if (rank.rank == 1) sleep_ms(400);
    EXPECT_OK(tutti_barrier(team.get(), kNoStream));
  });
}

}  // namespace
}  // namespace tutti::test
