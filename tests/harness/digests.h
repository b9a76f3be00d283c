// Calls that differ only in what ranks compare by digest, by values that a short one confuses.
#pragma once

#include <array>

#include "tests/harness/ranks.h"
#include "tests/harness/test_case.h"

namespace tutti::test {

// The lower half of the ranks scale a sum by 1 / `lower`, and the rest by 1 / `upper`.
inline void expect_scales_mismatch(Rank& rank, const TeamPtr& team, int lower, int upper,
                                   Memory& memory = host_memory()) {
  const TestCase problem({TUTTI_ALLREDUCE, 1000, TUTTI_FLOAT32}, rank.rank, rank.size, memory);
  for (const bool differ : {false, true}) {
    tutti_call_t call = problem.call();
    call.op = TUTTI_SCALED_SUM;
    call.scale = 1.0 / (differ && rank.rank >= rank.size / 2 ? upper : lower);
    const tutti_status_t status = tutti_call(team.get(), &call, kNoStream);
    if (differ) {
      EXPECT_ERROR(status, TUTTI_ERROR_MISMATCH, "the scale differs");
    } else {
      EXPECT_OK(status);
    }
    rank.meet();
  }
}

// For two ranks, each of which has the other's counts in reverse.
inline void expect_permuted_counts_mismatch(Rank& rank, tutti_collective_t collective,
                                            Memory& memory = host_memory()) {
  constexpr int64_t kLarge = 1 + 65521;
  const TeamPtr team = rank.team();
  std::array<int64_t, 2> counts = {kLarge, kLarge};
  counts[rank.rank] = 1;
  const auto own = memory.allocate(1);
  const auto all = memory.allocate(1 + kLarge);
  tutti_call_t call = tutti_call_of(collective);
  call.input = {.data = own.get(), .count = 1, .type = TUTTI_UINT8};
  call.output = {.data = all.get(), .counts = counts.data(), .type = TUTTI_UINT8};
  if (collective == TUTTI_REDUCE_SCATTERV) std::swap(call.input, call.output);
  EXPECT_ERROR(tutti_call(team.get(), &call, kNoStream), TUTTI_ERROR_MISMATCH,
               "the counts (or the scale )?differ on ranks");
  rank.meet();
}

}  // namespace tutti::test
