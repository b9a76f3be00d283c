// Whom the waits of streams and kernels blame, and what time they count.
#include "tests/harness/waits.h"

#include "tests/device/device.h"

namespace tutti::test {
namespace {

class DeviceWaits : public DeviceTest {
 protected:
  static RunCall on(Stream& stream) {
    return [&stream](const TeamPtr& team, const tutti_call_t& call) {
      const tutti_status_t status = tutti_call(team.get(), &call, stream.handle());
      stream.finish();
      return status == TUTTI_OK ? tutti_team_status(team.get()) : status;
    };
  }
};

TEST_F(DeviceWaits, AChainOfMessagesOnStreamsNamesTheRankAtItsHead) {
  on_devices(4, [](Rank& rank) {
    const auto stream = new_stream();
    const TeamPtr team = rank.team();
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    expect_chain_blames_its_head(rank, team, on(*stream), device_memory());
  });
}

// A kernel reports how long it has waited. For the copy engine, the host keeps the time.
TEST_F(DeviceWaits, AJobThatIsStoppedGoesOn) {
  for (const char* tune : {"", "cuda=@copy_engine"}) {
    as_job([&] {
      on_devices(2, [&](Rank& rank) {
        const auto stream = new_stream();
        const TeamPtr team = rank.team(tune);
        ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
        const TestCase problem({.count = 1000}, rank.rank, rank.size, device_memory());
        expect_stop_is_not_counted(rank, team, problem.call(), on(*stream));
        EXPECT_TRUE(problem.solved());
        rank.meet();
      });
    });
  }
}

}  // namespace
}  // namespace tutti::test
