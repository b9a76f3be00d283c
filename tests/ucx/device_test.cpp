// Device memory over UCX, alone and as the upper of two levels. As tests/device, it is linked with
// the model and with CUDA.
#include "tests/device/forms.h"
#include "tests/harness/mail.h"
#include "tests/harness/nodes.h"
#include "tests/ucx/ucx.h"
#include "tl/hier/plan.h"
#include "tl/list.h"

namespace tutti::test {
namespace {

class UcxOnDevices : public UcxTest {
 protected:
  void SetUp() override {
    UcxTest::SetUp();
    if (const std::string why = why_no_device(); !why.empty()) GTEST_SKIP() << why;
  }

  static void run(int size, const Body& body) {
    on_processes(1, [&](Rank& /*only*/) { on_devices(size, body); });
  }

 private:
  ScopedVariable transports_{"TUTTI_TLS", "^nccl"};
};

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

}  // namespace
}  // namespace tutti::test
