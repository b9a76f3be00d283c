// A reduction's bits do not depend on any caller's floating-point mode.
#include "tests/harness/float_mode.h"

namespace tutti::test {
namespace {

TEST(FloatMode, ChangesNoReductionInSharedMemory) {
  on_processes(4, [](Rank& rank) {
    enter_float_mode(rank);
    for (const char* tune : {"shm=allreduce:@pairwise", "shm=allreduce:@split"})
      expect_ieee_reductions(rank.team(tune), rank);
  });
}

}  // namespace
}  // namespace tutti::test
