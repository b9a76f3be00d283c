// The kernels of fused calls, on the simulator.
#include "tests/harness/fused_case.h"
#include "tests/kernels/window_machine.h"

namespace tutti::cuda_tl {
namespace {

using namespace test;

// Plain calls come between them, on the same packets and staging memory.
void solve_random_fused_calls(WindowMachine& machine, int rounds, int64_t max_bytes) {
  machine.on_ranks([&](int rank) {
    std::mt19937 random(machine.size);
    for (int round = 0; round < rounds; ++round) {
      const FusedSpec spec = random_fused_spec(random, rank, machine.size, max_bytes);
      std::vector<size_t> rows = rows_that_run(spec.collective);
      std::erase(rows, row_named("ring"));
      const size_t row = rows[round % rows.size()];
      const FusedCase problem(spec, rank, machine.size, machine);
      machine.call(rank, row, problem.call());
      EXPECT_TRUE(problem.solved()) << kTraits[row].name << " in round " << round;
      if (round % 3 != 0) continue;
      const TestCase plain({spec.collective, 700, TUTTI_FLOAT32}, rank, machine.size, machine);
      machine.call(rank, row, plain.call());
      EXPECT_TRUE(plain.solved());
    }
  });
}

TEST(FusedKernels, GiveTheHostsBitsOnAnyTeam) {
  for (const int size : {2, 3, 6}) {
    WindowMachine machine(size, 2, size);
    solve_random_fused_calls(machine, 120 / size, 20'000);
    if (size == 2) EXPECT_THAT(machine.launches_by_protocol, testing::SizeIs(3));
  }
}

TEST(FusedKernels, GiveTheHostsBitsOnWindowsInHostMemory) {
  WindowMachine machine(3, 2, 1, false, WindowMachine::kOnHost);
  solve_random_fused_calls(machine, 12, 20'000);
}

TEST(FusedKernels, TakeTheLongestRowsInOneLaunchWithBlocksOfTheRealSize) {
  WindowMachine machine(2, 2);
  machine.max_threads = kMaxThreads;
  machine.on_ranks([&](int rank) {
    for (const char* const name : {"one_shot", "two_shot"}) {
      const FusedCase problem({.kind = FusedSpec::fp8_by_row,
                               .type = TUTTI_FLOAT32,
                               .row_length = TUTTI_MAX_ROW_LENGTH,
                               .aliasing = FusedSpec::in_place},
                              rank, 2, machine);
      machine.call(rank, row_named(name), problem.call());
      EXPECT_TRUE(problem.solved()) << name;
    }
  });
  EXPECT_EQ(machine.launches_by_protocol[0], 0);
}

TEST(FusedKernels, MultiShotTakesAnyShapeInOneLaunch) {
  for (const int size : {2, 3, 5}) {
    WindowMachine machine(size, 2, size);
    machine.on_ranks([&](int rank) {
      std::mt19937 random(size);
      for (int round = 0; round < 60 / size; ++round) {
        const FusedCase problem(random_fused_spec(random, rank, size, 60'000), rank, size, machine);
        machine.call(rank, row_named("multi_shot"), problem.call());
        EXPECT_TRUE(problem.solved()) << size << " ranks in round " << round;
      }
    });
    EXPECT_EQ(machine.launches_by_protocol[0], 0);
  }
}

// Their rounds take two sets of totals in turn.
TEST(FusedKernels, TakeAlignedRowsInRoundsWhateverTheirLength) {
  for (const int size : {2, 3}) {
    WindowMachine machine(size, 2, size);
    machine.on_ranks([&](int rank) {
      for (const int64_t length : {8, 264, 512, 1288, 1536, 2816}) {
        for (const char* const name : {"one_shot", "two_shot", "split", "multi_shot"}) {
          const FusedCase problem(
              {.kind = length % 512 == 0 ? FusedSpec::norm : FusedSpec::fp8_by_row,
               .rows = length < 1000 ? 15 : 5,
               .row_length = length},
              rank, size, machine);
          machine.call(rank, row_named(name), problem.call());
          EXPECT_TRUE(problem.solved()) << name << " with rows of " << length;
        }
      }
    });
  }
}

TEST(FusedKernels, TheLocalStepTakesBatchAfterBatch) {
  WindowMachine machine(2, 2);
  machine.on_ranks([&](int rank) {
    const FusedCase problem({.rows = 7, .row_length = 2999}, rank, 2, machine);
    machine.call(rank, row_named("split"), problem.call());
    EXPECT_TRUE(problem.solved());
  });
  EXPECT_EQ(machine.launches_by_protocol[0], 2);
}

TEST(FusedKernels, RanksThatDifferInTheirRowsReportItAndLeaveNoNumber) {
  for (const char* const name : {"one_shot", "two_shot", "ring"}) {
    WindowMachine machine(2, 2);
    machine.on_ranks([&](int rank) {
      const FusedCase problem(
          {.kind = FusedSpec::fp8_by_row, .rows = 4 << rank, .row_length = 512 >> rank}, rank, 2,
          machine);
      machine.call(rank, row_named(name), problem.call());
      EXPECT_EQ(machine.status(rank).mismatched, 2 - rank);
      EXPECT_TRUE(problem.poisoned()) << name;
    });
  }
}

TEST(FusedKernels, AFailureAtAnyMomentLeavesAllOutputsRightOrNoNumberInAny) {
  int poisoned = 0;
  int solved = 0;
  for (uint32_t seed = 0; seed < 60; ++seed) {
    const size_t row =
        row_named(std::array{"one_shot", "two_shot", "multi_shot", "ring"}[seed % 4]);
    WindowMachine machine(2, 2, seed);
    machine.on_ranks([&](int rank) {
      const FusedCase problem(
          {.rows = seed % 4 == 2 ? 30 : 4, .row_length = 304, .aliasing = FusedSpec::in_place},
          rank, 2, machine);
      if (rank == 0) machine.fail_at_some_moment(seed);
      machine.call(rank, row, problem.call());
      const bool is_solved = problem.solved();
      ++(is_solved ? solved : poisoned);
      EXPECT_TRUE(is_solved || problem.poisoned()) << kTraits[row].name << " with seed " << seed;
    });
  }
  EXPECT_GT(poisoned, 10);
  EXPECT_GT(solved, 10);
}

}  // namespace
}  // namespace tutti::cuda_tl
