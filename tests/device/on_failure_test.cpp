// No stream gets past a failed call while `options.on_failure` runs.
#include "tests/device/device.h"

namespace tutti::test {
namespace {

class DeviceOnFailure : public DeviceTest {
 protected:
  // Rank 0 queues an allgather, which `cause` makes fail.
  static void expect_stream_is_held(tutti_status_t cause) {
    on_devices(2, [cause](Rank& rank) {
      const auto stream = new_stream();
      for_each_algorithm(rank, [&](tutti_team_options_t options, const std::string& /*name*/) {
        std::atomic<bool> has_run = false;
        options.on_failure = [](void* flag, tutti_status_t /*status*/, const char* /*message*/) {
          sleep_ms(50);
          *static_cast<std::atomic<bool>*>(flag) = true;
        };
        options.failure_context = &has_run;
        const TeamPtr team = Rank::join(options);
        ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
        const TestCase problem({.count = 100 + rank.rank}, rank.rank, rank.size, device_memory());
        tutti_call_t call = problem.call();
        if (cause == TUTTI_ERROR_TIMEOUT) call.timeout = 0.1;
        rank.meet();
        const bool calls = rank.rank == 0 || cause == TUTTI_ERROR_MISMATCH;
        if (calls) tutti_call(team.get(), &call, stream->handle());
        if (cause == TUTTI_ERROR_PEER && rank.rank == 1) EXPECT_OK(tutti_team_abort(team.get()));
        if (calls) {
          stream->finish();
          EXPECT_TRUE(has_run);
          EXPECT_EQ(tutti_team_status(team.get()), cause) << tutti_last_error();
        }
        rank.meet();
      });
    });
  }
};

TEST_F(DeviceOnFailure, HoldsTheStreamAtADeadline) { expect_stream_is_held(TUTTI_ERROR_TIMEOUT); }
TEST_F(DeviceOnFailure, HoldsTheStreamAtAPeersAbort) { expect_stream_is_held(TUTTI_ERROR_PEER); }
TEST_F(DeviceOnFailure, HoldsTheStreamAtAMismatch) { expect_stream_is_held(TUTTI_ERROR_MISMATCH); }

}  // namespace
}  // namespace tutti::test
