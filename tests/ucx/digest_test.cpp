// All of a call's digest crosses the network, also in the steps of two levels.
#include "tests/harness/digests.h"
#include "tests/harness/nodes.h"
#include "tests/ucx/ucx.h"

namespace tutti::test {
namespace {

using NetworkDigest = UcxTest;

TEST_F(NetworkDigest, ScalesThatDifferBetweenNodesAreAMismatch) {
  const ScopedNodes nodes({2, 2});
  on_processes(nodes.ranks, [](Rank& rank) {
    expect_scales_mismatch(rank, rank.team("ucx=inf"), 128, 419);
    const TeamPtr team = rank.team("hier=inf");
    expect_scales_mismatch(rank, team, 15, 104);
    EXPECT_THAT(tutti_team_last_choice(team.get()), testing::StartsWith("hier/"));
  });
}

}  // namespace
}  // namespace tutti::test
