// A slow rank on device memory: on streams, in graphs, in messages and through NCCL.
#include "tests/harness/stragglers.h"

#include "tests/device/device.h"
#include "tests/harness/mail.h"

namespace tutti::test {
namespace {

class SlowRankOnDevice : public DeviceTest {
 protected:
  // The late rank's stream runs dry before each call, so its host's delay shows on the GPU.
  static void expect_found(int size, const char* tune, bool replays, const Spec& spec,
                           int calls = late_calls()) {
    SCOPED_TRACE(fmt::format("\"{}\", {} elements{}", tune, spec.count, replays ? ", graph" : ""));
    on_devices(size, [&](Rank& rank) {
      const auto stream = new_stream();
      const TeamPtr team = rank.team(tune);
      ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
      const TestCase problem(spec, rank.rank, rank.size, device_memory());
      const std::function<void()> issue = [&] {
        EXPECT_OK(tutti_call(team.get(), &problem.call(), stream->handle()));
      };
      const std::function<void()> run = replays ? stream->capture(issue) : issue;
      for (int call = -1; call < calls; ++call) {
        if (call <= 0) rank.meet();
        if (rank.rank == size - 2) be_late();
        run();
        stream->finish();
      }
      EXPECT_TRUE(problem.solved());
      expect_named(rank, team, size - 2, calls / 2);
    });
  }
};

TEST_F(SlowRankOnDevice, IsNamedWithinTwoHundredCallsAndReplays) {
  for (const bool replays : {false, true})
    expect_found(has_cores_for_eight() ? 8 : 4, "", replays,
                 {TUTTI_ALLREDUCE, 1000, TUTTI_FLOAT32});
}

TEST_F(SlowRankOnDevice, IsNamedInLongCalls) {
  if (!has_peer_access()) GTEST_SKIP() << "there is no kernel here that needs a gate";
  expect_found(4, "", true, {TUTTI_ALLREDUCE, 1 << 20, TUTTI_FLOAT32});
}

TEST_F(SlowRankOnDevice, IsNamedThroughNcclFromASampleOfItsCalls) {
  if (const std::string why = why_no_nccl(); !why.empty()) GTEST_SKIP() << why;
  expect_found(3, "nccl=inf", false, {TUTTI_ALLREDUCE, 1000, TUTTI_FLOAT32},
               std::max(late_calls(), 47));
}

TEST_F(SlowRankOnDevice, IsFoundAtTheHeadOfAPipeline) {
  for (const char* tune : {"", "nccl=inf"}) {
    if (*tune != 0 && !why_no_nccl().empty()) continue;
    for (const bool blocks : {false, true}) {
      SCOPED_TRACE(fmt::format("\"{}\"{}", tune, blocks ? ", blocking" : ""));
      on_devices(3, [&](Rank& rank) {
        const auto stream = new_stream();
        const TeamPtr team = rank.team(tune);
        const Mail mail({{0, 1, 8}, {1, 2, 8}}, rank.rank, device_memory());
        for (int batch = 0; batch < 8; ++batch) {
          if (rank.rank == 0) sleep_ms(120);
          for (const tutti_call_t& call : mail.calls())
            ASSERT_OK(tutti_call(team.get(), &call, blocks ? kNoStream : stream->handle()));
          stream->finish();
        }
        expect_named(rank, team, 0, 4);
      });
    }
  }
}

}  // namespace
}  // namespace tutti::test
