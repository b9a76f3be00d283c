// The results of the collectives' kernels, on the simulator.
#include <cmath>

#include "memory/small_float.h"
#include "tests/kernels/window_machine.h"

namespace tutti::cuda_tl {
namespace {

using namespace test;

// Algorithms and sizes alternate on one set of windows, with ranks running ahead of each other.
void solve_random_calls(WindowMachine& machine, int rounds, int64_t max_bytes,
                        std::optional<size_t> only_row = {}) {
  machine.on_ranks([&](int rank) {
    std::mt19937 random(machine.size);
    for (int round = 0; round < rounds; ++round) {
      const size_t row = only_row.value_or(random() % kRows);
      tutti_collective_t collective{};
      do {
        collective = static_cast<tutti_collective_t>(random() % kCollectiveCount);
      } while (!contains(kTraits[row].collectives, collective));
      Spec spec =
          random_spec(random, collective, rank, machine.size,
                      std::min<uint64_t>(max_bytes, kTraits[row].max_bytes_on(machine.size) - 1));
      const bool has_op =
          !contains(kReductions, collective) || kRowReductions[row].has({spec.type, spec.op});
      // These have kernels of their own.
      if (!has_op || (round % 2 == 0 && contains(kReductions, collective))) {
        constexpr tutti_type_t kTypes[] = {TUTTI_FLOAT16, TUTTI_BFLOAT16, TUTTI_FLOAT32};
        const int64_t bytes = spec.count * kTypeSizes[spec.type];
        spec.type = kTypes[random() % 3];
        spec.count = bytes / kTypeSizes[spec.type];
        spec.op = random() % 2 == 0 ? TUTTI_SUM : TUTTI_AVG;
        if (!kRowReductions[row].has({spec.type, spec.op})) spec.op = TUTTI_SUM;
      }
      // No rank has registered its buffers, or some have, or all; a reduction needs whole vectors.
      const int registering = static_cast<int>(random() % 3);
      if (registering == 2 && contains(kReductions, collective)) {
        spec.count -= spec.count % 16;
        spec.input_offset = 0;
      }
      const TestCase test_case(spec, rank, machine.size,
                               machine.memory(rank, registering > rank % 2));
      machine.call(rank, row, test_case.call());
      EXPECT_TRUE(test_case.solved()) << kTraits[row].name << " in round " << round;
    }
  });
}

class KernelRanks : public testing::TestWithParam<int> {};

TEST_P(KernelRanks, EveryAlgorithmSolvesRandomCalls) {
  const int size = GetParam();
  WindowMachine machine(size, size > 5 ? 2 : 3, size);
  solve_random_calls(machine, 400 / size, 120'000 / size);
}

TEST_P(KernelRanks, WindowsInHostMemorySolveRandomCalls) {
  const int size = GetParam();
  WindowMachine machine(size, 2, size, false, WindowMachine::kOnHost);
  solve_random_calls(machine, 80 / size, 300'000 / size, row_named("direct"));
}

INSTANTIATE_TEST_SUITE_P(Of, KernelRanks, testing::Values(2, 3, 5, 8, kMaxGpuRanks),
                         testing::PrintToStringParamName());

TEST(Kernels, BlocksOfTheRealSizeSolveRandomCalls) {
  WindowMachine machine(3, 2);
  machine.max_threads = kMaxThreads;
  solve_random_calls(machine, 20, 100'000);
}

TEST(Kernels, TheManualsExampleSolvesRandomCalls) {
  WindowMachine machine(3, 2);
  machine.runs_example = true;
  machine.on_ranks([&](int rank) {
    std::mt19937 random(1);
    for (int round = 0; round < 20; ++round) {
      const tutti_collective_t collective = round % 2 == 0 ? TUTTI_ALLGATHER : TUTTI_ALLTOALL;
      const TestCase test_case(random_spec(random, collective, rank, 3, 20'000), rank, 3, machine);
      machine.call(rank, row_named("direct"), test_case.call());
      EXPECT_TRUE(test_case.solved());
    }
  });
}

// Every type holds these exactly. Large ones cancel, and take with them the small ones that were
// added in between.
double addend(int rank, size_t index, tutti_type_t type) {
  const uint64_t draw = mix(rank, index);
  const double large = std::ldexp(1, type == TUTTI_FLOAT64 ? 50 : 13);
  const double size = draw % 3 != 0 ? large : std::ldexp(8 + (draw >> 8) % 8, -16);
  return (draw & 64) != 0 ? -size : size;
}

// `Sum` is what the running sum of `T` is held in. All ranks' inputs are `size` times `count` long.
template <class T, class Sum>
void expect_rank_order(WindowMachine& machine, int rank, size_t row, tutti_call_t call,
                       bool registered, int64_t count = 16) {
  const int size = machine.size;
  const auto rounded = [](Sum value) {
    if constexpr (std::is_class_v<T>) {
      return T::from(value);
    } else {
      return value;
    }
  };
  const tutti_type_t type = call.input.type;
  if (!kRowReductions[row].has({type, call.op})) return;
  const bool scatters = !contains(kOneVector, call.collective);
  std::vector<T> input;
  std::vector<T> sums[2];  // in rank order, and in reverse
  for (int index = 0; index < size * count; ++index) {
    input.push_back(rounded(addend(rank, index, type)));
    for (const int reversed : {0, 1}) {
      Sum sum = 0;
      for (int step = 0; step < size; ++step)
        sum += addend(reversed ? size - 1 - step : step, index, type);
      sums[reversed].push_back(rounded(call.op == TUTTI_AVG ? sum / size : sum));
    }
  }
  ASSERT_NE(std::memcmp(sums[0].data(), sums[1].data(), input.size() * sizeof(T)), 0);
  const auto expected = scatters ? std::span(sums[0]).subspan(rank * count, count) : sums[0];
  const size_t bytes = expected.size_bytes();

  Memory& memory = machine.memory(rank, registered);
  const auto in = memory.allocate(input.size() * sizeof(T));
  const auto out = memory.allocate(bytes);
  memory.copy(in.get(), input.data(), input.size() * sizeof(T));
  const std::vector<int64_t> counts(size, count);
  call.input = {in.get(), std::ssize(input),
                contains(kUneven, call.collective) ? counts.data() : nullptr, nullptr, type};
  call.output = {out.get(), std::ssize(expected), nullptr, nullptr, type};
  call.scale = 1;
  machine.call(rank, row, call);
  std::vector<T> got(expected.size());
  memory.copy(got.data(), out.get(), bytes);
  EXPECT_EQ(std::memcmp(got.data(), expected.data(), bytes), 0)
      << kTraits[row].name << " " << name_of(call.collective) << " " << name_of(type) << " "
      << name_of(call.op);
}

// With more ranks than a thread has loads in flight.
TEST(Kernels, EveryReproducibleAlgorithmReducesInRankOrder) {
  WindowMachine machine(10, 1);
  machine.max_threads = 2 * kLanes;
  machine.on_ranks([&](int rank) {
    int round = 0;
    for (const tutti_collective_t collective : {TUTTI_ALLREDUCE, TUTTI_REDUCE_SCATTERV}) {
      for (const size_t row : rows_that_run(collective)) {
        if (!kTraits[row].reproducible) continue;
        for (const tutti_op_t op : {TUTTI_SUM, TUTTI_AVG, TUTTI_SCALED_SUM}) {
          const auto call_of = [&](tutti_type_t type) {
            tutti_call_t call = tutti_call_of(collective);
            call.op = op;
            call.input.type = type;
            return call;
          };
          const bool registered = ++round % 2 == 0;
          expect_rank_order<Float16, float>(machine, rank, row, call_of(TUTTI_FLOAT16), registered);
          expect_rank_order<BFloat16, float>(machine, rank, row, call_of(TUTTI_BFLOAT16), false);
          expect_rank_order<float, float>(machine, rank, row, call_of(TUTTI_FLOAT32), !registered);
          expect_rank_order<double, double>(machine, rank, row, call_of(TUTTI_FLOAT64), true);
        }
      }
    }
  });
}

// A thread then has several vectors in flight from each.
TEST(Kernels, FewRanksReduceLongChunksInRankOrder) {
  for (const int size : {3, 4}) {
    WindowMachine machine(team_on_ring(size), WindowMachine::kOnGpus, 1, 1);
    machine.on_ranks([&](int rank) {
      for (const char* const name : {"direct", "split", "two_shot"}) {
        tutti_call_t call = tutti_call_of(TUTTI_ALLREDUCE);
        call.input.type = TUTTI_BFLOAT16;
        expect_rank_order<BFloat16, float>(machine, rank, row_named(name), call, false, 2000);
        call.input.type = TUTTI_FLOAT32;
        call.op = TUTTI_AVG;
        expect_rank_order<float, float>(machine, rank, row_named(name), call, true, 1000);
      }
    });
  }
}

TEST(Kernels, APairSolvesCallsInLongChunks) {
  WindowMachine machine(team_on_ring(2), WindowMachine::kOnGpus, 2, 1);
  for (const char* const name : {"direct", "split", "ring", "one_shot"})
    solve_random_calls(machine, 12, 60'000, row_named(name));
}

// Block 0 then has the header alone, and one rank's buffers may be unaligned while the other's are
// not.
TEST(Kernels, DensePacketsServeRanksWhoseGridsDiffer) {
  WindowMachine machine(2, 3);
  machine.on_ranks([&](int rank) {
    for (int round = 0; round < 12; ++round) {
      Spec spec{TUTTI_ALLREDUCE, 8 * (4 + round * 3) * 16, TUTTI_FLOAT32};
      spec.input_offset = rank == round % 3 ? 4 : 0;
      const TestCase test_case(spec, rank, 2, machine);
      machine.call(rank, row_named(round % 2 == 0 ? "one_shot" : "two_shot"), test_case.call());
      EXPECT_TRUE(test_case.solved()) << "in round " << round;
    }
  });
  EXPECT_GT(machine.header_blocks, 0);
}

// Ones are what marks an empty slot, and -0 is what other libraries mark it with.
TEST(Kernels, PacketsWithNoFlagCarryEveryBitPattern) {
  constexpr uint32_t kOnes = 0xffffffff;
  constexpr uint32_t kMinusZero = 0x80000000;
  constexpr uint32_t kOne = 0x3f800000;
  constexpr uint32_t kNan = 0x7fc00000;
  using Words = std::array<uint32_t, 12>;
  constexpr Words kInputs[] = {
      {kOnes, kOnes, kOne, kOne, kMinusZero, kMinusZero, 0, 0, kOnes, kOnes, kOnes, kOne},
      {kOne, kOne, kOnes, kOnes, kMinusZero, kMinusZero, 0, kMinusZero, kOnes, kOnes, 0, 0}};
  constexpr Words kSum = {kNan, kNan, kNan, kNan, kMinusZero, kMinusZero,
                          0,    0,    kNan, kNan, kNan,       kOne};
  WindowMachine machine(2, 1);
  machine.on_ranks([&](int rank) {
    for (const char* name : {"one_shot", "two_shot"}) {
      const auto buffer = machine.allocate(sizeof kSum);
      machine.copy(buffer.get(), &kInputs[rank], sizeof kSum);
      tutti_call_t call = tutti_call_of(TUTTI_ALLREDUCE);
      call.input = call.output = {buffer.get(), std::ssize(kSum), nullptr, nullptr, TUTTI_FLOAT32};
      machine.call(rank, row_named(name), call);
      EXPECT_EQ(machine.read(*reinterpret_cast<Words*>(buffer.get())), kSum) << name;
    }
  });
}

TEST(Kernels, RingsNeedOnlyNeighboursAndGoBothWaysRound) {
  WindowMachine machine(5, 2, 1, true);
  solve_random_calls(machine, 60, 40'000, row_named("ring"));
}

// The head of a chain waits for no data, so it could take a call for good that a far rank has not
// made.
TEST(Kernels, NoRankOfARingEndsBeforeAllHaveBegun) {
  for (const tutti_collective_t collective : {TUTTI_BARRIER, TUTTI_BCAST, TUTTI_REDUCE}) {
    for (int late = 0; late < 6; ++late) {
      WindowMachine machine(6, 2, 1, true);
      int arrived = 0;
      machine.on_ranks([&](int rank) {
        if (rank == late) Simulator::sleep(500'000);
        ++arrived;
        machine.call(rank, row_named("ring"), TestCase({collective}, rank, 6, machine).call());
        EXPECT_EQ(arrived, 6);
      });
    }
  }
}

TEST(Kernels, ACopyIsExactAtEveryPairOfAlignmentsAndStaysInItsSource) {
  Machine machine(1, 1);
  machine.on_ranks([&](int /*rank*/) {
    for (size_t pair = 0; pair < 256; ++pair) {
      for (const uint32_t bytes : {0, 1, 15, 16, 17, 31, 32, 33, 47, 63, 64, 2048, 2085}) {
        // AddressSanitizer sees a read past the end of this.
        std::byte* const from = Simulator::reserve(pair % 16 + bytes, 16) + pair % 16;
        std::byte* const to = Simulator::reserve(64 + bytes, 16);
        std::vector<std::byte> expected(64 + bytes);
        for (size_t i = 0; i < bytes; ++i)
          expected[pair / 16 + i] = from[i] = static_cast<std::byte>(i * 7 + 1);
        Simulator::launch(1, 2 * kLanes, [=] { copy_kernel(to + pair / 16, from, bytes); });
        Simulator::synchronize();
        ASSERT_EQ(std::memcmp(to, expected.data(), expected.size()), 0) << pair << " " << bytes;
      }
    }
  });
}

TEST(Kernels, EveryGridFitsItsSlicesAndCoversItsCall) {
  for (int size = 2; size <= kMaxGpuRanks; ++size) {
    for (int blocks = 1; blocks <= kMaxBlocks; ++blocks) {
      TeamArgs team = plan_team(0, size, blocks, blocks % 2 == 0 ? size : 1);
      if (blocks % 3 == 0) team.ungated = blocks / 3;
      // Packets have a flag for each word, and packet_split has two steps.
      const std::pair<const char*, size_t> largest_chunks[] = {
          {"packet", team.packet_slice / 2},
          {"packet_split", team.packet_slice / 4},
          {"direct", team.staging_slice},
          {"direct_push", team.staging_slice / size},
          {"split", team.staging_slice / (size + 1)},
          {"split_push", team.staging_slice / (2 * size)},
          {"scatter_allgather", team.staging_slice / size},
          {"ring", team.ring_slice}};
      for (const auto& [name, largest] : largest_chunks) {
        const size_t row = row_named(name);
        const size_t most = std::min(kTraits[row].max_bytes_on(size), uint64_t{1} << 35);
        for (const size_t bytes : {size_t{0}, size_t{4097}, kMaxPacketBytes, most}) {
          Exchange exchange{{.count = bytes, .collective = TUTTI_ALLREDUCE}};
          exchange.sends = exchange.receives = std::vector(size, Extent{nullptr, bytes});
          KernelArgs args{};
          const Grid grid = plan_call(row, team, exchange, args);
          ASSERT_TRUE(grid.blocks >= 1 && grid.blocks <= uint32_t(blocks) && args.chunk <= largest);
          ASSERT_TRUE(grid.blocks == 1 || size_t{grid.blocks - 1} * args.chunk < args.longest);
          ASSERT_TRUE(most > 2 * kMiB || size_t{grid.blocks} * args.chunk >= args.longest);
        }
      }
    }
  }
}

TEST(Kernels, OnASharedGpuAShortCallTakesNoMoreBlocksThanNeedNoGate) {
  const TeamArgs team = plan_peer_team(0, team_on_ring(8), {16, 9}).team;
  const auto blocks_of = [&](const char* name, size_t bytes) {
    Exchange exchange{{.count = bytes, .collective = TUTTI_ALLREDUCE}};
    exchange.sends = exchange.receives = std::vector(8, Extent{nullptr, bytes});
    KernelArgs args{};
    return plan_call(row_named(name), team, exchange, args).blocks;
  };
  for (const char* name : {"packet", "one_shot", "two_shot", "direct", "split"})
    EXPECT_LE(blocks_of(name, 64 * kKiB), 9) << name;
  EXPECT_EQ(blocks_of("split", 16 * kMiB), 16);
}

TEST(Kernels, BehindAGateACallStartsOnceEveryPeerHasReachedIt) {
  WindowMachine machine(2, 2);
  machine.always_gates = true;
  machine.on_ranks([&](int rank) {
    for (int late = 0; late < 4; ++late) {
      const TestCase test_case({.count = 3000}, rank, 2, machine);
      if (rank == late % 2) {
        Simulator::sleep(300'000);
        EXPECT_FALSE(machine.has_sent_header(1 - rank));
      }
      machine.call(rank, row_named("direct"), test_case.call());
      EXPECT_TRUE(test_case.solved());
    }
  });
}

TEST(Kernels, ACallIsZeroCopyOnlyWhereAllRanksHaveRegistered) {
  for (const auto& [name, collective] : {std::pair("direct", TUTTI_ALLGATHER),
                                         {"direct", TUTTI_ALLTOALL},
                                         {"split", TUTTI_ALLREDUCE}}) {
    WindowMachine machine(2, 2);
    for (const bool all : {true, false}) {
      machine.on_ranks([&](int rank) {
        const TestCase test_case({collective, 8192, TUTTI_FLOAT32}, rank, 2,
                                 machine.memory(rank, all || rank == 0));
        machine.call(rank, row_named(name), test_case.call());
        EXPECT_TRUE(test_case.solved());
      });
      EXPECT_EQ(machine.has_staged(0), !all);
      EXPECT_EQ(machine.has_staged(1), !all);
    }
  }
}

}  // namespace
}  // namespace tutti::cuda_tl
