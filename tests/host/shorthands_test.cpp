// The shorthands give the reference's results, and refuse what they cannot express.
#include "tests/harness/ranks.h"
#include "tests/harness/test_case.h"

namespace tutti::test {
namespace {

constexpr tutti_collective_t kWithShorthand[] = {
    TUTTI_ALLGATHER, TUTTI_ALLREDUCE, TUTTI_ALLTOALL,       TUTTI_BCAST,
    TUTTI_GATHER,    TUTTI_REDUCE,    TUTTI_REDUCE_SCATTER, TUTTI_SCATTER};

tutti_status_t by_shorthand(tutti_team_t* team, const Spec& spec, const void* in, void* out) {
  const auto [count, type, op, root] = std::tie(spec.count, spec.type, spec.op, spec.root);
  switch (spec.collective) {
    case TUTTI_ALLGATHER: return tutti_allgather(team, in, out, count, type, kNoStream);
    case TUTTI_ALLREDUCE: return tutti_allreduce(team, in, out, count, type, op, kNoStream);
    case TUTTI_ALLTOALL: return tutti_alltoall(team, in, out, count, type, kNoStream);
    case TUTTI_BCAST: return tutti_bcast(team, in, out, count, type, root, kNoStream);
    case TUTTI_GATHER: return tutti_gather(team, in, out, count, type, root, kNoStream);
    case TUTTI_REDUCE: return tutti_reduce(team, in, out, count, type, op, root, kNoStream);
    case TUTTI_SCATTER: return tutti_scatter(team, in, out, count, type, root, kNoStream);
    default: return tutti_reduce_scatter(team, in, out, count, type, op, kNoStream);
  }
}

TEST(Shorthands, GiveTheReferencesResultsInPlaceAndNot) {
  on_threads(3, [](Rank& rank) {
    const TeamPtr team = rank.team();
    for (const tutti_collective_t collective : kWithShorthand) {
      for (const bool in_place : {false, true}) {
        const Spec spec{collective, 101, TUTTI_INT32, TUTTI_MAX, in_place ? 1 : 2, in_place};
        const TestCase test(spec, rank.rank, rank.size);
        ASSERT_OK(by_shorthand(team.get(), spec, test.call().input.data, test.call().output.data));
        ASSERT_TRUE(test.solved());
      }
    }
  });
}

TEST(Shorthands, NeedNoRootsBufferOnTheOtherRanks) {
  on_threads(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    for (const auto collective : {TUTTI_BCAST, TUTTI_SCATTER, TUTTI_GATHER, TUTTI_REDUCE}) {
      const Spec spec{collective, 7, TUTTI_FLOAT32};
      const TestCase test(spec, rank.rank, rank.size);
      void* in = test.call().input.data;
      void* out = test.call().output.data;
      const bool from_root = collective == TUTTI_BCAST || collective == TUTTI_SCATTER;
      if (rank.rank != spec.root) (from_root ? in : out) = nullptr;
      ASSERT_OK(by_shorthand(team.get(), spec, in, out));
      ASSERT_TRUE(test.solved());
    }
  });
}

TEST(Shorthands, RefuseAScaledSumAndACountThatOverflows) {
  on_threads(4, [](Rank& rank) {
    const TeamPtr team = rank.team();
    float in[4] = {};
    float out[4] = {};
    for (const auto collective : {TUTTI_ALLREDUCE, TUTTI_REDUCE, TUTTI_REDUCE_SCATTER}) {
      const Spec spec{collective, 1, TUTTI_FLOAT32, TUTTI_SCALED_SUM};
      EXPECT_ERROR(by_shorthand(team.get(), spec, in, out), TUTTI_ERROR_ARGUMENT,
                   std::string(tutti_collective_name(collective)) + ": scaled_sum needs a scale");
    }
    for (const tutti_collective_t collective : kWithShorthand) {
      const Spec spec{collective, (int64_t{1} << 62) + 1};  // four times that wraps to 4
      EXPECT_ERROR(by_shorthand(team.get(), spec, in, out), TUTTI_ERROR_ARGUMENT, "overflows");
    }
  });
}

}  // namespace
}  // namespace tutti::test
