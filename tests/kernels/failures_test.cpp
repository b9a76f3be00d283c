// What the collectives' kernels do on bad counts, a mismatch or an abort, on the simulator.
#include "tests/kernels/window_machine.h"

namespace tutti::cuda_tl {
namespace {

using namespace test;

// The first in the enumeration, which begins with allgather and allreduce.
tutti_collective_t simplest_of(size_t row) {
  return static_cast<tutti_collective_t>(std::countr_zero(kTraits[row].collectives & ~kUneven));
}

bool is_poisoned(Memory& memory, const TestCase& test_case) {
  const tutti_buffer_t& output = test_case.call().output;
  return is_all_ones(memory, output.data, output.count * kTypeSizes[output.type]);
}

TEST(Kernels, AlltoallvReadsItsCountsItselfAndRefusesThoseThatDoNotFit) {
  WindowMachine machine(3, 2);
  machine.always_gates = true;  // as no host here would fail a gate that waits for a failed rank
  machine.on_ranks([&](int rank) {
    TestCase test_case({TUTTI_ALLTOALLV, 3000, TUTTI_INT32}, rank, 3, machine);
    tutti_call_t call = test_case.call();
    call.flags = TUTTI_CALL_DEVICE_COUNTS;
    machine.call(rank, row_named("direct"), call);
    EXPECT_TRUE(test_case.solved());
    test_case.refill();
    call.output.count = 1;
    machine.call(rank, row_named("direct"), call);
    EXPECT_EQ(machine.status(rank).mismatched, DeviceStatus::kBadCounts);
    EXPECT_TRUE(test_case.in_bounds());
  });
}

TEST(Kernels, AlltoallvRefusesDisplacementsByWhichItsOutputsOverlapAndSendsNothing) {
  WindowMachine machine(2, 1);
  Simulator::ignore_races();  // where they overlap, two threads fill them with ones
  machine.on_ranks([&](int rank) {
    const TestCase test_case({TUTTI_ALLTOALL, 10}, rank, 2, machine);
    const int64_t counts[] = {10, 10};
    const int64_t displacements[] = {0, 9};
    tutti_call_t call = test_case.call();
    call.collective = TUTTI_ALLTOALLV;
    call.flags = TUTTI_CALL_DEVICE_COUNTS;
    call.input.counts = call.output.counts = counts;
    call.output.displacements = displacements;
    machine.call(rank, row_named("direct"), call);
    EXPECT_EQ(machine.status(rank).mismatched, DeviceStatus::kBadCounts);
    EXPECT_FALSE(machine.has_sent_header(rank));
  });
}

TEST(Kernels, RanksThatDifferInSizeOrAlgorithmReportItAndLaterCallsStoreOnlyOnes) {
  for (const size_t first : rows_that_run(TUTTI_ALLGATHER)) {
    for (const size_t second : rows_that_run(TUTTI_ALLGATHER)) {
      WindowMachine machine(2, 3);
      // Ranks that disagree may push into the same staging memory before they find out.
      if (first == row_named("direct_push") || second == row_named("direct_push"))
        Simulator::ignore_races();
      machine.on_ranks([&](int rank) {
        const TestCase test_case({.count = rank == 0 ? 100 : 20'000}, rank, 2,
                                 machine.memory(rank, first == second));
        machine.call(rank, rank == 0 ? first : second, test_case.call());
        EXPECT_EQ(machine.status(rank).mismatched, 2 - rank);
        EXPECT_EQ(machine.mismatches[rank].sent.signature.count, rank == 0 ? 20'000 : 100);
        EXPECT_TRUE(test_case.in_bounds());
        EXPECT_TRUE(is_poisoned(machine, test_case));
        const TestCase later({.count = 100}, rank, 2, machine);
        machine.call(rank, first, later.call());
        EXPECT_TRUE(later.in_bounds());
        EXPECT_TRUE(is_poisoned(machine, later));
      });
    }
  }
}

// The failure is that of another kernel of the team, such as a receive on another stream.
TEST(Kernels, AFailureAtAnyMomentLeavesAnOutputRightOrAllOnes) {
  int poisoned = 0;
  int solved = 0;
  for (uint32_t seed = 0; seed < 30 * kRows; ++seed) {
    const size_t row = seed % kRows;
    WindowMachine machine(2, 2, seed);
    machine.on_ranks([&](int rank) {
      const TestCase test_case({simplest_of(row), 2500, TUTTI_FLOAT32}, rank, 2, machine);
      if (rank == 0) machine.fail_at_some_moment(seed);
      machine.call(rank, row, test_case.call());
      const bool is_solved = test_case.solved();
      ++(is_solved ? solved : poisoned);
      EXPECT_TRUE(is_solved || (is_poisoned(machine, test_case) && test_case.in_bounds()))
          << kTraits[row].name << " with seed " << seed;
    });
  }
  EXPECT_GT(poisoned, 50);
  EXPECT_GT(solved, 50);
}

TEST(Kernels, ALateRankLeavesAloneTheRegisteredBufferOfOneThatGaveUp) {
  WindowMachine machine(2, 2);
  const TestCase cases[] = {{{.count = 20'000}, 0, 2, machine.memory(0, true)},
                            {{.count = 20'000}, 1, 2, machine.memory(1, true)}};
  for (int next = 0; next < 2; ++next) {
    machine.abort(next);
    machine.on_ranks([&](int rank) {
      if (rank == next) machine.call(rank, row_named("direct"), cases[rank].call());
    });
  }
  EXPECT_TRUE(is_poisoned(machine, cases[0]));
}

TEST(Kernels, OneThatFindsTheAbortWordSetAtItsStartStopsThoseBehindIt) {
  for (size_t row = 0; row < kRows; ++row) {
    WindowMachine machine(2, 2);
    machine.abort(0);
    machine.on_ranks([&](int rank) {
      if (rank != 0) return;
      const TestCase test_case({simplest_of(row), 5000, TUTTI_FLOAT32}, 0, 2, machine);
      machine.call(0, row, test_case.call(), true);
      EXPECT_EQ(*machine.status(0).failed_words[0], 1);
      EXPECT_TRUE(is_poisoned(machine, test_case));
      machine.call(0, row_named("direct"), test_case.call());
    });
    EXPECT_FALSE(machine.has_sent_header(0));
    EXPECT_FALSE(machine.has_staged(0));
  }
}

TEST(Kernels, AWaitReportsItsPeerAndEndsAtTheAbortWord) {
  for (const size_t row : rows_that_run(TUTTI_ALLGATHER)) {
    WindowMachine machine(2, 2);
    machine.on_ranks([&](int rank) {
      if (rank == 0) return machine.call(0, row, TestCase({.count = 9000}, 0, 2, machine).call());
      const SystemAtomic report(machine.status(0).stalls[1]);
      while (report.load(kRelaxed) == 0) spin_pause();
      EXPECT_EQ(std::bit_cast<DeviceStatus::Stall>(report.load(kRelaxed)).timeout, 7);
      machine.abort(0);
    });
  }
}

}  // namespace
}  // namespace tutti::cuda_tl
