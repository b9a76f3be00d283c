// What the collectives' kernels tell the host of a late peer, on the simulator.
#include "tests/kernels/window_machine.h"

namespace tutti::cuda_tl {
namespace {

using namespace test;

// Ranks 2 and then 1 come late. Every other row has gates, which then do the waiting.
TEST(Kernels, EachRankTimesItsWaitForThePeerThatCameLast) {
  constexpr uint64_t kLate = 4'000'000;
  for (const size_t row : rows_that_run(TUTTI_ALLREDUCE)) {
    SCOPED_TRACE(row);
    WindowMachine machine(3, 1);
    machine.always_gates = row % 2 == 1;
    machine.on_ranks([&](int rank) {
      const TestCase test_case({TUTTI_ALLREDUCE, 100, TUTTI_FLOAT32}, rank, 3, machine);
      Simulator::sleep(rank == 1 ? kLate : rank == 2 ? kLate / 2 : 0);
      machine.call(rank, row, test_case.call());
    });
    for (int rank = 0; rank < 3; ++rank) {
      std::vector<std::pair<int, double>> long_waits;
      for (const DeviceStatus::Wait& each : machine.status(rank).waits) {
        const auto detail = std::bit_cast<DeviceStatus::Wait::Detail>(each.detail);
        if (detail.seconds * 1e9 > kLate / 4.0)
          long_waits.emplace_back(detail.peer, detail.seconds);
      }
      ASSERT_EQ(long_waits.size(), rank == 1 ? 0U : 1U) << rank;
      if (rank == 1) continue;
      EXPECT_EQ(long_waits[0].first, 1);
      EXPECT_NEAR(long_waits[0].second * 1e9, rank == 2 ? kLate / 2.0 : kLate, kLate / 5.0);
    }
  }
}

TEST(Kernels, SamplesOfTheReplaysEstimateTheirCallsAndBytes) {
  constexpr int kCalls = 4 * DeviceStatus::kReplaysInASample;
  WindowMachine machine(2, 1);
  machine.on_ranks([&](int rank) {
    const TestCase test_case({TUTTI_ALLREDUCE, 1, TUTTI_FLOAT32}, rank, 2, machine);
    for (int call = 0; call < kCalls; ++call)
      machine.call(rank, row_named("one_shot"), test_case.call(), false,
                   rank == 0 ? DeviceStatus::kReplayed + 4 : 1);
  });
  const DeviceStatus::Replays& counted = machine.status(0).replays[0];
  EXPECT_NEAR(counted.calls, kCalls, DeviceStatus::kReplaysInASample);
  EXPECT_EQ(counted.bytes, 4 * counted.calls);
  EXPECT_EQ(machine.status(1).replays[0].calls, 0);
}

}  // namespace
}  // namespace tutti::cuda_tl
