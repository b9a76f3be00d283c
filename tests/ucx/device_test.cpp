// Device memory over UCX, alone and as the upper of two levels. As tests/device, it is linked with
// the model and with CUDA.
#include "tests/device/forms.h"
#include "tests/harness/mail.h"
#include "tests/harness/nodes.h"
#include "tests/ucx/cuda_aware.h"
#include "tests/ucx/on_devices.h"
#include "tl/hier/plan.h"
#include "tl/list.h"

namespace tutti::test {
namespace {

TEST_F(UcxOnDevices, EachAlgorithmSolvesRandomCallsInAnyForm) {
  run(3, [](Rank& rank) {
    for (const Algorithm& algorithm : ucx_transport().algorithms) {
      if (algorithm.traits.memories != kDeviceMemory) continue;
      const std::string name(algorithm.traits.name);
      solve_random_calls(rank.team(("ucx=inf:@" + name).c_str()), rank,
                         algorithm.traits.collectives, kAllReductions, 20'000, "ucx/" + name);
    }
  });
}

// In the uneven ones, the ranks do not take as many.
TEST_F(UcxOnDevices, LongCallsTakeSeveralRoundsAndMessagesArrive) {
  run(3, [](Rank& rank) {
    const TeamPtr team = rank.team("ucx=inf");
    const auto stream = new_stream();
    for (const Spec& spec : {Spec{TUTTI_ALLTOALLV, 400'000, TUTTI_INT64},
                             {TUTTI_SCATTERV, 400'000, TUTTI_INT64},
                             {TUTTI_ALLREDUCE, 540'000, TUTTI_INT64}}) {
      const TestCase problem(spec, rank.rank, rank.size, device_memory());
      ASSERT_OK(
          tutti_call(team.get(), &problem.call(), rank.rank == 1 ? kNoStream : stream->handle()));
      stream->finish();
      ASSERT_TRUE(problem.solved());
    }
    const Mail mail({{0, 1, 100'000}, {1, 2, 7}, {2, 0, 1000}}, rank.rank, device_memory());
    for (const tutti_call_t& call : mail.calls()) {
      ASSERT_OK(tutti_call(team.get(), &call, rank.rank == 1 ? stream->handle() : kNoStream));
    }
    stream->finish();
    EXPECT_TRUE(mail.delivered());
    EXPECT_STREQ(tutti_team_last_choice(team.get()), "ucx/pairwise");
  });
}

// A graph keeps its slots, and rank 0's have all that its process has. Its peers get theirs.
TEST_F(UcxOnDevices, ACallThatFindsNoFreeSlotsEndsAllTheSame) {
  const ScopedVariable transports("TUTTI_TLS", "ucx");
  on_processes(2, [](Rank& rank) {
    use_device(rank.rank);
    const auto stream = new_stream();
    TestCase held({TUTTI_ALLREDUCE, 300'000}, rank.rank, rank.size, device_memory());
    std::vector<TeamPtr> holders;
    for (int i = 0; i < 7; ++i) {
      ASSERT_OK(tutti_team_prepare(holders.emplace_back(rank.team()).get(), TUTTI_MEMORY_CUDA));
      solve(holders.back(), held, rank.rank == 0 ? Form::graph : Form::stream, *stream);
    }
    const TeamPtr team = rank.team();
    solve_random_calls(team, rank, kAllCollectives, kAllReductions, 1'500'000, "ucx/");
    TestCase rounds({.collective = TUTTI_ALLGATHER, .count = 1'200'000, .in_place = true},
                    rank.rank, rank.size, device_memory());
    solve(team, rounds, Form::stream, *stream);
  });
}

TEST_F(UcxOnDevices, TwoLevelsAreTheDefaultOnEvenAndUnevenNodes) {
  const ReduceSet reductions =
      std::ranges::find(hier_transport().algorithms, kDeviceMemory, [](const Algorithm& each) {
        return each.traits.memories;
      })->reductions;
  for (const std::vector<int>& sizes : {std::vector{2, 2}, {3, 2}}) {
    const ScopedNodes nodes(sizes, has_peer_access());
    run(nodes.ranks, [&](Rank& rank) {
      const TeamPtr team = rank.team();
      solve_random_calls(team, rank, hier::kCollectives, reductions, 100'000, "hier/rails");
      TestCase pipelined({TUTTI_ALLGATHER, 2'200'000}, rank.rank, rank.size, device_memory());
      solve(team, pipelined, rank.rank == 0 ? Form::graph : Form::stream, *new_stream());
    });
  }
}

TEST_F(UcxOnDevices, AnAverageOfLargeHalfFloatsDoesNotOverflowInTwoLevels) {
  const ScopedNodes nodes({2, 2}, has_peer_access());
  run(nodes.ranks, [](Rank& rank) {
    const TeamPtr team = rank.team();
    constexpr uint16_t kSixtyThousand = 0x7b53;
    uint16_t value = kSixtyThousand;
    const auto memory = device_memory().allocate(sizeof value);
    device_memory().copy(memory.get(), &value, sizeof value);
    ASSERT_OK(tutti_allreduce(team.get(), memory.get(), memory.get(), 1, TUTTI_FLOAT16, TUTTI_AVG,
                              kNoStream));
    device_memory().copy(&value, memory.get(), sizeof value);
    EXPECT_EQ(value, kSixtyThousand);
    EXPECT_STREQ(tutti_team_last_choice(team.get()), "hier/rails");
  });
}

// On the second node, the NIC that comes first is the last GPU's.
TEST_F(UcxOnDevices, RailsFollowTheNics) {
  const auto node = [](int index, const char* first, const char* second) {
    return fmt::format(R"({{"gpus": [{{"uuid": "GPU-{0}a", "pci": "0:1:0.0"}},
                                     {{"uuid": "GPU-{0}b", "pci": "0:2:0.0"}}],
                           "nics": [{{"name": "a:1", "pci": "0:3:0.0", "distances": [{1}]}},
                                    {{"name": "b:1", "pci": "0:4:0.0", "distances": [{2}]}}]}})",
                       index, first, second);
  };
  const MemoryFile file(
      fmt::format(R"({{"nodes": [{}, {}]}})", node(0, "0,4", "4,0"), node(1, "4,0", "0,4")));
  const ScopedVariable loaded("TUTTI_TOPOLOGY_FILE", fmt::format("/proc/self/fd/{}", file.fd()));
  const ScopedVariable level("TUTTI_LOG_LEVEL", "debug");
  testing::internal::CaptureStderr();
  run(4, [](Rank& rank) {
    const ReduceSet sums = ReduceSet::of([](tutti_type_t type) {
      return kTypeSizes[type] >= 4 ? set_of(TUTTI_SUM, TUTTI_MAX) : EnumSet{0};
    });
    solve_random_calls(rank.team(), rank, hier::kCollectives, sums, 100'000, "hier/rails");
  });
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::AllOf(testing::HasSubstr("rank 0: its rail on cuda memory is [0, 3]"),
                             testing::HasSubstr("rank 1: its rail on cuda memory is [1, 2]")));
}

// Rank 3 is rank 1 of its node. Rank 0 needs nothing from it but by way of rank 2.
TEST_F(UcxOnDevices, AFailureInOneNodeReachesTheOtherAndNamesTheTeamsRank) {
  const ScopedNodes nodes({2, 2}, has_peer_access());
  run(nodes.ranks, [](Rank& rank) {
    const auto stream = new_stream();
    for (const bool late : {false, true}) {
      const TestCase problem({TUTTI_ALLREDUCE, rank.rank == 3 ? 200 : 100}, rank.rank, rank.size,
                             device_memory());
      const TeamPtr team = rank.team();
      ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
      tutti_call_t call = problem.call();
      if (late && rank.rank == 2) call.timeout = 0.2;
      rank.meet();
      if (!late || rank.rank != 3) {
        tutti_call(team.get(), &call, stream->handle());
        stream->finish();
        EXPECT_ERROR(tutti_team_status(team.get()),
                     late ? TUTTI_ERROR_TIMEOUT : TUTTI_ERROR_MISMATCH,
                     late ? "allreduce .* waited 0.2 s for rank 3"
                          : "allreduce: the count is .*200 on rank 3");
      }
      EXPECT_TRUE(problem.in_bounds());
      rank.meet();
    }
  });
}

class UcxFromGpuToGpu : public UcxOnDevices {
 protected:
  void SetUp() override {
    UcxOnDevices::SetUp();
    if (IsSkipped()) return;
    if (is_model() ? !has_ucx_model() : !ucx_loads("ucx/libuct_cuda.so.0"))
      GTEST_SKIP() << "this UCX has no CUDA support";
  }

  static bool is_model() { return dynamic_cast<GpuRuntime*>(&device_memory()) != nullptr; }

  // Gives how many calls of rank 0's went that way.
  static int count_calls(int size, const Body& body) {
    testing::internal::CaptureStderr();
    on_processes(size, [&](Rank& rank) {
      if (is_model()) in_ucx_model<bool>("has_sent");
      use_device(rank.rank);
      body(rank);
    });
    const std::string said = testing::internal::GetCapturedStderr();
    EXPECT_THAT(said, testing::Not(testing::HasSubstr("UCX: ")));
    const std::string_view words = "ucx moved ";
    const size_t at = said.find(words);
    return at == std::string::npos ? 0 : std::stoi(said.substr(at + words.size()));
  }

 private:
  ScopedVariable transports_{"TUTTI_TLS", "ucx"};
  ScopedVariable network_{"UCX_TLS", "all"};
  ScopedVariable shared_memory_{"UCX_MM_ERROR_HANDLING", "y"};
  ScopedVariable statistics_{"TUTTI_STATS", "1"};
};

TEST_F(UcxFromGpuToGpu, GoBlockingCallsThatReduceNothing) {
  const auto body = [](Rank& rank) {
    const TeamPtr team = rank.team();
    const auto stream = new_stream();
    for (const bool in_place : {false, true}) {
      for (const tutti_collective_t collective :
           {TUTTI_ALLGATHER, TUTTI_ALLGATHERV, TUTTI_ALLTOALL, TUTTI_ALLTOALLV, TUTTI_GATHER,
            TUTTI_GATHERV, TUTTI_SCATTER, TUTTI_SCATTERV, TUTTI_ALLREDUCE}) {
        TestCase problem({.collective = collective,
                          .count = 300'001,
                          .root = 1,
                          .in_place = in_place,
                          .input_offset = 3},
                         rank.rank, rank.size, device_memory());
        solve(team, problem, Form::blocking, *stream);
      }
    }
    if (kFindsRaces) return;
    TestCase in_rounds(
        {.collective = TUTTI_ALLTOALL, .count = 1'500'000, .type = TUTTI_INT64, .in_place = true},
        rank.rank, rank.size, device_memory());
    ASSERT_OK(tutti_call(team.get(), &in_rounds.call(), kNoStream));
    EXPECT_TRUE(in_rounds.solved());
  };
  EXPECT_EQ(count_calls(3, body), kFindsRaces ? 32 : 33);
}

// By doubling, but for the longest.
TEST_F(UcxFromGpuToGpu, GoAllgathersOfAPowerOfTwoOfRanks) {
  const auto body = [](Rank& rank) {
    const TeamPtr team = rank.team();
    const auto stream = new_stream();
    for (const int64_t count : {33'001, 300'001, 1'100'000}) {
      for (const bool in_place : {false, true}) {
        TestCase problem({.count = count, .in_place = in_place, .output_offset = 1}, rank.rank,
                         rank.size, device_memory());
        solve(team, problem, Form::blocking, *stream);
      }
    }
  };
  for (const int size : {4, 8}) EXPECT_EQ(count_calls(size, body), 12);
}

TEST_F(UcxFromGpuToGpu, GoesNoCallThatAnyRankHasOnAStream) {
  const auto body = [](Rank& rank) {
    const TeamPtr team = rank.team();
    const auto stream = new_stream();
    TestCase problem({TUTTI_ALLGATHER, 300'000}, rank.rank, rank.size, device_memory());
    for (const Form form : {Form::stream, Form::blocking, Form::graph, Form::request})
      solve(team, problem, rank.rank == 1 ? form : Form::blocking, *stream);
    // All of the GPU is waited for, while the stream waits for the proxy thread.
    problem.refill();
    if (rank.rank == 1) sleep_ms(100);
    ASSERT_OK(tutti_call(team.get(), &problem.call(), stream->handle()));
    default_platform().runtime->open(default_platform().runtime->current_ordinal())->finish_all();
    EXPECT_TRUE(problem.solved());
  };
  EXPECT_EQ(count_calls(2, body), 2);
}

// Rank 1 sends only after the allgather, the first time before UCX has been set up for GPUs.
TEST_F(UcxFromGpuToGpu, GoesNoCallWhileAReceiveWaitsOnTheGpu) {
  const auto body = [](Rank& rank) {
    const TeamPtr team = rank.team();
    const TeamPtr other = rank.team();
    for (const TeamPtr* each : {&team, &other})
      ASSERT_OK(tutti_team_prepare(each->get(), TUTTI_MEMORY_CUDA));
    const auto stream = new_stream();
    TestCase problem({TUTTI_ALLGATHER, 300'000}, rank.rank, rank.size, device_memory());
    for (int pass = 0; pass < 2; ++pass) {
      const Mail mail({{1, 0, 1000}}, rank.rank, device_memory());
      problem.refill();
      if (rank.rank == 0) ASSERT_OK(tutti_call(other.get(), mail.calls().data(), stream->handle()));
      ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
      if (rank.rank == 1) ASSERT_OK(tutti_call(other.get(), mail.calls().data(), stream->handle()));
      stream->finish();
      EXPECT_TRUE(problem.solved());
      EXPECT_TRUE(mail.delivered());
      problem.refill();
      ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
      EXPECT_TRUE(problem.solved());
    }
  };
  EXPECT_EQ(count_calls(2, body), 2);
}

TEST_F(UcxFromGpuToGpu, AMismatchIsNamedAndAFailedCallLeavesItsBufferAlone) {
  count_calls(2, [](Rank& rank) {
    const auto stream = new_stream();
    for (const tutti_collective_t collective : {TUTTI_ALLGATHER, TUTTI_ALLTOALLV, TUTTI_ALLTOALL}) {
      const TeamPtr team = rank.team();
      TestCase first({TUTTI_ALLGATHER, 300'000}, rank.rank, rank.size, device_memory());
      solve(team, first, Form::blocking, *stream);
      const bool is_late = collective == TUTTI_ALLTOALL;
      TestCase problem({collective, rank.rank == 0 || is_late ? 300'000 : 200'000}, rank.rank,
                       rank.size, device_memory());
      tutti_call_t call = problem.call();
      call.timeout = is_late ? 0.1 : 10;
      if (is_late && rank.rank == 1) rank.meet();
      tutti_status_t status = tutti_call(team.get(), &call, kNoStream);
      if (status == TUTTI_OK) status = tutti_barrier(team.get(), kNoStream);
      EXPECT_EQ(status, is_late ? TUTTI_ERROR_TIMEOUT : TUTTI_ERROR_MISMATCH) << tutti_last_error();
      problem.refill();
      if (is_late && rank.rank == 0) rank.meet();
      rank.meet();
      sleep_ms(50);
      EXPECT_TRUE(problem.untouched());
    }
  });
}

}  // namespace
}  // namespace tutti::test
