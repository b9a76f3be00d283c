// Fused calls on device memory give the host's bits, by every algorithm and in every call form.
#include "tests/device/forms.h"
#include "tests/harness/fused_case.h"

namespace tutti::test {
namespace {

using DeviceFused = DeviceTest;

void solve_random_fused_calls(const TeamPtr& team, const Rank& rank, int rounds,
                              int64_t max_bytes) {
  const auto stream = new_stream();
  ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
  std::mt19937 random(rank.size + max_bytes);
  for (int round = 0; round < rounds && !testing::Test::HasFailure(); ++round) {
    FusedCase problem(random_fused_spec(random, rank.rank, rank.size, max_bytes >> round % 4 * 2),
                      rank.rank, rank.size, device_memory());
    solve(team, problem, static_cast<Form>((round + rank.rank) % int(Form::end)), *stream);
  }
}

class FusedRanks : public DeviceTest, public testing::WithParamInterface<int> {};

TEST_P(FusedRanks, EveryAlgorithmGivesTheHostsBitsInAnyForm) {
  on_devices(GetParam(), [](Rank& rank) {
    const int rounds = has_peer_access() ? 24 : 8;
    const int64_t max_bytes = has_peer_access() ? 1'500'000 : 30'000;
    solve_random_fused_calls(rank.team(), rank, rounds, 4 * max_bytes);
    for_each_algorithm(
        rank,
        [&](tutti_team_options_t options, const std::string& algorithm) {
          solve_random_fused_calls(Rank::join(options), rank, rounds,
                                   max_bytes + std::ssize(algorithm));
        },
        true);
  });
}

// The packets' slots hold 4 MiB, or 2 in two shots.
TEST_P(FusedRanks, LongCallsGoInRounds) {
  if (!has_peer_access()) GTEST_SKIP() << "it needs the kernels";
  on_devices(GetParam(), [](Rank& rank) {
    const auto stream = new_stream();
    const TeamPtr team = rank.team("cuda=inf:@multi_shot");
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    const FusedSpec specs[] = {
        {.rows = 1100, .row_length = 4096, .aliasing = FusedSpec::in_place},
        {.kind = FusedSpec::fp8_by_row, .rows = 700, .row_length = 3001, .offset = 2},
        {.kind = FusedSpec::fp8,
         .collective = TUTTI_REDUCE_SCATTER,
         .rows = 300,
         .row_length = 7168},
        {.kind = FusedSpec::widening, .type = TUTTI_FLOAT16, .rows = 999, .row_length = 1501}};
    for (const FusedSpec& spec : specs) {
      FusedCase problem(spec, rank.rank, rank.size, device_memory());
      solve(team, problem, Form::graph, *stream);
      if (rank.size > 1) EXPECT_STREQ(tutti_team_last_choice(team.get()), "cuda/multi_shot");
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Of, FusedRanks, testing::Values(1, 2, 5),
                         testing::PrintToStringParamName());

// With two ranks any order of addition gives the same bits.
TEST_F(DeviceFused, NcclRunsThemOnlyWhereNothingReproducibleIsLeft) {
  if (const std::string why = why_no_nccl(); !why.empty()) GTEST_SKIP() << why;
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    for (const std::string transports : {"nccl,cuda", "nccl"}) {
      tutti_team_options_t options = rank.options();
      options.transports = transports.c_str();
      options.tune = "nccl=inf";
      const TeamPtr team = Rank::join(options);
      ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
      for (const Form form : {Form::graph, Form::blocking}) {
        FusedCase problem(
            {.kind = FusedSpec::fp8_by_row, .rows = 5, .aliasing = FusedSpec::in_place}, rank.rank,
            2, device_memory());
        solve(team, problem, form, *stream);
        EXPECT_THAT(tutti_team_last_choice(team.get()),
                    testing::StartsWith(transports == "nccl" ? "nccl/" : "cuda/"));
      }
    }
  });
}

TEST_F(DeviceFused, AMismatchLeavesNoNumberInAnyOutput) {
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    for_each_algorithm(rank, [&](tutti_team_options_t options, const std::string& /*algorithm*/) {
      const TeamPtr team = Rank::join(options);
      ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
      const FusedCase problem(
          {.kind = FusedSpec::fp8_by_row, .rows = 4 << rank.rank, .row_length = 512 >> rank.rank},
          rank.rank, 2, device_memory());
      tutti_call(team.get(), &problem.call(), stream->handle());  // it may know the failure already
      stream->finish();
      EXPECT_ERROR(tutti_team_status(team.get()), TUTTI_ERROR_MISMATCH, "row_length");
      EXPECT_TRUE(problem.poisoned());
    });
  });
}

TEST_F(DeviceFused, ABufferInAnotherKindOfMemoryIsRefused) {
  on_devices(1, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const FusedCase on_gpu({}, 0, 1, device_memory());
    const FusedCase on_host({}, 0, 1);
    tutti_call_t call = on_gpu.call();
    call.norm = on_host.call().norm;
    EXPECT_ERROR(tutti_call(team.get(), &call, kNoStream), TUTTI_ERROR_ARGUMENT,
                 "norm.weight is on the host");
    call = on_host.call();
    call.norm = on_gpu.call().norm;
    EXPECT_ERROR(tutti_call(team.get(), &call, kNoStream), TUTTI_ERROR_ARGUMENT,
                 "norm.weight is on a GPU");
  });
}

}  // namespace
}  // namespace tutti::test
