// How a rank's blocks are dealt among streams and graphs.
#include "core/progress/block_budget.h"

#include "core/transport/transport.h"
#include "tests/device/device.h"
#include "tests/device/model.h"

namespace tutti::test {
namespace {

class Leases : public testing::Test {
 protected:
  static constexpr int kCapacity = 33;

  Leases() {
    use_device(0);
    gpu_ = default_platform().runtime->open(0);
    queue_work(gpu_->stream(), [this] { held_.wait(true); });
  }
  void TearDown() override { let_all_end(); }

  std::shared_ptr<CompletionEvent> new_team() { return CompletionEvent::make(*gpu_, this); }

  // The launch lasts until `let_all_end`.
  int launch(const std::shared_ptr<CompletionEvent>& team, uint64_t stream, bool captured = false,
             uint64_t green = 0, int wanted = 16) {
    const CompletionEvent::Issuing issuing(*team);
    const int blocks = share_.lease({team, stream, green, captured, kCapacity, wanted});
    if (!captured) team->event().record(gpu_->stream());
    return blocks;
  }

  int launch_ungated(const std::shared_ptr<CompletionEvent>& team, uint64_t stream, int wanted,
                     bool captured = false) {
    launch(team, stream, captured, 0, wanted);
    return share_.lease({team, stream, 0, captured, 9, wanted, true});
  }

  void let_all_end() {
    held_ = false;
    held_.notify_one();
    while (!gpu_->idle()) sleep_ms(1);
  }

 private:
  std::atomic<bool> held_ = true;
  std::unique_ptr<Gpu> gpu_;
  BlockBudget share_;
};

TEST_F(Leases, OfAnyNumberOfWaitingTeamsStayWithinTheCapacity) {
  int taken = launch(new_team(), 0);
  EXPECT_EQ(taken, 16);
  for (uint64_t stream = 1; stream < 100; ++stream) taken += launch(new_team(), stream);
  EXPECT_EQ(taken, kCapacity - 1);
  EXPECT_EQ(launch(new_team(), 100, false, /*green=*/5), 16);
  let_all_end();
  EXPECT_EQ(launch(new_team(), 101), 16);
}

TEST_F(Leases, OfUngatedBlocksHaveABudgetOfTheirOwnThatOneMayFill) {
  EXPECT_EQ(launch_ungated(new_team(), 0, 6), 6);
  EXPECT_EQ(launch_ungated(new_team(), 1, 6), 3);
  EXPECT_EQ(launch_ungated(new_team(), 2, 1), 0);
  let_all_end();
  EXPECT_EQ(launch_ungated(new_team(), 3, 9), 9);
}

TEST_F(Leases, AreSharedByLaunchesThatCannotOverlap) {
  const auto team = new_team();
  for (uint64_t stream = 0; stream < 9; ++stream) EXPECT_EQ(launch(team, stream), 16);
  for (int teams = 0; teams < 9; ++teams) EXPECT_EQ(launch(new_team(), 8), 16);
}

TEST_F(Leases, OfAGraphLastAsLongAsItsTeam) {
  let_all_end();
  auto team = new_team();
  EXPECT_EQ(launch(team, 0, true), 16);
  EXPECT_EQ(launch(new_team(), 0), 5);
  EXPECT_EQ(launch(team, 1), 16);
  team.reset();
  let_all_end();
  EXPECT_EQ(launch(new_team(), 2), 16);
}

TEST_F(Leases, OfAGraphEndWithItsTeamInBothBudgets) {
  EXPECT_EQ(launch_ungated(new_team(), 0, 9, true), 9);
  EXPECT_EQ(launch_ungated(new_team(), 1, 9, true), 9);
  EXPECT_EQ(launch(new_team(), 2, false, 0, 22), 22);
}

TEST_F(Leases, OfAGraphEndWithItsTeamAlsoOnceItHasSharedAStreams) {
  let_all_end();
  auto team = new_team();
  EXPECT_EQ(launch(team, 0, true, 0, /*wanted=*/4), 4);
  EXPECT_EQ(launch(new_team(), 0), 16);
  EXPECT_EQ(launch(team, 0), 16);
  EXPECT_EQ(launch(team, 0, true), 16);
  team.reset();
  let_all_end();
  EXPECT_EQ(launch(new_team(), 2), 16);
}

}  // namespace
}  // namespace tutti::test
