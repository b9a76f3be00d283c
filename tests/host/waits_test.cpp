// Whom a wait blames where messages or a parent team are involved, and what time it counts.
#include "tests/harness/waits.h"

#include <csignal>
#include <thread>

#include "support/stop_log.h"

namespace tutti::test {
namespace {

TEST(MessageBlame, AChainNamesTheRankAtItsHead) {
  for (const bool connected : {false, true}) {
    on_processes(6, [&](Rank& rank) {
      const TeamPtr team = rank.team();
      if (connected) ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_HOST));
      expect_chain_blames_its_head(rank, team, run_blocking);
    });
  }
}

// The barrier waits for rank 0 first, and that receives from rank 3, which is the late one.
TEST(MessageBlame, ACollectiveIsFollowedIntoAMessage) {
  on_threads(4, [](Rank& rank) {
    const TeamPtr team = rank.team();
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_HOST));
    const Mail mail({{3, 0, 8}}, 0);
    tutti_call_t call = rank.rank == 0 ? mail.calls()[0] : tutti_call_of(TUTTI_BARRIER);
    call.timeout = rank.rank == 1 ? 0.8 : 20;
    rank.meet();
    if (rank.rank < 3) EXPECT_ERROR(run_blocking(team, call), TUTTI_ERROR_TIMEOUT, "for rank 3 ");
    rank.meet();
  });
}

TEST(MessageBlame, AReceiveThatNobodyWaitsForExcusesNoRank) {
  on_threads(3, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const Mail mail({{rank.rank - 1, rank.rank, 8}}, rank.rank);
    tutti_call_t call = mail.calls()[0];
    if (rank.rank == 1) ASSERT_OK(tutti_start(prepare(team, call).get(), kNoStream));
    rank.meet();
    call.timeout = 0.5;
    if (rank.rank == 2) EXPECT_ERROR(run_blocking(team, call), TUTTI_ERROR_TIMEOUT, "for rank 1 ");
    rank.meet();
  });
}

TEST(MessageBlame, ADeadlockOfMessagesNamesThePeerAndNoBystander) {
  on_threads(3, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const Mail mail({{1 - rank.rank, rank.rank, 8}}, rank.rank);
    tutti_call_t call = mail.calls()[0];
    call.timeout = rank.rank == 0 ? 0.5 : 20;
    rank.meet();
    if (rank.rank < 2) EXPECT_ERROR(run_blocking(team, call), TUTTI_ERROR_TIMEOUT, "for rank 1 ");
    rank.meet();
  });
}

TEST(StoppedJob, GoesOnInACollectiveInAMessageAndInForming) {
  as_job([] {
    on_processes(3, [](Rank& rank) {
      const TeamPtr team = rank.team();
      const TeamPtr other = rank.team();
      ASSERT_OK(tutti_team_prepare(other.get(), TUTTI_MEMORY_HOST));
      const Mail mail({{0, 1, 8}, {0, 2, 8}}, rank.rank);
      tutti_team_options_t options = rank.options();
      options.timeout = 1.5;
      expect_stop_is_not_counted(
          rank, team, tutti_call_of(TUTTI_BARRIER), [&](auto&, auto& barrier) {
            std::jthread messages([&] {
              for (tutti_call_t call : mail.calls()) {
                call.timeout = 1.5;
                EXPECT_OK(run_blocking(other, call));
              }
            });
            std::jthread forming([&] { EXPECT_NO_THROW(Rank::join(options)); });
            return run_blocking(team, barrier);
          });
      EXPECT_TRUE(mail.delivered());
    });
  });
}

class StopLogTest : public testing::Test {
 protected:
  // Looks at one wait so many times, each after so many seconds.
  double look(int times, double pause) {
    double counted = 0;
    for (int i = 0; i < times; ++i) {
      now_ += std::chrono::duration_cast<Clock::duration>(Seconds(pause));
      counted = log_.look(waited_ += pause, now_);
    }
    return counted;
  }

  StopLog log_;
  Clock::time_point now_ = Clock::now();
  double waited_ = 0;
};

TEST_F(StopLogTest, CountsAllButTheStopsHoweverManyTheyAre) {
  EXPECT_NEAR(look(50, 0.02), 1, 0.05);
  for (int stop = 0; stop < 100; ++stop) {
    look(1, 600);
    look(4, 0.02);
  }
  const double so_far = look(1, 0.02);
  EXPECT_LT(so_far, 11.1);
  EXPECT_NEAR(look(50, 0.02), so_far + 1, 0.001);
}

TEST_F(StopLogTest, ForgivesALaterWaitNothing) {
  look(1, 600);
  look(10, 0.02);
  waited_ = 0;
  EXPECT_NEAR(look(50, 0.02), 1, 0.001);
}

TEST_F(StopLogTest, CountsTheTimeOfAProcessThatOnlyLooksSeldom) {
  for (int i = 0; i < 10; ++i) {
    look(1, 1);
    look(1, 0.0001);  // at another wait
  }
  EXPECT_GT(look(1, 1), 6);
}

// What a rank does between the parent's allgather and the child's forming. It reads its options
// then, so a bad one ends its split there.
tutti_status_t split_but_for_forming(const TeamPtr& parent) {
  tutti_team_options_t options = tutti_team_defaults();
  options.max_sms = -1;
  tutti_team_t* none = nullptr;
  return tutti_team_split(parent.get(), 0, -tutti_team_rank(parent.get()), &options, &none);
}

// With the ranks in reverse, and a deadline that a test would notice.
void expect_split_fails(const TeamPtr& parent, tutti_status_t status, const char* words) {
  tutti_team_options_t options = tutti_team_defaults();
  options.timeout = 10;
  tutti_team_t* child = nullptr;
  EXPECT_ERROR(tutti_team_split(parent.get(), 0, -tutti_team_rank(parent.get()), &options, &child),
               status, words);
}

TEST(FormingChild, NamesAMemberThatDiesOrLeavesBeforeItComes) {
  for (const bool dies : {true, false}) {
    on_processes(
        4,
        [&](Rank& rank) {
          const TeamPtr parent = rank.team();
          if (rank.rank != 1) {
            return expect_split_fails(parent, TUTTI_ERROR_PEER,
                                      dies
                                          ? "its parent's rank 1 .*, which has died"
                                          : "its parent's rank . .*, which has destroyed the team");
          }
          EXPECT_EQ(split_but_for_forming(parent), TUTTI_ERROR_ARGUMENT);
          if (dies) raise(SIGKILL);
        },
        dies ? 1 : -1);
  }
}

TEST(FormingChild, EndsOnAllRanksOnceTheParentOfItsSplitIsAborted) {
  on_threads(3, [](Rank& rank) {
    const TeamPtr parent = rank.team();
    if (rank.rank == 1) {
      EXPECT_EQ(split_but_for_forming(parent), TUTTI_ERROR_ARGUMENT);
      sleep_ms(200);
      EXPECT_OK(tutti_team_abort(parent.get()));
    } else {
      expect_split_fails(parent, TUTTI_ERROR_PEER, "the team was aborted");
    }
    rank.meet();
  });
}

TEST(FormingChild, OfAFailedParentNamesADeadMemberWhileAnotherIsLate) {
  on_processes(
      3,
      [](Rank& rank) {
        const TeamPtr parent = rank.team();
        rank.meet();
        EXPECT_OK(tutti_team_abort(parent.get()));
        if (rank.rank == 2) raise(SIGKILL);
        if (rank.rank == 1) {
          for (int32_t ranks[3], count = 3; count > 1; sleep_ms(10))
            ASSERT_OK(tutti_team_survivors(parent.get(), ranks, &count));
          return;
        }
        const int32_t members[] = {0, 1, 2};
        tutti_team_options_t options = tutti_team_defaults();
        options.parent = parent.get();
        options.members = members;
        options.size = 3;
        options.timeout = 10;
        tutti_team_t* child = nullptr;
        EXPECT_ERROR(tutti_team_create(&options, &child), TUTTI_ERROR_PEER, "rank 2 .* has died");
      },
      2);
}

TEST(FormingChild, OutlivesItsParentOnAnyRank) {
  on_processes(3, [](Rank& rank) {
    TeamPtr parent = rank.team();
    const int32_t members[] = {0, 1, 2};
    tutti_team_options_t options = tutti_team_defaults();
    options.parent = parent.get();
    options.members = members;
    options.size = 3;
    if (rank.rank == 2) sleep_ms(900);
    tutti_team_t* made = nullptr;
    tutti_request_t* formed = nullptr;
    ASSERT_OK(tutti_team_create_async(&options, &made, &formed));
    const TeamPtr child(made, tutti_team_destroy);
    const RequestPtr request(formed, tutti_request_free);
    if (rank.rank != 0) parent.reset();
    EXPECT_OK(tutti_wait(formed));
    EXPECT_OK(tutti_barrier(made, kNoStream));
  });
}

}  // namespace
}  // namespace tutti::test
