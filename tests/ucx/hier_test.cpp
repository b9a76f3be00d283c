// Two levels on host memory: shared memory within the nodes of a loaded topology, and UCX across.
#include "tests/harness/nodes.h"
#include "tests/ucx/ucx.h"
#include "tl/hier/plan.h"
#include "tl/list.h"

namespace tutti::test {
namespace {

using TwoLevels = UcxTest;

class TwoLevelsOn : public UcxTest, public testing::WithParamInterface<std::vector<int>> {};

TEST_P(TwoLevelsOn, RandomCallsAndPipelinedOnesAreRight) {
  const ScopedNodes nodes(GetParam());
  on_processes(nodes.ranks, [](Rank& rank) {
    const TeamPtr team = rank.team("hier=inf");
    const ReduceSet reductions = hier_transport().algorithms[0].reductions;
    std::mt19937 random(rank.size);
    for (size_t each = 0; each < 10 * kCollectiveCount && !HasFailure(); ++each) {
      const auto collective = static_cast<tutti_collective_t>(each / 10);
      if (!contains(hier::kCollectives, collective)) continue;
      Spec spec = random_spec(random, collective, rank.rank, rank.size, 30'000);
      if (each % 10 == 0) {
        // Three chunks and a little, so that the pipeline fills.
        spec.type = TUTTI_INT64;
        spec.op = TUTTI_SUM;
        spec.count = collective == TUTTI_ALLGATHER        ? 100'001
                     : collective == TUTTI_REDUCE_SCATTER ? 280'001
                                                          : 400'001;
      }
      solve_once(team, rank, spec);
      const bool takes = !contains(kReductions, collective) || reductions.has({spec.type, spec.op});
      EXPECT_THAT(tutti_team_last_choice(team.get()),
                  testing::StartsWith(takes ? "hier/" : "ucx/"));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Nodes, TwoLevelsOn,
                         testing::Values(std::vector{2, 2}, std::vector{3, 1, 2},
                                         std::vector{2, 5}));

TEST_F(TwoLevels, SmallFloatsStillRoundOnce) {
  const ScopedNodes nodes({2, 2});
  on_processes(nodes.ranks, [](Rank& rank) {
    uint16_t value = rank.rank == 0 ? 0x4380 : 0x3f80;  // 256 and 1
    ASSERT_OK(tutti_allreduce(rank.team().get(), &value, &value, 1, TUTTI_BFLOAT16, TUTTI_SUM,
                              kNoStream));
    EXPECT_EQ(value, 0x4382);  // 260
  });
}

TEST_F(TwoLevels, AMismatchNamesTheCallsFieldAndTheTeamsRanks) {
  const std::tuple<Spec, Spec, const char*> cases[] = {
      {{TUTTI_ALLREDUCE, 100},
       {TUTTI_ALLREDUCE, 0},
       "count is (0|100 on rank . but 0) on rank [23]"},
      {{TUTTI_BCAST, 100}, {TUTTI_BCAST, 300'000}, "count is .*300000 on rank [23]"},
      {{TUTTI_ALLREDUCE}, {TUTTI_BCAST}, "collective is .*bcast on rank [23]"},
      {{TUTTI_BCAST}, {.collective = TUTTI_BCAST, .root = 1}, "root is .*1 on rank [23]"},
      {{TUTTI_ALLREDUCE},
       {.collective = TUTTI_ALLREDUCE, .op = TUTTI_MAX},
       "op is .*max on rank [23]"}};
  const ScopedNodes nodes({2, 2});
  on_processes(nodes.ranks, [&](Rank& rank) {
    for (const int first_odd : {2, 3}) {
      for (const auto& [others, odd, words] : cases) {
        expect_mismatch(rank, rank.rank >= first_odd ? odd : others, words);
      }
    }
  });
}

TEST_F(TwoLevels, TheSurvivorsNameARankThatExits) {
  const ScopedNodes nodes({2, 2});
  on_processes(nodes.ranks, [](Rank& rank) {
    const TeamPtr team = rank.team();
    // Every pair that the barrier needs is connected first.
    solve_once(team, rank, {TUTTI_ALLTOALLV, 100});
    solve_once(team, rank, {TUTTI_BARRIER});
    rank.meet();
    if (rank.rank == 3) _exit(HasFailure() ? 1 : 0);
    EXPECT_ERROR(tutti_barrier(team.get(), kNoStream), TUTTI_ERROR_PEER, "needs rank 3");
  });
}

TEST_F(TwoLevels, WhereOneLevelCannotRunAllRanksLearnWhy) {
  const ScopedNodes nodes({2, 2});
  on_processes(nodes.ranks, [](Rank& rank) {
    if (rank.rank == 3) ucx::library_name = "no_such_library.so";
    EXPECT_ERROR(tutti_barrier(rank.team().get(), kNoStream), TUTTI_ERROR_UNSUPPORTED,
                 "hier/rails: set-up failed on rank 1: in unnamed/rail, .*rank 3: cannot load UCX");
  });
}

TEST_F(TwoLevels, StatisticsShowWhatEachLevelRan) {
  const ScopedNodes nodes({2, 2});
  const ScopedVariable wanted("TUTTI_STATS", "1");
  on_processes(nodes.ranks, [](Rank& rank) {
    testing::internal::CaptureStderr();
    solve_once(rank.team(), rank, {TUTTI_ALLREDUCE, 8192});
    const std::string text = testing::internal::GetCapturedStderr();
    if (rank.rank > 0) return;
    EXPECT_THAT(text,
                testing::ContainsRegex("allreduce +hier/rails.*/node.*reduce_scatter +shm/.*"
                                       "/rail.*allreduce +ucx/pairwise +1 calls +4096 bytes"));
  });
}

TEST_F(TwoLevels, RanksWithOtherNodesInTheirTopologyFilesAreTold) {
  on_processes(4, [](Rank& rank) {
    const ScopedNodes nodes(rank.rank == 0 ? std::vector{3, 1} : std::vector{2, 2});
    const tutti_team_options_t options = rank.options();
    tutti_team_t* team = nullptr;
    EXPECT_ERROR(tutti_team_create(&options, &team), TUTTI_ERROR_MISMATCH, "TUTTI_TOPOLOGY_FILE");
  });
}

}  // namespace
}  // namespace tutti::test
