// The kernels' bodies on CPU threads, one for each block, where the sanitizers can watch them.
#include <gmock/gmock.h>

#include <thread>

#include "core/ops/args.h"
#include "support/os.h"
#include "tests/harness/ranks.h"
#include "tests/harness/test_case.h"
#include "tests/kernels/cpu_block.h"
#include "tests/kernels/fake_host.h"
#include "tl/cuda/device/entry.h"

namespace tutti::cuda_tl {
namespace {

using namespace test;

constexpr Protocol kMovers[] = {Protocol::packet, Protocol::pull, Protocol::push, Protocol::ring};

void run_block(uint32_t index, Grid grid, const Peers& peers, const KernelArgs& work,
               const Exchange& exchange) {
  const CpuBlock block{index, grid};
  if (contains(kUneven, work.signature.collective))
    return run_uneven(block, peers, work, tables_of(exchange));
  if (exchange.reduction && exchange.reduction->type == TUTTI_BFLOAT16 &&
      contains(set_of(TUTTI_SUM, TUTTI_AVG), exchange.reduction->op)) {
    if (work.protocol() == Protocol::packet && work.signature.collective == TUTTI_ALLREDUCE)
      return run_packet_reduce<Sums<TUTTI_BFLOAT16>>(block, peers, work, WholeExtents{work});
    return run<Sums<TUTTI_BFLOAT16>>(block, peers, work, EvenExtents{work});
  }
  if (exchange.reduction) return run<AnyReducer>(block, peers, work, EvenExtents{work});
  if (work.protocol() == Protocol::packet && work.signature.collective == TUTTI_ALLGATHER) {
    return run_packet(block, peers, work, GatherExtents{work});
  }
  run<NoReducer>(block, peers, work, EvenExtents{work});
}

// Those that the protocol runs.
tutti_collective_t random_collective(std::mt19937& random, Protocol protocol) {
  const EnumSet runs =
      protocol == Protocol::packet         ? kAllCollectives & ~kOpenEnded
      : protocol == Protocol::split        ? set_of(TUTTI_ALLREDUCE, TUTTI_REDUCE)
      : protocol == Protocol::packet_split ? set_of(TUTTI_ALLREDUCE, TUTTI_BCAST, TUTTI_REDUCE)
      : protocol == Protocol::ring         ? set_of(TUTTI_ALLGATHER, TUTTI_ALLGATHERV, TUTTI_BCAST)
                                           : kAllCollectives;
  for (;;) {
    const auto collective = static_cast<tutti_collective_t>(random() % kCollectiveCount);
    if (contains(runs, collective)) return collective;
  }
}

class Machine {
 public:
  Machine(int size, int blocks, bool neighbours_only = false)
      : device_status_(size), tickets_(size) {
    // The stage is cut small, as for many ranks on a GPU, so that calls take several rounds.
    std::vector<int> ring;  // the even ranks, then the odd
    for (int place = 0; place < size; ++place) {
      windows_.push_back(map_pages(sizeof(Window)));
      ring.push_back(place * 2 < size ? place * 2 : (place - (size + 1) / 2) * 2 + 1);
    }
    for (int rank = 0; rank < size; ++rank) {
      Peers& peers = peers_.emplace_back(plan_team(rank, size, blocks, 32, ring));
      peers.device_status = &device_status_[rank];
      for (int step = 0; step < size; ++step) {
        if (neighbours_only && step > 1 && step < size - 1) continue;
        peers.windows[peers.behind[step]] =
            reinterpret_cast<Window*>(windows_[peers.behind[step]].get());
      }
      device_status_[rank].failed_words[0] = &peers.windows[rank]->failed;
    }
  }

  DeviceStatus& device_status(int rank) { return device_status_[rank]; }
  void doubt_next_launch(int rank) { abort_polling_[rank] = true; }
  bool has_staged(int rank) const {
    const std::byte* const first = peers_[rank].windows[rank]->stage;
    const std::byte* const second = first + peers_[rank].stage_slice;
    const auto used = [](std::byte each) { return each != std::byte{}; };
    return std::any_of(first, first + 32 * kKiB, used) ||
           std::any_of(second, second + 32 * kKiB, used);
  }

  // Runs one rank's kernel to its end, as a stream would. All memory counts as registered, if
  // asked.
  void launch(int rank, Protocol protocol, const TestCase& problem, bool registered = false,
              const tutti_call_t* given = nullptr) {
    const Peers& peers = peers_[rank];
    Call call;
    read_call(given ? *given : problem.call(), rank, peers.size, call);
    KernelArgs work{.timeout = 7,
                    .ticket = ++tickets_[rank],
                    .polls_abort = std::exchange(abort_polling_[rank], false)};
    const Grid grid = plan_call(peers, protocol, call.exchange, work);
    work.registered = registered && can_zero_copy(rank, protocol, call.exchange);
    // The ranks differ in their waves.
    const uint32_t wave = grid.blocks - (work.ticket + rank) % grid.blocks * (work.ticket % 3 == 0);
    std::vector<std::jthread> blocks;
    blocks.reserve(grid.blocks);
    for (uint32_t block = 0; block < grid.blocks; ++block) {
      if (block % wave == 0) blocks.clear();
      work.last_wave = block / wave == (grid.blocks - 1) / wave;
      blocks.emplace_back(run_block, block, grid, peers, work, call.exchange);
    }
    // The ticket alone has to make the output visible, as it does for a blocking call.
    while (Shared(device_status_[rank].device_done).load(kAcquire) != work.ticket)
      std::this_thread::yield();
    last_solved_[rank] = problem.solved();
  }

  const testing::AssertionResult& last_solved(int rank) const { return last_solved_[rank]; }

 private:
  std::vector<Mapping> windows_;
  std::vector<DeviceStatus> device_status_;
  std::vector<Peers> peers_;
  std::vector<uint64_t> tickets_;
  bool abort_polling_[kMaxGpuRanks] = {};
  std::vector<testing::AssertionResult> last_solved_{kMaxGpuRanks, testing::AssertionSuccess()};
  std::jthread host_ = start_host(device_status_);
};

class KernelRanks : public testing::TestWithParam<int> {};

// Protocols and sizes alternate on one set of windows, with ranks running ahead of each other.
TEST_P(KernelRanks, EveryProtocolSolvesRandomCalls) {
  Machine machine(GetParam(), GetParam() > 5 ? 2 : 3);
  on_threads(GetParam(), [&](Rank& rank) {
    std::mt19937 random(rank.size);
    for (int round = 0; round < 600 / rank.size; ++round) {
      const auto protocol = static_cast<Protocol>(1 + random() % 6);
      const tutti_collective_t collective = random_collective(random, protocol);
      const bool sums_blocks =
          collective == TUTTI_ALLGATHERV || collective == TUTTI_REDUCE_SCATTERV;
      const int64_t most = protocol == Protocol::packet && !sums_blocks     ? kMaxPacketBytes - 1
                           : round % 4 == 0 && protocol != Protocol::packet ? 1'000'000 / rank.size
                                                                            : 20'000;
      Spec spec = random_spec(random, collective, rank.rank, rank.size, most);
      if (round % 3 == 0 && contains(kReductions, collective)) {  // these have code of their own
        spec.count = spec.count * kTypeSizes[spec.type] / 2;
        spec.type = TUTTI_BFLOAT16;
        spec.op = round % 2 == 0 ? TUTTI_SUM : TUTTI_AVG;
      }
      // No rank has registered its buffers, or some have, or all; and a fold needs whole vectors.
      const int registering = static_cast<int>(random() % 3);
      if (registering == 2 && contains(kReductions, collective)) {
        spec.count -= spec.count % 16;
        spec.input_offset = 0;
      }
      const TestCase problem(spec, rank.rank, rank.size);
      machine.launch(rank.rank, protocol, problem, registering > rank.rank % 2);
      EXPECT_TRUE(machine.last_solved(rank.rank)) << "protocol " << static_cast<int>(protocol);
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Of, KernelRanks, testing::Values(2, 3, 5, 8, 16),
                         testing::PrintToStringParamName());

TEST(Kernels, TheRingNeedsOnlyItsNeighboursAndItsBarrierWaitsForAll) {
  Machine machine(6, 2, true);
  std::atomic<int> arrived = 0;
  on_threads(6, [&](Rank& rank) {
    const TestCase empty({.count = 0}, rank.rank, rank.size);
    if (rank.rank == 3) sleep_ms(100);
    ++arrived;
    machine.launch(rank.rank, Protocol::ring, empty);
    EXPECT_EQ(arrived, 6);
    machine.launch(rank.rank, Protocol::ring, TestCase({.count = 300'001}, rank.rank, rank.size));
    EXPECT_TRUE(machine.last_solved(rank.rank));
  });
}

TEST(Kernels, ACopyIsExactAtEveryPairOfAlignmentsAndStaysInItsSource) {
  for (size_t pair = 0; pair < 256; ++pair) {
    for (const uint32_t bytes : {0, 1, 15, 16, 17, 31, 32, 33, 47, 63, 64, 4095, 4096, 4133}) {
      // AddressSanitizer sees a read past the end of this.
      std::vector<std::byte> from(pair % 16 + bytes);
      for (size_t i = 0; i < from.size(); ++i) from[i] = static_cast<std::byte>(i * 7 + 1);
      std::vector<std::byte> to(64 + bytes);
      std::vector<std::byte> expected = to;
      std::copy_n(from.data() + pair % 16, bytes, expected.data() + pair / 16);
      copy<Space::user, Space::user>(CpuBlock{0, {1, 64}}, to.data() + pair / 16,
                                     from.data() + pair % 16, bytes);
      ASSERT_TRUE(to == expected) << pair << " " << bytes;
    }
  }
}

TEST(Kernels, EveryGridFitsItsSlicesAndCoversItsCall) {
  for (int size = 2; size <= kMaxGpuRanks; ++size) {
    for (int blocks = 1; blocks <= kMaxBlocks; ++blocks) {
      const Peers peers = plan_team(0, size, blocks, blocks % 2 == 0 ? size : 1, {});
      for (const size_t bytes : {size_t{0}, size_t{4097}, kMaxPacketBytes, size_t{1} << 35}) {
        Exchange exchange{{.count = bytes, .collective = TUTTI_ALLREDUCE}};
        exchange.sends = exchange.receives = std::vector(size, Extent{nullptr, bytes});
        const size_t rooms[] = {peers.packet_slice / 2, peers.stage_slice, peers.stage_slice / size,
                                peers.stage_slice / (size + 1), peers.ring_slice};
        for (int each = bytes > kMaxPacketBytes ? 1 : 0; each < 5; ++each) {
          KernelArgs work{};
          const Grid grid = plan_call(peers, static_cast<Protocol>(each + 1), exchange, work);
          ASSERT_TRUE(grid.blocks >= 1 && grid.blocks <= uint32_t(blocks) &&
                      work.chunk <= rooms[each]);
          ASSERT_TRUE(grid.blocks == 1 || size_t{grid.blocks - 1} * work.chunk < work.longest);
          ASSERT_TRUE(each > 0 || size_t{grid.blocks} * work.chunk >= bytes);
        }
      }
      Exchange largest{{.count = kMaxSplitPacketBytes, .collective = TUTTI_ALLREDUCE}};
      largest.sends = largest.receives = std::vector(size, Extent{nullptr, kMaxSplitPacketBytes});
      KernelArgs work{};
      plan_call(peers, Protocol::packet_split, largest, work);
      ASSERT_LE(4 * work.chunk, peers.packet_slice);  // two steps, and a flag for each word
    }
  }
}

TEST(Kernels, AlltoallvReadsItsCountsItselfAndRefusesThoseThatDoNotFit) {
  Machine machine(3, 2);
  on_threads(3, [&](Rank& rank) {
    TestCase problem({TUTTI_ALLTOALLV, 30'000, TUTTI_INT32}, rank.rank, rank.size);
    tutti_call_t call = problem.call();
    call.flags = TUTTI_CALL_DEVICE_COUNTS;
    machine.launch(rank.rank, Protocol::pull, problem, false, &call);
    EXPECT_TRUE(machine.last_solved(rank.rank));
    problem.refill();
    call.output.count = 1;
    machine.launch(rank.rank, Protocol::pull, problem, false, &call);
    EXPECT_EQ(machine.device_status(rank.rank).mismatched, DeviceStatus::kBadCounts);
    EXPECT_TRUE(problem.in_bounds());
  });
}

TEST(Kernels, AlltoallvRefusesDisplacementsByWhichItsOutputsOverlap) {
  Machine machine(2, 2);
  on_threads(2, [&](Rank& rank) {
    const TestCase problem({TUTTI_ALLTOALL, 10}, rank.rank, rank.size);
    const int64_t counts[] = {10, 10};
    const int64_t displacements[] = {0, 9};
    tutti_call_t call = problem.call();
    call.collective = TUTTI_ALLTOALLV;
    call.flags = TUTTI_CALL_DEVICE_COUNTS;
    call.input.counts = call.output.counts = counts;
    call.output.displacements = displacements;
    machine.launch(rank.rank, Protocol::pull, problem, false, &call);
    EXPECT_EQ(machine.device_status(rank.rank).mismatched, DeviceStatus::kBadCounts);
  });
}

TEST(Kernels, RanksThatDifferInSizeOrProtocolReportItAndLaterCallsStoreOnlyOnes) {
  for (const Protocol first : kMovers) {
    for (const Protocol second : kMovers) {
#ifdef __SANITIZE_THREAD__
      // Ranks that disagree may push into the same scratch before they find out.
      if (first == Protocol::push || second == Protocol::push) continue;
#endif
      Machine machine(2, 3);
      on_threads(2, [&](Rank& rank) {
        const TestCase problem({.count = rank.rank == 0 ? 100 : 20'000}, rank.rank, rank.size);
        machine.launch(rank.rank, rank.rank == 0 ? first : second, problem, first == second);
        const DeviceStatus& device_status = machine.device_status(rank.rank);
        EXPECT_EQ(device_status.mismatched, 2 - rank.rank);
        EXPECT_EQ(device_status.mismatches[1 - rank.rank].sent.signature.count,
                  rank.rank == 0 ? 20'000 : 100);
        EXPECT_TRUE(problem.in_bounds());
        const TestCase later({.count = 100}, rank.rank, rank.size);
        machine.launch(rank.rank, first, later);
        EXPECT_TRUE(later.in_bounds());
        EXPECT_TRUE(is_all_ones(later.call().output.data, 200));
      });
    }
  }
}

TEST(Kernels, ACallSkipsTheStageOnlyWhereAllRanksHaveRegistered) {
  for (const auto& [protocol, collective] : {std::pair(Protocol::pull, TUTTI_ALLGATHER),
                                             {Protocol::pull, TUTTI_ALLTOALL},
                                             {Protocol::split, TUTTI_ALLREDUCE}}) {
    Machine machine(2, 2);
    on_threads(2, [&](Rank& rank) {
      for (const bool all : {true, false}) {
        const TestCase problem({collective, 4096, TUTTI_FLOAT32}, rank.rank, rank.size);
        machine.launch(rank.rank, protocol, problem, all || rank.rank == 0);
        EXPECT_TRUE(machine.last_solved(rank.rank));
        rank.meet();
        EXPECT_EQ(machine.has_staged(rank.rank), !all);
        rank.meet();
      }
    });
  }
}

TEST(Kernels, ALateRankLeavesAloneTheRegisteredBufferOfOneThatGaveUp) {
  Machine machine(2, 2);
  const TestCase problems[] = {{{.count = 20'000}, 0, 2}, {{.count = 20'000}, 1, 2}};
  for (int rank = 0; rank < 2; ++rank) {
    Shared(machine.device_status(rank).abort).store(1);
    machine.launch(rank, Protocol::pull, problems[rank], true);
  }
  EXPECT_TRUE(is_all_ones(problems[0].call().output.data, 40'000));
}

TEST(Kernels, OneThatFindsTheAbortWordSetAtItsStartStopsThoseBehindIt) {
  for (const Protocol protocol : kMovers) {
    Machine machine(2, 2);
    const TestCase problem({.count = 20'000}, 0, 2);
    machine.device_status(0).abort = 1;
    machine.doubt_next_launch(0);
    machine.launch(0, protocol, problem);
    EXPECT_EQ(*machine.device_status(0).failed_words[0], 1);
    machine.launch(0, Protocol::pull, problem);
    EXPECT_FALSE(machine.has_staged(0));
  }
}

TEST(Kernels, AWaitReportsItsPeerAndEndsAtTheAbortWord) {
  for (const Protocol protocol : kMovers) {
    Machine machine(2, 2);
    const TestCase problem({.count = 20'000}, 0, 2);
    const std::jthread stream([&] { machine.launch(0, protocol, problem); });
    const Shared report(machine.device_status(0).stalls[1]);
    while (report.load() == 0) sleep_ms(1);
    EXPECT_EQ(std::bit_cast<DeviceStatus::Stall>(report.load()).timeout, 7);
    Shared(machine.device_status(0).abort).store(1);
  }
}

}  // namespace
}  // namespace tutti::cuda_tl
