// The transport on host memory.
#include <csignal>
#include <thread>

#include "report/explain.h"
#include "tests/harness/mail.h"
#include "tests/harness/paths.h"
#include "tests/ucx/ucx.h"

namespace tutti::test {
namespace {

class Ucx : public UcxTest {
  ScopedVariable transports_{"TUTTI_TLS", "ucx"};
};

TEST_F(Ucx, EachAlgorithmSolvesRandomCallsOfTwoProcesses) {
  on_processes(2, force_each_algorithm<>);
}
TEST_F(Ucx, EachAlgorithmSolvesRandomCallsOfSixProcesses) {
  on_processes(6, force_each_algorithm<>);
}

TEST_F(Ucx, ThreadsShareAWorker) {
  on_processes(1, [](Rank&) { on_threads(3, force_each_algorithm<>); });
}

TEST_F(Ucx, RandomLettersArriveInGroupsAndApart) {
  on_processes(3, [](Rank& rank) {
    const TeamPtr team = rank.team();
    std::mt19937 random(3);
    for (int round = 0; round < 12; ++round) {
      const Mail mail(random_letters(random, rank.size, 200'000, false), rank.rank);
      if ((round + rank.rank) % 2 == 0 && !mail.calls().empty()) {
        const RequestPtr request = prepare_all(team, mail.shuffled_calls());
        ASSERT_OK(tutti_start(request.get(), kNoStream));
        ASSERT_OK(tutti_wait(request.get()));
      } else {
        run_apart(team, mail.shuffled_calls());
      }
      ASSERT_TRUE(mail.delivered());
    }
    EXPECT_STREQ(tutti_team_last_choice(team.get()), "ucx/pairwise");
  });
}

TEST_F(Ucx, AReceiveTakesALaterTagFromBehindMoreThanAWindow) {
  on_processes(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const Mail mail({{0, 1, 2'500'000, 0}, {0, 1, 5, 0}, {0, 1, 0, 1}, {0, 1, 70'000, 2}},
                    rank.rank);
    for (const tutti_call_t& call : mail.shuffled_calls()) {
      ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
    }
    EXPECT_TRUE(mail.delivered());
  });
}

TEST_F(Ucx, ASenderMayExitBeforeItsDataIsTaken) {
  on_processes(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_HOST));
    const Mail mail({{0, 1, 1'500'000}}, rank.rank);
    solve_once(team, rank, {TUTTI_BCAST, 1'500'000});
    if (rank.rank == 1) sleep_ms(300);
    ASSERT_OK(tutti_call(team.get(), mail.calls().data(), kNoStream));
    EXPECT_TRUE(mail.delivered());
    if (rank.rank == 0) return;
    EXPECT_ERROR(tutti_call(team.get(), mail.calls().data(), kNoStream), TUTTI_ERROR_PEER,
                 "rank 0");
  });
}

TEST_F(Ucx, TheWindowToANeighbourDoesNotShrinkWithTheTeam) {
  const auto body = [](Rank& rank) {
    const TeamPtr team = rank.team();
    const Mail first({{0, 1, 8}}, rank.rank);
    const Mail ahead({{0, 1, 1'900'000}}, rank.rank);
    if (rank.rank < 2) EXPECT_OK(tutti_call(team.get(), first.calls().data(), kNoStream));
    if (rank.rank == 0) EXPECT_OK(tutti_call(team.get(), ahead.calls().data(), kNoStream));
    rank.meet();
    if (rank.rank == 1) EXPECT_OK(tutti_call(team.get(), ahead.calls().data(), kNoStream));
    EXPECT_TRUE(ahead.delivered());
  };
  on_processes(1, [&](Rank&) { on_threads(20, body); });
}

TEST_F(Ucx, AMismatchIsNamedWhicheverAlgorithmsTheRanksChose) {
  const std::tuple<Spec, Spec, const char*> cases[] = {
      {{.count = 100}, {.count = 0}, "count is .*0 on rank 1"},
      {{TUTTI_ALLREDUCE, 100}, {TUTTI_ALLREDUCE, 300'000}, "count is .*300000 on rank 1"},
      {{TUTTI_ALLREDUCE}, {TUTTI_BCAST}, "collective is .*bcast on rank 1"},
      {{TUTTI_BCAST}, {.collective = TUTTI_BCAST, .root = 1}, "root is .*1 on rank 1"},
      {{TUTTI_GATHER}, {.collective = TUTTI_GATHER, .root = 1}, "root is .*1 on rank 1"},
      {{.type = TUTTI_INT32}, {.type = TUTTI_FLOAT32}, "type is .*float32 on rank 1"},
      {{TUTTI_ALLREDUCE},
       {.collective = TUTTI_ALLREDUCE, .op = TUTTI_MAX},
       "op is .*max on rank 1"},
      {{TUTTI_ALLTOALLV, 5000}, {TUTTI_ALLTOALLV, 70}, "counts differ.*rank 1"}};
  on_processes(4, [&](Rank& rank) {
    for (const auto& [others, odd, words] : cases) {
      expect_mismatch(rank, rank.rank == 1 ? odd : others, words);
    }
  });
}

TEST_F(Ucx, AMessageOfAnotherCountIsNamedAndNothingIsWritten) {
  on_processes(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const Mail mail({{0, 1, rank.rank == 0 ? 200 : 100, 4}}, rank.rank);
    const tutti_status_t status = tutti_call(team.get(), mail.calls().data(), kNoStream);
    if (rank.rank == 1) {
      EXPECT_ERROR(status, TUTTI_ERROR_MISMATCH, "sends 200 uint8 where rank 1 expects 100 uint8");
    }
    EXPECT_TRUE(mail.untouched());
    rank.meet();
  });
}

TEST_F(Ucx, DataThatComesAfterACallHasFailedLeavesItsBufferAndOtherTeamsAlone) {
  on_processes(2, come_after_the_call_has_failed);
}

TEST_F(Ucx, TheSurvivorsOfAKilledRankNameItAndGoOnWithoutIt) {
  const auto body = [](Rank& rank) {
    const TeamPtr team = rank.team();
    const TestCase problem({.count = 1'000'000}, rank.rank, rank.size);
    ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
    if (rank.rank == 1) {
      std::thread([] {
        sleep_ms(20);
        kill(getpid(), SIGKILL);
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
    const TestCase smaller({.count = 100'000}, rank.rank / 2, 2);
    ASSERT_OK(tutti_call(rest.get(), &smaller.call(), kNoStream));
    EXPECT_TRUE(smaller.solved());
  };
  on_processes(3, body, 1);
}

TEST_F(Ucx, OneRankWithoutAUsableUcxRemovesItOnAllWithTheReason) {
  const std::pair<std::string, const char*> cases[] = {
      {tool_path("no_such_library.so"), "rank 1: cannot load UCX"},
      {tool_path("libold_libraries.so"), "rank 1: UCX is version 1.9"}};
  for (const auto& [library, words] : cases) {
    on_processes(2, [&](Rank& rank) {
      if (rank.rank == 1) ucx::library_name = library.c_str();
      const TeamPtr team = rank.team();
      const Mail mail({{0, 1, 8}}, rank.rank);
      EXPECT_ERROR(tutti_barrier(team.get(), kNoStream), TUTTI_ERROR_UNSUPPORTED, words);
      EXPECT_ERROR(tutti_call(team.get(), mail.calls().data(), kNoStream), TUTTI_ERROR_UNSUPPORTED,
                   words);
      EXPECT_OK(tutti_team_status(team.get()));
    });
  }
}

TEST_F(Ucx, TakesTheNamedInterfaceUnlessItsOwnVariableIsSet) {
  for (const std::string interface : {"lo", "no_such_nic"}) {
    for (const bool own_variable : {false, true}) {
      on_processes(2, [&](Rank& rank) {
        const ScopedVariable named("TUTTI_INTERFACE", interface);
        if (!own_variable) unsetenv("UCX_NET_DEVICES");
        const TeamPtr team = rank.team();
        if (own_variable || interface == "lo") return solve_once(team, rank, {TUTTI_ALLREDUCE});
        EXPECT_ERROR(tutti_barrier(team.get(), kNoStream), TUTTI_ERROR_UNSUPPORTED,
                     "UCX cannot start.*TUTTI_INTERFACE");
      });
    }
  }
}

TEST_F(Ucx, TheChildOfAProcessThatUsedItIsToldWhyItCannot) {
  if (kFindsRaces) GTEST_SKIP() << "ThreadSanitizer lets such a child start no thread";
  on_processes(1, [](Rank&) {
    on_threads(2, [](Rank& rank) { solve_once(rank.team(), rank, {TUTTI_BARRIER}); });
    sleep_ms(100);  // a fork amid a thread's last steps can leave a sanitizer's locks taken
    on_processes(2, [](Rank& rank) {
      EXPECT_ERROR(tutti_barrier(rank.team().get(), kNoStream), TUTTI_ERROR_UNSUPPORTED,
                   "does not survive a fork");
    });
  });
}

TEST_F(Ucx, LeavesSignalHandlersAndStdoutAlone) {
  on_processes(2, [](Rank& rank) {
    const auto handlers = [] {
      std::vector<void (*)(int)> all;
      for (int number = 1; number <= SIGSYS; ++number) {
        struct sigaction action{};
        sigaction(number, nullptr, &action);
        all.push_back(action.sa_handler);
      }
      return all;
    };
    const auto before = handlers();
    const ScopedVariable warned_of("UCX_NET_DEVICES", "lo,no_such_nic");
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    solve_once(rank.team(), rank, {TUTTI_ALLREDUCE});
    const std::string errors = testing::internal::GetCapturedStderr();
    EXPECT_EQ(testing::internal::GetCapturedStdout(), "");
    EXPECT_THAT(errors, testing::ContainsRegex("UCX: .*no_such_nic"));
    EXPECT_EQ(handlers(), before);
  });
}

TEST_F(Ucx, SaysNothingOfItsDefaultForTcpWhereThatIsNotInUse) {
  on_processes(1, [](Rank& rank) {
    const ScopedVariable no_tcp("UCX_TLS", "self");
    unsetenv("UCX_NET_DEVICES");
    const TeamPtr team = rank.team("ucx=inf");
    testing::internal::CaptureStderr();
    solve_once(team, rank, {TUTTI_ALLREDUCE});
    EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
    EXPECT_STREQ(tutti_team_last_choice(team.get()), "ucx/pairwise");
  });
}

TEST(UcxDefaults, GoByTheSizeAcrossNodesAndChangeNothingOnOne) {
  const std::vector<TransportTraits> traits = default_platform().traits();
  const auto best = [&](const TeamFacts& facts, tutti_collective_t collective, uint64_t bytes) {
    const ScoreMap map(traits, read_tuning(traits, {}, {}), facts);
    return name_of(traits, map.find(collective, TUTTI_MEMORY_HOST, bytes).viable.at(0).id);
  };
  EXPECT_EQ(best({16, 1}, TUTTI_ALLREDUCE, 8), "shm/pairwise");
  EXPECT_EQ(best({2, 2}, TUTTI_ALLREDUCE, 8), "ucx/pairwise");
  EXPECT_EQ(best({2, 2}, TUTTI_ALLREDUCE, kMiB), "ucx/split");
  EXPECT_EQ(best({16, 16}, TUTTI_ALLREDUCE, 8), "ucx/recursive_doubling");
  EXPECT_EQ(best({16, 16}, TUTTI_ALLREDUCE, kMiB), "ucx/recursive_halving");
  EXPECT_EQ(best({16, 16}, TUTTI_ALLREDUCE, 64 * kMiB), "ucx/ring");
  EXPECT_EQ(best({16, 16, true}, TUTTI_ALLREDUCE, 8), "ucx/pairwise");
  EXPECT_EQ(best({16, 16, true}, TUTTI_ALLREDUCE, 64 * kMiB), "ucx/split");
  EXPECT_EQ(best({16, 16}, TUTTI_BARRIER, 0), "ucx/bruck");
  EXPECT_EQ(best({16, 16}, TUTTI_BCAST, 8), "ucx/knomial");
  EXPECT_EQ(best({16, 16}, TUTTI_BCAST, kMiB), "ucx/scatter_allgather");
}

}  // namespace
}  // namespace tutti::test
