// What NCCL itself would let pass, and what it is told through the environment.
#include "tests/device/words.h"
#include "tests/harness/nodes.h"

namespace tutti::test {
namespace {

class NcclCheck : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    if (const std::string why = why_no_nccl(); !why.empty()) GTEST_SKIP() << why;
  }

  // Both ranks replay, so that no host ever sees the two calls. `change` makes rank 1's.
  static void expect_named(const tutti_collective_t collective, const std::string& words,
                           const std::function<void(tutti_call_t&, int rank)>& change) {
    on_devices(2, [&](Rank& rank) {
      const auto stream = new_stream();
      const Words input(1 << 16, 7);
      const Words output(1 << 16, 7);
      const TeamPtr team = rank.team("nccl=inf");
      tutti_call_t call = output.call(collective, 5);
      call.input = input.call().output;
      change(call, 0);
      issue(team, call, *stream);
      stream->finish();
      change(call, rank.rank);
      const auto replay = stream->capture([&] { issue(team, call, *stream); });
      rank.meet();
      replay();
      stream->finish();
      EXPECT_ERROR(tutti_team_status(team.get()), TUTTI_ERROR_MISMATCH, words);
      EXPECT_THAT(output.values(), testing::Contains(Words::kOnes));
      rank.meet();
    });
  }

  static void expect_all_named() {
    expect_named(TUTTI_ALLREDUCE, "type is .*bfloat16 on rank 1", [](tutti_call_t& call, int rank) {
      call.input.type = call.output.type = rank == 0 ? TUTTI_FLOAT16 : TUTTI_BFLOAT16;
    });
    expect_named(TUTTI_ALLREDUCE, "op is .*max on rank 1",
                 [](tutti_call_t& call, int rank) { call.op = rank == 0 ? TUTTI_SUM : TUTTI_MAX; });
    expect_named(TUTTI_ALLREDUCE, "scale", [](tutti_call_t& call, int rank) {
      call.input.type = call.output.type = TUTTI_FLOAT32;
      call.op = TUTTI_SCALED_SUM;
      call.scale = rank == 0 ? 1.0 / 128 : 1.0 / 419;
    });
    // Rank 1 sends more than rank 0 expects.
    expect_named(TUTTI_ALLTOALLV, "the counts differ", [](tutti_call_t& call, int rank) {
      static constexpr int64_t kCounts[2][2] = {{10, 10}, {11, 10}};
      call.input.counts = kCounts[rank];
      call.output.counts = kCounts[0];
    });
  }
};

TEST_F(NcclCheck, AMismatchIsNamedOnOneNode) { expect_all_named(); }

TEST_F(NcclCheck, AMismatchIsNamedAcrossNodes) {
  const ScopedNodes nodes({1, 1});
  if (!has_peer_access()) return expect_all_named();
  expect_named(TUTTI_ALLREDUCE, "op is .*max on rank 1",
               [](tutti_call_t& call, int rank) { call.op = rank == 0 ? TUTTI_SUM : TUTTI_MAX; });
}

void expect_sums_and_letters(Rank& rank) {
  const auto stream = new_stream();
  const Words summed(100, 1);
  const Words letter(100, rank.rank);
  const TeamPtr team = rank.team("nccl=inf");
  const auto run = [&] {
    issue(team, summed.call(), *stream);
    EXPECT_STREQ(tutti_team_last_choice(team.get()), "nccl/native");
    issue(team, letter.message(rank.rank == 1, 1 - rank.rank), *stream);
    EXPECT_STREQ(tutti_team_last_choice(team.get()), "nccl/pairwise");
  };
  run();
  stream->finish();
  const auto replay = stream->capture(run);
  replay();
  stream->finish();
  EXPECT_EQ(summed.values(), Words::Values{4});
  EXPECT_EQ(letter.values(), Words::Values{1});
  rank.meet();
}

TEST_F(NcclCheck, CommunicatorsThatDoNotBlockAreUsed) {
  const ScopedVariable blocking("NCCL_COMM_BLOCKING", "0");
  on_devices(2, expect_sums_and_letters);
}

TEST_F(NcclCheck, TheProcessKeepsItsVariables) {
  on_devices(2, [](Rank& rank) {
    expect_sums_and_letters(rank);
    EXPECT_EQ(std::getenv("NCCL_GRAPH_REGISTER"), nullptr);
  });
}

}  // namespace
}  // namespace tutti::test
