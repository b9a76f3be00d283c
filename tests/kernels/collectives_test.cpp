// The collectives' kernels on the simulator, with the library's own table, plans, registry and
// selection.
#include <cmath>
#include <deque>

#include "core/ops/args.h"
#include "memory/small_float.h"
#include "tests/kernels/cpu_kernels.h"
#include "tests/kernels/example_algorithm.h"
#include "tests/kernels/machine.h"
#include "tl/cuda/algorithms/table.h"
#include "tl/cuda/registry.h"

namespace tutti::cuda_tl {
namespace {

using namespace test;

size_t row_named(std::string_view name) {
  return std::ranges::find(kTraits, name, &AlgorithmTraits::name) - kTraits.begin();
}

std::vector<size_t> rows_that_run(tutti_collective_t collective) {
  std::vector<size_t> rows;
  for (size_t row = 0; row < kRows; ++row) {
    if (contains(kTraits[row].collectives, collective)) rows.push_back(row);
  }
  return rows;
}

// The first in the enumeration, which begins with allgather and allreduce.
tutti_collective_t simplest_of(size_t row) {
  return static_cast<tutti_collective_t>(std::countr_zero(kTraits[row].collectives & ~kUneven));
}

// Each buffer is registered for as long as it lasts.
class RegisteredMemory : public Memory {
 public:
  explicit RegisteredMemory(Memory& memory) : memory_(memory) {}

  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    const std::shared_ptr<std::byte> buffer = memory_.allocate(bytes);
    const size_t index = registry.next_index();
    registry.add({buffer.get(), bytes});
    return {buffer.get(), [this, buffer, index](std::byte* /*data*/) { registry.remove(index); }};
  }
  void copy(void* to, const void* from, size_t bytes) override { memory_.copy(to, from, bytes); }

  Registry registry;

 private:
  Memory& memory_;
};

class WindowMachine : public Machine {
 public:
  WindowMachine(int size, int blocks, uint32_t seed = 1, bool neighbours_only = false)
      : Machine(size, seed), tickets_(size) {
    std::vector<Window*> windows;
    std::vector<int> ring;  // the even ranks, then the odd
    for (int place = 0; place < size; ++place) {
      windows.push_back(&make<Window>());
      ring.push_back(place * 2 < size ? place * 2 : (place - (size + 1) / 2) * 2 + 1);
    }
    for (int rank = 0; rank < size; ++rank) {
      TeamArgs& team = teams_.emplace_back(plan_team(rank, size, blocks, 1, ring));
      // Chunks are cut small, so that short calls take several rounds.
      team.staging_in_l2 = team.ring_slice = team.max_piece = 2 * kTileBytes;
      team.device_status = &status(rank);
      for (int step = 0; step < size; ++step) {
        if (neighbours_only && step > 1 && step < size - 1) continue;
        team.windows[team.behind[step]] = windows[team.behind[step]];
      }
      status(rank).failed_words[0] = &team.own().failed;
      // All ranks have the same addresses, so a shift is 0. A wrong index mostly finds this one.
      registered_.emplace_back(*this).registry.add({});
      std::ranges::fill(team.own().shifts[0], uintptr_t{1} << 62);
    }
  }

  Memory& memory(int rank, bool registered) {
    return registered ? static_cast<Memory&>(registered_[rank]) : *this;
  }
  // In a team of two, whose other rank has not taken it.
  bool has_sent_header(int rank) const {
    const auto& headers = teams_[rank].window(1 - rank).headers;
    return headers[0][rank][0].first != 0 || headers[1][rank][0].first != 0;
  }
  // At the start of its first halves, or of the ring's first slots that it sends to.
  bool has_staged(int rank) const {
    const TeamArgs& team = teams_[rank];
    const auto is_used = [](const std::byte* from) {
      return std::count(from, from + 32 * kKiB, std::byte{}) != 32 * kKiB;
    };
    return is_used(team.own().staging) || is_used(team.own().staging + team.staging_slice) ||
           is_used(team.window(team.behind[size - 1]).ring);
  }

  // Returns at the kernel's ticket, which alone has to make the output visible, as it does for a
  // blocking call.
  void call(int rank, size_t row, const tutti_call_t& given, bool polls_abort = false) {
    const TeamArgs& team = teams_[rank];
    Call call;
    read_call(given, rank, size, call);
    KernelArgs args{.timeout = 7, .ticket = ++tickets_[rank], .polls_abort = polls_abort};
    Grid grid = plan_call(row, team, call.exchange, args);
    registered_[rank].registry.look_up(rank, call.exchange, args);
    const void* kernel = collective_kernel(args.signature);
    if (runs_example) {
      grid = plan_example(team, args);
      args.blocks = grid.blocks;
      kernel = reinterpret_cast<const void*>(example_kernel);
    }
    grid.threads = std::min(grid.threads, max_threads);
    // The ranks differ in their waves.
    const uint32_t fewer = args.ticket % 3 == 0 ? (args.ticket / 3 + rank) % grid.blocks : 0;
    for_each_wave(args, grid, grid.blocks - fewer, [&](Grid wave) {
      contains(kUneven, given.collective)
          ? launch_on_cpu(kernel, wave, args, team, tables_of(call.exchange))
          : launch_on_cpu(kernel, wave, args, team);
    });
    const SystemAtomic done(status(rank).device_done);
    while (done.load(std::memory_order_acquire) != args.ticket) spin_pause();
  }

  // A warp each for the flags, the plans and the headers.
  uint32_t max_threads = 3 * kLanes;
  bool runs_example = false;  // which has no row, in place of any that has

 private:
  std::vector<TeamArgs> teams_;
  std::deque<RegisteredMemory> registered_;
  std::vector<uint64_t> tickets_;
};

bool is_poisoned(Memory& memory, const TestCase& test_case) {
  const tutti_buffer_t& output = test_case.call().output;
  return is_all_ones(memory, output.data, output.count * kTypeSizes[output.type]);
}

// Algorithms and sizes alternate on one set of windows, with ranks running ahead of each other.
void solve_random_calls(WindowMachine& machine, int rounds, int64_t max_bytes) {
  machine.on_ranks([&](int rank) {
    std::mt19937 random(machine.size);
    for (int round = 0; round < rounds; ++round) {
      const size_t row = random() % kRows;
      tutti_collective_t collective{};
      do {
        collective = static_cast<tutti_collective_t>(random() % kCollectiveCount);
      } while (!contains(kTraits[row].collectives, collective));
      Spec spec = random_spec(random, collective, rank, machine.size,
                              std::min<uint64_t>(max_bytes, kTraits[row].max_bytes_per_rank - 1));
      if (round % 2 == 0 && contains(kReductions, collective)) {  // these have kernels of their own
        constexpr tutti_type_t kTypes[] = {TUTTI_FLOAT16, TUTTI_BFLOAT16, TUTTI_FLOAT32};
        const int64_t bytes = spec.count * kTypeSizes[spec.type];
        spec.type = kTypes[random() % 3];
        spec.count = bytes / kTypeSizes[spec.type];
        spec.op = random() % 2 == 0 ? TUTTI_SUM : TUTTI_AVG;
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
                       bool registered) {
  const int size = machine.size;
  constexpr int64_t kCount = 16;
  const auto rounded = [](Sum value) {
    if constexpr (std::is_class_v<T>) {
      return T::from(value);
    } else {
      return value;
    }
  };
  const tutti_type_t type = call.input.type;
  const bool scatters = !contains(kOneVector, call.collective);
  std::vector<T> input;
  std::vector<T> sums[2];  // in rank order, and in reverse
  for (int index = 0; index < size * kCount; ++index) {
    input.push_back(rounded(addend(rank, index, type)));
    for (const int reversed : {0, 1}) {
      Sum sum = 0;
      for (int step = 0; step < size; ++step)
        sum += addend(reversed ? size - 1 - step : step, index, type);
      sums[reversed].push_back(rounded(call.op == TUTTI_AVG ? sum / size : sum));
    }
  }
  ASSERT_NE(std::memcmp(sums[0].data(), sums[1].data(), input.size() * sizeof(T)), 0);
  const auto expected = scatters ? std::span(sums[0]).subspan(rank * kCount, kCount) : sums[0];
  const size_t bytes = expected.size_bytes();

  Memory& memory = machine.memory(rank, registered);
  const auto in = memory.allocate(input.size() * sizeof(T));
  const auto out = memory.allocate(bytes);
  memory.copy(in.get(), input.data(), input.size() * sizeof(T));
  const std::vector<int64_t> counts(size, kCount);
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
TEST(Kernels, EveryAlgorithmReducesInRankOrder) {
  WindowMachine machine(10, 1);
  machine.max_threads = 2 * kLanes;
  machine.on_ranks([&](int rank) {
    int round = 0;
    for (const tutti_collective_t collective : {TUTTI_ALLREDUCE, TUTTI_REDUCE_SCATTERV}) {
      for (const size_t row : rows_that_run(collective)) {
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

TEST(Kernels, TheRingNeedsOnlyItsNeighboursAndItsBarrierWaitsForAll) {
  WindowMachine machine(6, 2, 1, true);
  int arrived = 0;
  machine.on_ranks([&](int rank) {
    if (rank == 3) Simulator::sleep(500'000);
    ++arrived;
    machine.call(rank, row_named("ring"), tutti_call_of(TUTTI_BARRIER));
    EXPECT_EQ(arrived, 6);
    const TestCase test_case({.count = 30'001}, rank, 6, machine);
    machine.call(rank, row_named("ring"), test_case.call());
    EXPECT_TRUE(test_case.solved());
  });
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
      const TeamArgs team = plan_team(0, size, blocks, blocks % 2 == 0 ? size : 1, {});
      // Packets have a flag for each word, and packet_split has two steps.
      const std::pair<const char*, size_t> largest_chunks[] = {
          {"packet", team.packet_slice / 2},
          {"packet_split", team.packet_slice / 4},
          {"direct", team.staging_slice},
          {"direct_push", team.staging_slice / size},
          {"split", team.staging_slice / (size + 1)},
          {"ring", team.ring_slice}};
      for (const auto& [name, largest] : largest_chunks) {
        const size_t row = row_named(name);
        const size_t most = std::min(kTraits[row].max_bytes_per_rank, uint64_t{1} << 35);
        for (const size_t bytes : {size_t{0}, size_t{4097}, kMaxPacketBytes, most}) {
          Exchange exchange{{.count = bytes, .collective = TUTTI_ALLREDUCE}};
          exchange.sends = exchange.receives = std::vector(size, Extent{nullptr, bytes});
          KernelArgs args{};
          const Grid grid = plan_call(row, team, exchange, args);
          ASSERT_TRUE(grid.blocks >= 1 && grid.blocks <= uint32_t(blocks) && args.chunk <= largest);
          ASSERT_TRUE(grid.blocks == 1 || size_t{grid.blocks - 1} * args.chunk < args.longest);
          ASSERT_TRUE(most > kMiB || size_t{grid.blocks} * args.chunk >= args.longest);
        }
      }
    }
  }
}

TEST(Kernels, AlltoallvReadsItsCountsItselfAndRefusesThoseThatDoNotFit) {
  WindowMachine machine(3, 2);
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
      if (rank == 0) {
        machine.spawn(0, [&] {
          Simulator::sleep(mix(0, seed) % (seed % 5 < 2 ? 300 : 150'000));
          for (int each = 0; each < 2; ++each) {
            machine.abort(each);
            GpuAtomic(*machine.status(each).failed_words[0]).store(1, kRelaxed);
          }
        });
      }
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
      const TestCase test_case({simplest_of(row), 20'000}, 0, 2, machine);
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
