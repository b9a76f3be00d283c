// The blocks of a v-collective's output may lie in any order, and may not overlap.

#include "core/ops/args.h"
#include "tests/harness/ranks.h"

namespace tutti::test {
namespace {

class OutputOverlap : public testing::Test {
 protected:
  static constexpr int64_t kCounts[] = {4, 4, 4};
  static constexpr int64_t kClashing[] = {8, 0, 5};
  static constexpr int64_t kTouching[] = {8, 0, 4};

  static tutti_call_t call_into(tutti_collective_t collective, int32_t* data,
                                const int64_t* places) {
    static int32_t input[12] = {};
    tutti_call_t call = tutti_call_of(collective);
    call.input = {.data = input, .count = 4, .type = TUTTI_INT32};
    if (collective == TUTTI_ALLTOALLV) call.input.counts = kCounts;
    call.output = {.data = data, .counts = kCounts, .displacements = places, .type = TUTTI_INT32};
    return call;
  }
};

TEST_F(OutputOverlap, IsRefusedInEachCollectiveAndInPlace) {
  on_threads(3, [](Rank& rank) {
    const TeamPtr team = rank.team();
    int32_t data[12] = {};
    const auto refused = [&](const tutti_call_t& call) {
      tutti_request_t* request = nullptr;
      EXPECT_ERROR(tutti_prepare(team.get(), &call, 1, &request), TUTTI_ERROR_ARGUMENT,
                   "the output's blocks for ranks 0 and 2 overlap");
    };
    for (const auto collective : {TUTTI_ALLGATHERV, TUTTI_ALLTOALLV, TUTTI_GATHERV}) {
      tutti_call_t call = call_into(collective, data, kClashing);
      call.root = rank.rank;
      refused(call);
      call.input.data = kInPlace;
      refused(call);
      if (collective == TUTTI_ALLTOALLV) {
        std::swap(call.input, call.output);
        refused(call);
      }
      call = call_into(collective, data, kTouching);
      EXPECT_OK(tutti_call(team.get(), &call, kNoStream));
    }
  });
}

TEST_F(OutputOverlap, IsNotThatOfInputsOfEmptyBlocksOrOfAnUnusedOutput) {
  on_threads(3, [](Rank& rank) {
    const TeamPtr team = rank.team();
    int32_t data[12] = {};
    const int64_t same[] = {0, 0, 0};
    tutti_call_t call = call_into(TUTTI_ALLTOALLV, data, kTouching);
    call.input.displacements = same;
    EXPECT_OK(tutti_call(team.get(), &call, kNoStream));

    call = call_into(TUTTI_GATHERV, data, rank.rank == 0 ? kTouching : kClashing);
    EXPECT_OK(tutti_call(team.get(), &call, kNoStream));

    const int64_t counts[] = {0, 4, 0};
    const int64_t inside[] = {2, 0, 1};
    call = call_into(TUTTI_ALLGATHERV, data, inside);
    call.output.counts = counts;
    call.input.count = counts[rank.rank];
    EXPECT_OK(tutti_call(team.get(), &call, kNoStream));
  });
}

// Inputs and outputs alternate, in falling order.
TEST_F(OutputOverlap, IsFoundAmongTheInterleavedBlocksOfTheLargestTeam) {
  std::vector<int32_t> data(2 * size_t{TUTTI_MOST_RANKS});
  const std::vector<int64_t> counts(TUTTI_MOST_RANKS, 1);
  std::vector<int64_t> in(TUTTI_MOST_RANKS);
  std::vector<int64_t> out(TUTTI_MOST_RANKS);
  for (int64_t rank = 0; rank < TUTTI_MOST_RANKS; ++rank) {
    in[rank] = 2 * (TUTTI_MOST_RANKS - 1 - rank);
    out[rank] = in[rank] + 1;
  }
  tutti_call_t given = tutti_call_of(TUTTI_ALLTOALLV);
  given.input = {data.data(), 0, counts.data(), in.data(), TUTTI_INT32};
  given.output = {data.data(), 0, counts.data(), out.data(), TUTTI_INT32};
  tutti::Call call;
  const auto read = [&] { read_call(given, 0, TUTTI_MOST_RANKS, call); };
  EXPECT_NO_THROW(read());
  out[700] = in[700];
  EXPECT_NO_THROW(read());
  out[700] = in[3];
  EXPECT_THAT(read, testing::ThrowsMessage<std::exception>(testing::HasSubstr("input and output")));
  out[700] = out[3];
  EXPECT_THAT(read, testing::ThrowsMessage<std::exception>(testing::HasSubstr("ranks 3 and 700")));
}

}  // namespace
}  // namespace tutti::test
