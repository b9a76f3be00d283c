// Ranks whose scales or counts differ never get two answers.
#include <set>

#include "core/ops/args.h"
#include "tests/harness/digests.h"
#include "tests/harness/environment.h"

namespace tutti::test {
namespace {

TEST(Digest, ScalesAndPermutedCountsAreAMismatchWithOrWithoutChecking) {
  for (const char* checks : {"0", "1"}) {
    const ScopedVariable mode("TUTTI_CHECK", checks);
    on_threads(2, [](Rank& rank) {
      expect_scales_mismatch(rank, rank.team(), 128, 419);
      expect_permuted_counts_mismatch(rank, TUTTI_ALLGATHERV);
      expect_permuted_counts_mismatch(rank, TUTTI_REDUCE_SCATTERV);
    });
  }
}

TEST(Digest, DiffersForEachOfManyScalesAndEachOrderOfCounts) {
  std::array<int64_t, 7> counts = {0, 1, 2, 3, 5, 8, 13};
  float input[32] = {};
  float output[13] = {};
  tutti_call_t given = tutti_call_of(TUTTI_REDUCE_SCATTERV);
  given.op = TUTTI_SCALED_SUM;
  given.input = {.data = input, .counts = counts.data(), .type = TUTTI_FLOAT32};
  std::set<uint64_t> seen;
  const auto is_new = [&](int divisor) {
    given.scale = 1.0 / divisor;
    given.output = {.data = output, .count = counts[0], .type = TUTTI_FLOAT32};
    tutti::Call call;
    read_call(given, 0, counts.size(), call);
    return seen.insert(call.exchange.signature.digest).second;
  };
  for (int divisor = 1; divisor < 5000; ++divisor) ASSERT_TRUE(is_new(divisor)) << divisor;
  while (std::ranges::next_permutation(counts).found) ASSERT_TRUE(is_new(1));
}

}  // namespace
}  // namespace tutti::test
