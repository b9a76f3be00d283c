// Failures that strike while the GPU is copying, which only the model can time.
#include <thread>

#include "tests/device/device.h"
#include "tests/device/model.h"

namespace tutti::test {
namespace {

using SlowCopies = testing::TestWithParam<std::string>;

TEST_P(SlowCopies, HaveEndedWhenAFailedCallReturns) {
  holds_copies = true;
  on_devices(2, [](Rank& rank) {
    const TeamPtr team = rank.team(("cuda=@" + GetParam()).c_str());
    const TestCase problem({.count = 64}, rank.rank, rank.size, device_memory());
    const std::jthread aborter([&] {
      if (rank.rank != 0) return;
      while (held_copies < rank.size) std::this_thread::yield();
      EXPECT_OK(tutti_team_abort(team.get()));
      sleep_ms(200);
      holds_copies = false;
    });
    EXPECT_NE(tutti_call(team.get(), &problem.call(), kNoStream), TUTTI_OK);
    rank.meet();
    EXPECT_EQ(held_copies, 0);
  });
}

// The first copies are those of the call in the one, and those of set-up in the other.
INSTANTIATE_TEST_SUITE_P(Of, SlowCopies, testing::Values("bounce", "copy_engine"));

}  // namespace
}  // namespace tutti::test
