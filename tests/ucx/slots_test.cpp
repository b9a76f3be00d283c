// The pinned slots that a process's teams share. Only the model of a GPU counts what is pinned, and
// lets so many streams wait side by side.
#include <deque>

#include "core/transport/piece_queue.h"
#include "core/transport/pinned_budget.h"
#include "tests/device/model.h"
#include "tests/device/words.h"
#include "tests/ucx/ucx.h"

namespace tutti::test {
namespace {

class UcxSlots : public UcxTest {
 protected:
  static std::vector<TeamPtr> prepared_teams(Rank& rank, int count) {
    use_device(rank.rank);
    std::vector<TeamPtr> teams;
    while (std::ssize(teams) < count) teams.push_back(prepared(rank.team()));
    return teams;
  }

 private:
  ScopedVariable transports_{"TUTTI_TLS", "ucx"};
};

// Each rank's first calls take all its slots, and wait for the other's last.
TEST_F(UcxSlots, TakeAtMost64MiBForTeamsThatWaitInOppositeOrders) {
  on_processes(2, [](Rank& rank) {
    constexpr int kTeams = 20;
    {
      const std::vector<TeamPtr> teams = prepared_teams(rank, kTeams);
      std::deque<Words> sums;
      std::vector<std::unique_ptr<Stream>> streams;
      for (int i = 0; i < kTeams; ++i) {
        const int which = rank.rank == 0 ? i : kTeams - 1 - i;
        issue(teams[which], sums.emplace_back(600'001, which).call(),
              *streams.emplace_back(new_stream()));
      }
      for (int i = 0; i < kTeams; ++i) {
        streams[i]->finish();
        EXPECT_EQ(sums[i].values(), Words::Values{2 * (rank.rank == 0 ? i : kTeams - 1 - i)});
      }
      EXPECT_LE(pinned_bytes, 64 * kMiB);
    }
    EXPECT_EQ(pinned_bytes, 0U);
  });
}

// Each rank's first sends take the slots, and wait for the other's last receives. There are more
// directions than short ops have room for.
TEST_F(UcxSlots, TakeAtMost64MiBForMessagesThatWaitInOppositeOrders) {
  on_processes(2, [](Rank& rank) {
    constexpr int kTeams = 36;
    constexpr int kLongOnes = 6;
    {
      const std::vector<TeamPtr> teams = prepared_teams(rank, kTeams);
      const auto count_of = [](int team) { return team < kLongOnes ? 1'300'000 : 100; };
      std::deque<Words> words;
      std::vector<std::unique_ptr<Stream>> streams;
      for (int i = 0; i < kTeams; ++i) {
        issue(teams[i], words.emplace_back(count_of(i), i).message(true, 1 - rank.rank),
              *streams.emplace_back(new_stream()));
      }
      const auto stream = new_stream();
      for (int i = kTeams - 1; i >= 0; --i) {
        const Words received(count_of(i), -2);
        issue(teams[i], received.message(false, 1 - rank.rank), *stream);
        stream->finish();
        EXPECT_EQ(received.values(), Words::Values{i});
      }
      for (const auto& each : streams) each->finish();
      EXPECT_LE(pinned_bytes, 64 * kMiB);
    }
    EXPECT_EQ(pinned_bytes, 0U);
  });
}

TEST_F(UcxSlots, ASendsKernelLeavesTheGpuWhileItsReceiverIsLate) {
  on_processes(2, [](Rank& rank) {
    const std::vector<TeamPtr> teams = prepared_teams(rank, 1);
    const auto stream = new_stream();
    const Words words(2'000'000, rank.rank == 0 ? 5 : 0);
    if (rank.rank == 1) rank.meet();
    issue(teams[0], words.message(rank.rank == 0, 1 - rank.rank), *stream);
    if (rank.rank == 0) {
      for (int looks = 0; ended_copy_servers == 0 && looks < 1000; ++looks) sleep_ms(10);
      EXPECT_EQ(ended_copy_servers, 1);
      rank.meet();
    }
    stream->finish();
    EXPECT_EQ(words.values(), Words::Values{5});
  });
}

TEST_F(UcxSlots, AGpuWithoutKernelsStagesAMessageWhole) {
  on_processes(2, [](Rank& rank) {
    use_device(rank.rank);
    if (rank.rank == 0) {
      default_platform().load_kernels = [](Gpu& /*gpu*/) -> bool {
        fail(TUTTI_ERROR_SYSTEM, "there is no code for this GPU");
      };
      default_platform().launch_copy_server = nullptr;
    }
    const TeamPtr team = rank.team();
    const auto stream = new_stream();
    const Words sent(1'000'000, rank.rank);
    const Words received(1'000'000, 5);
    for (const bool sends : {rank.rank == 0, rank.rank != 0})
      issue(team, (sends ? sent : received).message(sends, 1 - rank.rank), *stream);
    stream->finish();
    EXPECT_EQ(received.values(), Words::Values{1 - rank.rank});
  });
}

TEST_F(UcxSlots, ComeBackFromAFailedTeamThatLivesOn) {
  on_processes(2, [](Rank& rank) {
    const std::vector<TeamPtr> teams = prepared_teams(rank, 1);
    const auto stream = new_stream();
    const Words sent(3'000'000, 5);
    const Words late(1, 0);
    if (rank.rank == 0) {
      issue(teams[0], sent.message(true, 1), *stream);
      const tutti_call_t fails = late.message(false, 1, 0.1);
      EXPECT_EQ(tutti_call(teams[0].get(), &fails, kNoStream), TUTTI_ERROR_TIMEOUT);
      stream->finish();
      const auto slots = pool_of<PieceSlots>(*default_platform().runtime->open(0));
      std::vector<PieceSlots::Slot> taken;
      for (int looks = 0; taken.size() < 16 && looks < 500; ++looks) {
        PieceSlots::Slot slot = slots->take(false);
        slot ? taken.push_back(std::move(slot)) : sleep_ms(10);
      }
      EXPECT_EQ(taken.size(), 16U);
    }
    rank.meet();
  });
}

// A call in slots makes two copies, and one without them makes two for each part.
TEST_F(UcxSlots, PassFromIdleTeamsToBusyOnes) {
  on_processes(2, [](Rank& rank) {
    for (const TeamPtr& team : prepared_teams(rank, 10)) {
      const auto stream = new_stream();
      const Words sum(300'000, 1);
      holds_copies = true;
      issue(team, sum.call(), *stream);
      EXPECT_EQ(held_copies, 2);
      holds_copies = false;
      stream->finish();
      const tutti_call_t call = sum.call();
      ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
      EXPECT_EQ(sum.values(), Words::Values{4});
    }
  });
}

TEST_F(UcxSlots, AFailedCallWithoutThemLeavesOnesAndSparesWhatItSends) {
  on_processes(2, [](Rank& rank) {
    const std::vector<TeamPtr> teams = prepared_teams(rank, 8);
    const auto stream = new_stream();
    const Words gathered(2 * 400'001, 7);
    for (int i = 0; i < 7; ++i) stream->capture([&] { issue(teams[i], gathered.call(), *stream); });
    if (rank.rank == 0) {
      stream->delay(100);
      issue(teams[7], gathered.call(TUTTI_ALLGATHER, 0.2), *stream);
      stream->finish();
      EXPECT_EQ(gathered.values(0, 2), Words::Values{7});
      EXPECT_EQ(gathered.values(1, 2), Words::Values{Words::kOnes});
    }
    rank.meet();
  });
}

}  // namespace
}  // namespace tutti::test
