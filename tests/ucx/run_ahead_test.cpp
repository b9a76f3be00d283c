// Rooted calls that run ahead across nodes: straight to each rank, and along a tree.
#include "tests/harness/run_ahead.h"

#include "tests/harness/nodes.h"
#include "tests/ucx/ucx.h"

namespace tutti::test {
namespace {

class RunAheadOn : public UcxTest, public testing::WithParamInterface<std::vector<int>> {};

TEST_P(RunAheadOn, CallsGoOnAndAreRight) {
  const ScopedNodes nodes(GetParam());
  on_processes(nodes.ranks, [](Rank& rank) {
    for (const bool mixes : {false, true}) {
      go_on_without_a_rank(rank, host_memory(), mixes);
      solve_random_calls_ahead(rank, host_memory(), mixes, kFindsRaces ? 16 : 40);
    }
    take_less_than_was_expected(rank, host_memory());
  });
}

TEST_P(RunAheadOn, AMismatchIsNamedLaterOrAtTheEnd) {
  const ScopedNodes nodes(GetParam());
  on_processes(nodes.ranks, name_mismatches_ahead);
}

INSTANTIATE_TEST_SUITE_P(Nodes, RunAheadOn, testing::Values(std::vector{2, 1}, std::vector{3, 3}));

}  // namespace
}  // namespace tutti::test
