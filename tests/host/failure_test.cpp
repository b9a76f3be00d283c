// A late, dead or mismatched rank ends in an error that names it.
#include <csignal>
#include <thread>

#include "tests/harness/environment.h"
#include "tests/harness/ranks.h"
#include "tests/harness/test_case.h"

namespace tutti::test {
namespace {

TEST(HostFailure, AMismatchNamesTheRankAndTheField) {
  struct Case {
    Spec others;
    Spec odd;
    const char* words;
  };
  const Case cases[] = {
      {{.count = 100}, {.count = 200}, "count is .*200 on rank 1"},
      {{.count = 100}, {.count = 0}, "count is .*0 on rank 1"},
      {{TUTTI_ALLREDUCE, 100}, {TUTTI_ALLREDUCE, 300'000}, "count is .*300000 on rank 1"},
      {{TUTTI_ALLREDUCE}, {TUTTI_BCAST}, "collective is .*bcast on rank 1"},
      {{TUTTI_BCAST}, {.collective = TUTTI_BCAST, .root = 1}, "root is .*1 on rank 1"},
      {{.type = TUTTI_INT32}, {.type = TUTTI_FLOAT32}, "type is .*float32 on rank 1"},
      {{TUTTI_ALLREDUCE},
       {.collective = TUTTI_ALLREDUCE, .op = TUTTI_MAX},
       "op is .*max on rank 1"},
      {{TUTTI_ALLTOALLV, 5000}, {TUTTI_ALLTOALLV, 70}, "counts differ.*rank 1"},
  };
  on_threads(2, [&](Rank& rank) {
    for (const Case& each : cases) {
      const TeamPtr team = rank.team();
      const TestCase problem(rank.rank == 1 ? each.odd : each.others, rank.rank, rank.size);
      EXPECT_ERROR(tutti_call(team.get(), &problem.call(), kNoStream), TUTTI_ERROR_MISMATCH,
                   each.words);
      EXPECT_TRUE(problem.in_bounds());
      EXPECT_EQ(tutti_team_status(team.get()), TUTTI_ERROR_MISMATCH);
    }
  });
}

TEST(HostFailure, ACallThatIsMadeAgainIsStillComparedAndThenRefused) {
  on_threads(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const TestCase usual({.count = 100}, rank.rank, rank.size);
    const TestCase odd({.count = 200}, rank.rank, rank.size);
    for (int i = 0; i < 3; ++i) ASSERT_OK(tutti_call(team.get(), &usual.call(), kNoStream));
    for (int i = 0; i < 2; ++i) {
      EXPECT_ERROR(tutti_call(team.get(), &(rank.rank == 1 ? odd : usual).call(), kNoStream),
                   TUTTI_ERROR_MISMATCH, "count is .*200 on rank 1");
    }
  });
}

TEST(HostFailure, ScalesThatDifferAreAMismatch) {
  on_threads(2, [](Rank& rank) {
    const TestCase problem({TUTTI_ALLREDUCE, 1, TUTTI_FLOAT32, TUTTI_SCALED_SUM}, rank.rank,
                           rank.size);
    tutti_call_t call = problem.call();
    call.scale = rank.rank + 1;
    EXPECT_ERROR(tutti_call(rank.team().get(), &call, kNoStream), TUTTI_ERROR_MISMATCH,
                 "scale differs");
  });
}

TEST(HostFailure, RanksThatStartWithoutTheThirdTimeOutNamingIt) {
  on_processes(2, [](Rank& rank) {
    tutti_team_options_t options = rank.options();
    options.size = 3;
    options.timeout = 0.5;
    rank.meet();
    tutti_team_t* team = nullptr;
    EXPECT_ERROR(tutti_team_create(&options, &team), TUTTI_ERROR_TIMEOUT,
                 "waited 0.5 s for rank 2");
  });
}

TEST(HostFailure, RanksThatDisagreeOnTheTeamAreTold) {
  on_threads(2, [](Rank& rank) {
    tutti_team_t* team = nullptr;
    tutti_team_options_t options = rank.options();
    options.tune = rank.rank == 0 ? "cuda=@ring" : "cuda=@direct";
    EXPECT_ERROR(tutti_team_create(&options, &team), TUTTI_ERROR_MISMATCH,
                 "ranks 0 and 1 differ in");
    options = rank.options();
    options.flags = rank.rank == 0 ? TUTTI_TEAM_REPRODUCIBLE : 0;
    EXPECT_ERROR(tutti_team_create(&options, &team), TUTTI_ERROR_MISMATCH,
                 "differ in options.flags");
    options = rank.options();
    options.size += rank.rank;
    EXPECT_ERROR(tutti_team_create(&options, &team), TUTTI_ERROR_MISMATCH, "expects a team of");
    EXPECT_NE(rank.team(rank.rank == 0 ? "cuda=allgather:@ring" : " CUDA = @Ring : AllGather\r\n"),
              nullptr);
  });
}

TEST(HostFailure, TuneVariablesThatDifferBetweenRanksAreNamed) {
  on_processes(2, [](Rank& rank) {
    const ScopedVariable tune("TUTTI_TL_SHM_TUNE", rank.rank == 0 ? "allreduce:@split" : "");
    const tutti_team_options_t options = rank.options();
    tutti_team_t* team = nullptr;
    EXPECT_ERROR(tutti_team_create(&options, &team), TUTTI_ERROR_MISMATCH, "TUTTI_TL_SHM_TUNE");
  });
}

TEST(HostFailure, ARankClaimedTwiceIsNamed) {
  on_threads(1, [](Rank& rank) {
    tutti_team_options_t options = rank.options();
    options.size = 2;
    tutti_team_t* first = nullptr;
    tutti_team_t* second = nullptr;
    tutti_request_t* formed = nullptr;
    ASSERT_OK(tutti_team_create_async(&options, &first, &formed));
    sleep_ms(20);
    EXPECT_ERROR(tutti_team_create(&options, &second), TUTTI_ERROR_MISMATCH,
                 "rank 0 is claimed twice");
    ASSERT_OK(tutti_team_abort(first));
    EXPECT_EQ(tutti_team_destroy(first), TUTTI_ERROR_ABORTED);
    EXPECT_EQ(tutti_wait(formed), TUTTI_ERROR_ABORTED);
    tutti_request_free(formed);
  });
}

TEST(HostFailure, ACallsOwnDeadlineNamesTheLateRankAndCanBeTurnedOff) {
  on_threads(2, [](Rank& rank) {
    tutti_team_options_t options = rank.options();
    options.name = "pair";
    const TeamPtr team = Rank::join(options);
    ASSERT_OK(tutti_barrier(team.get(), kNoStream));
    tutti_call_t call = tutti_call_of(TUTTI_BARRIER);
    call.timeout = TUTTI_NO_TIMEOUT;
    if (rank.rank == 1) sleep_ms(300);
    ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
    call.timeout = 0.1;
    if (rank.rank == 0) {
      EXPECT_ERROR(tutti_call(team.get(), &call, kNoStream), TUTTI_ERROR_TIMEOUT,
                   "barrier .call 3 on team \"pair\". waited 0.1 s for rank 1");
    }
    rank.meet();
  });
}

// The last call has a vote, which waits for the others for longer than its timeout and a second.
TEST(HostFailure, AVoteBehindAQueueThatMovesMeetsNoDeadline) {
  on_threads(2, [](Rank& rank) {
    tutti_team_options_t options = rank.options();
    options.flags = TUTTI_TEAM_MIXED_MEMORY;
    const TeamPtr team = Rank::join(options);
    ASSERT_OK(tutti_barrier(team.get(), kNoStream));
    const TestCase problem({TUTTI_ALLTOALLV, 8}, rank.rank, rank.size);
    for (int i = 0; i < 20; ++i) {
      if (rank.rank == 1) sleep_ms(100);
      ASSERT_OK(tutti_start(prepare(team, tutti_call_of(TUTTI_BARRIER)).get(), kNoStream));
    }
    tutti_call_t call = problem.call();
    call.timeout = 0.6;
    EXPECT_OK(tutti_call(team.get(), &call, kNoStream));
    EXPECT_TRUE(problem.solved());
  });
}

TEST(HostFailure, AnErrorThatFailsTheTeamHasAStatusThatSaysSo) {
  const ScopedVariable no_gpu("CUDA_VISIBLE_DEVICES", "");
  on_processes(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    rank.meet();
    if (rank.rank == 0) {
      EXPECT_EQ(tutti_send(team.get(), &rank.rank, 1, TUTTI_INT32, 1, 0, nullptr),
                TUTTI_ERROR_SYSTEM);
      EXPECT_EQ(tutti_team_status(team.get()), TUTTI_ERROR_SYSTEM);
    }
    rank.meet();
  });
}

TEST(HostFailure, AnAbortFromAnotherThreadEndsAWait) {
  on_threads(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    rank.meet();
    if (rank.rank == 0) {
      const std::jthread other([&] {
        sleep_ms(50);
        EXPECT_OK(tutti_team_abort(team.get()));
      });
      EXPECT_ERROR(tutti_barrier(team.get(), kNoStream), TUTTI_ERROR_ABORTED, "aborted");
    }
    rank.meet();
    EXPECT_EQ(tutti_team_status(team.get()),
              rank.rank == 0 ? TUTTI_ERROR_ABORTED : TUTTI_ERROR_PEER);
  });
}

TEST(HostFailure, AForkedChildDoesNotKeepItsParentsPlace) {
  on_processes(2, [](Rank& rank) {
    TeamPtr team = rank.team();
    if (rank.rank == 0) {
      EXPECT_ERROR(tutti_barrier(team.get(), kNoStream), TUTTI_ERROR_PEER, "needs rank 1");
      return rank.meet();
    }
    const pid_t child = fork();
    if (child == 0) pause();
    team.reset();
    rank.meet();
    kill(child, SIGKILL);
  });
}

TEST(HostFailure, TheSurvivorsOfAKilledRankNameItAndGoOnWithoutIt) {
  constexpr int kKilled = 1;
  const auto body = [](Rank& rank) {
    TeamPtr team = rank.team();
    const TestCase problem({.count = 1'000'000}, rank.rank, rank.size);
    ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
    if (rank.rank == kKilled) {
      std::thread([] {
        sleep_ms(20);
        raise(SIGKILL);
      }).detach();
    }
    tutti_status_t status = TUTTI_OK;
    while (status == TUTTI_OK) status = tutti_call(team.get(), &problem.call(), kNoStream);
    EXPECT_ERROR(status, TUTTI_ERROR_PEER, "needs rank 1 .*, which has died$");

    const int32_t survivors[] = {0, 2};
    tutti_team_options_t options = tutti_team_defaults();
    options.parent = team.get();
    options.members = survivors;
    options.size = 2;
    const TeamPtr rest = Rank::join(options);
    EXPECT_EQ(tutti_team_destroy(team.release()), TUTTI_ERROR_PEER);
    const TestCase smaller({.count = 10}, rank.rank / 2, 2);
    ASSERT_OK(tutti_call(rest.get(), &smaller.call(), kNoStream));
    EXPECT_TRUE(smaller.solved());
  };
  on_processes(3, body, kKilled);
}

}  // namespace
}  // namespace tutti::test
