// Launches of graphs and other calls take effect in the order issued, whatever their streams.
#include "tests/device/words.h"

namespace tutti::test {
namespace {

using GraphsAndCalls = DeviceTest;

enum class By { call, request, replay };

// The first is held up on rank 0 alone, so that nothing but Tutti keeps the two in order there.
void expect_in_order(Rank& rank, const TeamPtr& team, By first_by, By second_by,
                     const std::function<tutti_call_t(const Words&)>& call_on,
                     const std::array<int32_t, 2>& expected, size_t count = 5000) {
  const std::unique_ptr<Stream> streams[] = {new_stream(), new_stream()};
  const Words buffers[] = {{count, 1000 * (rank.rank + 1)}, {count, rank.rank + 1}};
  std::vector<RequestPtr> requests;
  std::function<void()> runs[2];
  for (int i = 0; i < 2; ++i) {
    const By by = i == 0 ? first_by : second_by;
    runs[i] = [&, i] { issue(team, call_on(buffers[i]), *streams[i]); };
    if (by == By::replay) runs[i] = streams[i]->capture(runs[i]);
    if (by != By::request) continue;
    runs[i] = [&, i] {
      requests.push_back(prepare(team, call_on(buffers[i])));
      ASSERT_OK(tutti_start(requests.back().get(), kNoStream));
    };
  }
  rank.meet();
  if (rank.rank == 0) streams[0]->delay(30);
  for (const auto& run : runs) run();
  for (const RequestPtr& each : requests) EXPECT_OK(tutti_wait(each.get()));
  for (int i = 0; i < 2; ++i) {
    streams[i]->finish();
    if (rank.rank == 1) EXPECT_EQ(buffers[i].values(), Words::Values{expected[i]}) << "call " << i;
  }
  EXPECT_OK(tutti_team_status(team.get()));
  rank.meet();
}

constexpr std::pair<By, By> kPairs[] = {{By::call, By::replay},
                                        {By::replay, By::call},
                                        {By::replay, By::replay},
                                        {By::replay, By::request},
                                        {By::request, By::replay}};

std::vector<const char*> routes() {
  std::vector<const char*> tunes = {"nccl=0", "nccl=0;cuda=@bounce"};
  if (why_no_nccl().empty()) tunes.push_back("nccl=inf");
  return tunes;
}

TEST_F(GraphsAndCalls, CollectivesOfOneTeamMayOverlap) {
  on_devices(2, [tunes = routes()](Rank& rank) {
    for (const char* tune : tunes) {
      SCOPED_TRACE(tune);
      const TeamPtr team = prepared(rank.team(tune));
      for (const auto& [first, second] : kPairs) {
        for (const size_t count : {1, 300'000}) {
          const auto sum = [](const Words& words) { return words.call(); };
          expect_in_order(rank, team, first, second, sum, {3000, 3}, count);
        }
      }
    }
  });
}

TEST_F(GraphsAndCalls, MessagesToOnePeerMayOverlap) {
  on_devices(2, [tunes = routes()](Rank& rank) {
    for (const char* tune : tunes) {
      SCOPED_TRACE(tune);
      const TeamPtr team = prepared(rank.team(tune));
      const auto pass = [&](const Words& words) {
        return words.message(rank.rank == 0, 1 - rank.rank);
      };
      for (const auto& [first, second] : kPairs)
        expect_in_order(rank, team, first, second, pass, {1000, 1});
    }
  });
}

// The call is on its stream before there is any graph.
TEST_F(GraphsAndCalls, AFirstGraphFollowsWhatWasIssuedBeforeItsCapture) {
  if (launches_block()) GTEST_SKIP() << "CUDA_LAUNCH_BLOCKING makes every launch wait";
  on_devices(2, [](Rank& rank) {
    const std::unique_ptr<Stream> streams[] = {new_stream(), new_stream()};
    for (const bool messages : {false, true}) {
      const TeamPtr team = prepared(rank.team("nccl=0"));
      const Words buffers[] = {{100, 1000 * (rank.rank + 1)}, {100, rank.rank + 1}};
      const auto run = [&](int i) {
        issue(team,
              messages ? buffers[i].message(rank.rank == 0, 1 - rank.rank) : buffers[i].call(),
              *streams[i]);
      };
      if (rank.rank == 0) streams[0]->delay(100);
      run(0);
      const auto replay = streams[1]->capture([&] { run(1); });
      replay();
      for (const auto& each : streams) each->finish();
      EXPECT_EQ(buffers[0].values(), Words::Values{messages ? 1000 : 3000});
      EXPECT_EQ(buffers[1].values(), Words::Values{messages ? 1 : 3});
    }
  });
}

}  // namespace
}  // namespace tutti::test
