// A team that one thread destroys while others use it, and one that a forked child inherits.
#include <malloc.h>
#include <sys/wait.h>

#include <filesystem>
#include <list>
#include <thread>

#include "tests/harness/mail.h"
#include "tests/harness/ranks.h"
#include "tests/harness/test_case.h"

namespace tutti::test {
namespace {

using TeamUse = std::function<tutti_status_t(tutti_team_t*)>;

// Each waits until all ranks do the same.
std::vector<TeamUse> uses_that_wait() {
  return {
      [](tutti_team_t* team) { return tutti_barrier(team, kNoStream); },
      [](tutti_team_t* team) {
        char byte = 0;
        return tutti_team_rank(team) == 0
                   ? tutti_recv(team, &byte, 1, TUTTI_UINT8, 1, 0, kNoStream)
                   : tutti_send(team, &byte, 1, TUTTI_UINT8, 0, 0, kNoStream);
      },
      [](tutti_team_t* team) { return tutti_team_prepare(team, TUTTI_MEMORY_HOST); },
      [](tutti_team_t* team) {
        tutti_team_t* child = nullptr;
        const tutti_status_t status = tutti_team_split(team, 0, 0, nullptr, &child);
        return status == TUTTI_OK ? tutti_team_destroy(child) : status;
      },
      [](tutti_team_t* team) {
        const tutti_call_t call = tutti_call_of(TUTTI_BARRIER);
        tutti_request_t* request = nullptr;
        tutti_status_t status = tutti_prepare(team, &call, 1, &request);
        if (status == TUTTI_OK) status = tutti_start(request, kNoStream);
        if (status == TUTTI_OK) status = tutti_wait(request);
        tutti_request_free(request);
        return status;
      },
      [](tutti_team_t* team) {
        static char range[64];
        tutti_registration_t* registration = nullptr;
        const tutti_status_t status = tutti_register(team, range, sizeof range, &registration);
        return status == TUTTI_ERROR_UNSUPPORTED ? TUTTI_OK : status;
      },
  };
}

// None needs another rank.
std::vector<TeamUse> uses_that_ask(const std::string& folder) {
  return {
      tutti_team_status,
      [](tutti_team_t* team) {
        int32_t ranks[2];
        int32_t count = 0;
        return tutti_team_survivors(team, ranks, &count);
      },
      [folder](tutti_team_t* team) { return tutti_team_record(team, folder.c_str()); },
      [](tutti_team_t* team) {
        tutti_query_t query = tutti_query_of(TUTTI_TOPIC_SCORE_MAP);
        query.team = team;
        const char* text = nullptr;
        return tutti_report(&query, &text);
      },
      [](tutti_team_t* team) {
        const int32_t self = tutti_team_rank(team);
        tutti_team_options_t options = tutti_team_defaults();
        options.parent = team;
        options.members = &self;
        options.size = 1;
        tutti_team_t* child = nullptr;
        const tutti_status_t status = tutti_team_create(&options, &child);
        return status == TUTTI_OK ? tutti_team_destroy(child) : status;
      },
  };
}

class Lifetime : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(folder_); }

  // A team whose `waits` are counted, which shows that a thread is inside it.
  static tutti_team_t* watched_team(Rank& rank, std::atomic<int>& waits) {
    tutti_team_options_t options = rank.options();
    options.progress = [](void* count) { ++*static_cast<std::atomic<int>*>(count); };
    options.progress_context = &waits;
    return Rank::join(options).release();
  }
  static void await_more(const std::atomic<int>& waits, int before) {
    while (waits == before) sleep_ms(1);
  }

  const std::string folder_ = testing::TempDir() + "tutti-lifetime-" + std::to_string(getpid());
};

TEST_F(Lifetime, AWatchdogAbortsAndDestroysATeamThatAThreadWaitsIn) {
  on_processes(2, [](Rank& rank) {
    for (const TeamUse& use : uses_that_wait()) {
      std::atomic<int> waits = 0;
      tutti_team_t* const team = watched_team(rank, waits);
      rank.meet();
      if (rank.rank == 0) {
        const int before = waits;
        const std::jthread worker([&] { EXPECT_ERROR(use(team), TUTTI_ERROR_ABORTED, "aborted"); });
        await_more(waits, before);
        EXPECT_OK(tutti_team_abort(team));
        EXPECT_EQ(tutti_team_destroy(team), TUTTI_ERROR_ABORTED);
      }
      rank.meet();
      if (rank.rank == 1) EXPECT_EQ(tutti_team_destroy(team), TUTTI_ERROR_PEER);
    }
  });
}

TEST_F(Lifetime, DestroyAloneLetsTheCallsOfOtherThreadsEnd) {
  on_processes(2, [](Rank& rank) {
    for (const TeamUse& use : uses_that_wait()) {
      std::atomic<int> waits = 0;
      tutti_team_t* const team = watched_team(rank, waits);
      const int before = waits;
      std::jthread worker;
      if (rank.rank == 0) {
        worker = std::jthread([&] { EXPECT_OK(use(team)); });
        await_more(waits, before);
      }
      rank.meet();
      if (rank.rank == 1) {
        sleep_ms(30);
        EXPECT_OK(use(team));
      }
      EXPECT_OK(tutti_team_destroy(team));
    }
  });
}

TEST_F(Lifetime, ADestroyThatWaitsCanBeAborted) {
  on_processes(2, [](Rank& rank) {
    std::atomic<int> waits = 0;
    TeamPtr team(watched_team(rank, waits), tutti_team_destroy);
    rank.meet();
    if (rank.rank == 0) {
      const RequestPtr request = prepare(team, tutti_call_of(TUTTI_BARRIER));
      ASSERT_OK(tutti_start(request.get(), kNoStream));
      tutti_team_t* const handle = team.release();
      const int before = waits;
      const std::jthread closer(
          [&] { EXPECT_EQ(tutti_team_destroy(handle), TUTTI_ERROR_ABORTED); });
      await_more(waits, before);
      EXPECT_EQ(tutti_test(request.get()), TUTTI_IN_PROGRESS);
      EXPECT_ERROR(tutti_barrier(handle, kNoStream), TUTTI_ERROR_ARGUMENT, "has been destroyed");
      EXPECT_ERROR(tutti_team_destroy(handle), TUTTI_ERROR_ARGUMENT, "has been destroyed");
      EXPECT_OK(tutti_team_abort(handle));
      EXPECT_ERROR(tutti_wait(request.get()), TUTTI_ERROR_ABORTED, "aborted");
    }
    rank.meet();
  });
}

// Freed memory is overwritten, so that a look at it shows without a sanitizer.
TEST_F(Lifetime, AMessagesRequestMayBeWaitedForAfterItsTeamHasGone) {
  on_processes(2, [](Rank& rank) {
    mallopt(M_PERTURB, 0x55);
    TeamPtr team = rank.team();
    const Mail mail({{0, 1, 8}}, rank.rank);
    const RequestPtr request = prepare(team, mail.calls()[0]);
    ASSERT_OK(tutti_start(request.get(), kNoStream));
    EXPECT_OK(tutti_team_destroy(team.release()));
    EXPECT_OK(tutti_wait(request.get()));
    EXPECT_TRUE(mail.delivered());
  });
}

// More of them than a gate has seats.
TEST_F(Lifetime, ThreadsThatKeepUsingATeamAreRefusedOnceItIsDestroyed) {
  on_processes(1, [this](Rank& rank) {
    for (int round = 0; round < 8; ++round) {
      tutti_team_t* const team = rank.team().release();
      std::vector<TeamUse> uses = uses_that_ask(folder_);
      uses.insert(uses.end(), 5, uses_that_wait()[round % 2 == 0 ? 0 : 4]);
      std::list<std::jthread> threads;
      for (const TeamUse& use : uses) {
        threads.emplace_back([&] {
          while (use(team) != TUTTI_ERROR_ARGUMENT) std::ignore = tutti_team_last_choice(team);
          EXPECT_THAT(tutti_last_error(), testing::HasSubstr("has been destroyed"));
        });
      }
      sleep_ms(round);
      if (round % 4 >= 2) EXPECT_OK(tutti_team_abort(team));
      EXPECT_EQ(tutti_team_destroy(team), round % 4 >= 2 ? TUTTI_ERROR_ABORTED : TUTTI_OK);
    }
  });
}

TEST_F(Lifetime, DestroyFromInsideTheTeamsOwnCallIsRefused) {
  on_processes(2, [](Rank& rank) {
    static tutti_team_t* inside = nullptr;
    tutti_team_options_t options = rank.options();
    options.progress = [](void* /*context*/) {
      if (!inside) return;
      EXPECT_ERROR(tutti_team_destroy(std::exchange(inside, nullptr)), TUTTI_ERROR_ARGUMENT,
                   "from inside another function");
    };
    const TeamPtr team = Rank::join(options);
    if (rank.rank == 0) inside = team.get();
    if (rank.rank == 1) sleep_ms(100);
    EXPECT_OK(tutti_barrier(team.get(), kNoStream));
    inside = nullptr;
  });
}

TEST_F(Lifetime, AForkedChildIsRefusedItsParentsTeamAndLeavesItWhole) {
  on_processes(2, [this](Rank& rank) {
    const TeamPtr team = rank.team();
    TestCase problem({.collective = TUTTI_ALLREDUCE, .count = 10}, rank.rank, rank.size);
    const RequestPtr request = prepare(team, problem.call());
    ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
    problem.refill();
    if (const pid_t child = rank.rank == 0 ? fork() : -1; child == 0) {
      alarm(10);
      std::vector<TeamUse> uses = uses_that_ask(folder_);
      std::ranges::copy(uses_that_wait(), std::back_inserter(uses));
      uses.insert(uses.begin(),
                  [&](tutti_team_t* same) { return tutti_call(same, &problem.call(), kNoStream); });
      uses.insert(uses.end(), {[&](tutti_team_t*) { return tutti_start(request.get(), kNoStream); },
                               [&](tutti_team_t*) { return tutti_test(request.get()); },
                               [&](tutti_team_t*) { return tutti_wait(request.get()); },
                               [](tutti_team_t* same) { return tutti_deregister(same, nullptr); },
                               tutti_team_abort, tutti_team_destroy});
      for (const TeamUse& use : uses) EXPECT_ERROR(use(team.get()), TUTTI_ERROR_ARGUMENT, "forked");
      tutti_request_free(request.get());
      EXPECT_TRUE(problem.untouched());
      // ThreadSanitizer lets the child of a process with threads start none.
      if (!kFindsRaces)
        EXPECT_OK(tutti_barrier(Rank::join(tutti_team_defaults()).get(), kNoStream));
      std::fflush(nullptr);
      _exit(HasFailure() ? 1 : 0);
    } else if (int status = -1; child > 0) {
      waitpid(child, &status, 0);
      EXPECT_EQ(status, 0);
    }
    rank.meet();
    ASSERT_OK(tutti_start(request.get(), kNoStream));
    ASSERT_OK(tutti_wait(request.get()));
    EXPECT_TRUE(problem.solved());
  });
}

}  // namespace
}  // namespace tutti::test
