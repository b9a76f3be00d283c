// No stream gets past a failed call while `options.on_failure` runs, nor with
// TUTTI_TEAM_HOLD_STREAMS until the rank aborts or destroys the team.
#include <future>

#include "tests/device/device.h"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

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

// Rank 0 has a call under way, alone or in a graph, when rank 1 aborts. With no hold, its stream
// would go on within `release`.
void expect_stream_is_held_until_abort(Rank& rank, tutti_team_options_t options, bool receives,
                                       std::chrono::milliseconds release = 100ms) {
  options.flags = TUTTI_TEAM_HOLD_STREAMS;
  for (const bool in_graph : {false, true}) {
    TeamPtr team = Rank::join(options);
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    const auto stream = new_stream();
    const TestCase problem({.count = 100}, rank.rank, rank.size, device_memory());
    tutti_call_t call = problem.call();
    if (receives) call.collective = rank.rank == 0 ? TUTTI_RECV : TUTTI_SEND;
    call.peer = 1 - rank.rank;
    if (receives) call.output.count = call.input.count;
    EXPECT_OK(tutti_call(team.get(), &call, TUTTI_NO_STREAM));
    const auto issue = [&] { EXPECT_OK(tutti_call(team.get(), &call, stream->handle())); };
    std::function<void()> launch = in_graph && rank.rank == 0 ? stream->capture(issue) : issue;
    if (rank.rank == 0) launch();
    rank.meet();
    if (rank.rank == 1) {
      EXPECT_OK(tutti_team_abort(team.get()));
    } else {
      const auto finished = std::async(std::launch::async, [&] { stream->finish(); });
      while (tutti_team_status(team.get()) == TUTTI_OK) sleep_ms(1);
      EXPECT_EQ(finished.wait_for(release), std::future_status::timeout)
          << (in_graph ? "in a graph" : "alone");
      in_graph ? void(tutti_team_abort(team.get())) : team.reset();
      finished.wait();
    }
    launch = nullptr;
    rank.meet();
  }
}

class DeviceHold : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (launches_block()) GTEST_SKIP() << "a launch has to return early";
  }
};

TEST_F(DeviceHold, KeepsTheStreamBehindAFailedCollectiveOrReceive) {
  on_devices(2, [](Rank& rank) {
    for_each_algorithm(rank, [&](tutti_team_options_t options, const std::string& name) {
      expect_stream_is_held_until_abort(rank, options, false);
      if (name == "direct" || name == "bounce")
        expect_stream_is_held_until_abort(rank, options, true);
    });
  });
}

TEST_F(DeviceHold, KeepsItBehindNcclToo) {
  if (const std::string why = why_no_nccl(); !why.empty()) GTEST_SKIP() << why;
  on_devices(2, [](Rank& rank) {
    tutti_team_options_t options = rank.options();
    options.tune = "nccl=inf";
    for (const bool receives : {false, true})
      expect_stream_is_held_until_abort(rank, options, receives, 900ms);
  });
}

}  // namespace
}  // namespace tutti::test
