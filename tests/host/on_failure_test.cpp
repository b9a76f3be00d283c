// When `options.on_failure` runs, and what it may do.
#include <filesystem>
#include <thread>

#include "tests/harness/ranks.h"

namespace tutti::test {
namespace {

class OnFailure : public testing::Test {
 protected:
  using Handler = std::function<void(tutti_status_t, const char*)>;

  static TeamPtr team_with(Rank& rank, Handler& handler) {
    tutti_team_options_t options = rank.options();
    options.on_failure = [](void* context, tutti_status_t status, const char* message) {
      (*static_cast<Handler*>(context))(status, message);
    };
    options.failure_context = &handler;
    return Rank::join(options);
  }
};

TEST_F(OnFailure, GetsTheFirstErrorOnceAndNoRefusal) {
  on_threads(2, [](Rank& rank) {
    std::vector<std::pair<tutti_status_t, std::string>> heard;
    Handler handler = [&](tutti_status_t status, const char* why) {
      heard.emplace_back(status, why);
    };
    EXPECT_OK(tutti_team_destroy(team_with(rank, handler).release()));
    TeamPtr team = team_with(rank, handler);
    EXPECT_EQ(tutti_call(team.get(), nullptr, kNoStream), TUTTI_ERROR_ARGUMENT);
    EXPECT_THAT(heard, testing::IsEmpty());
    int32_t data[2] = {};
    EXPECT_EQ(
        tutti_allreduce(team.get(), data, data, 1 + rank.rank, TUTTI_INT32, TUTTI_SUM, kNoStream),
        TUTTI_ERROR_MISMATCH);
    const std::string sentence = tutti_last_error();
    EXPECT_OK(tutti_team_abort(team.get()));
    team.reset();
    EXPECT_THAT(heard, testing::ElementsAre(testing::Pair(TUTTI_ERROR_MISMATCH, sentence)));
  });
}

TEST_F(OnFailure, RunsAfterThePeersAreToldAndBeforeACallOfAnotherThreadReturns) {
  const std::string folder = testing::TempDir() + "tutti-on-failure-" + std::to_string(getpid());
  on_threads(2, [&](Rank& rank) {
    std::atomic<bool> has_run = false;
    Handler handler;
    const TeamPtr team = team_with(rank, handler);
    handler = [&](tutti_status_t /*status*/, const char* /*message*/) {
      if (rank.rank == 1) return;
      rank.meet();
      EXPECT_OK(tutti_team_record(team.get(), folder.c_str()));
      sleep_ms(100);
      has_run = true;
    };
    rank.meet();
    if (rank.rank == 1) {
      while (tutti_team_status(team.get()) == TUTTI_OK) sleep_ms(1);
      return rank.meet();
    }
    const std::jthread worker([&] {
      EXPECT_ERROR(tutti_barrier(team.get(), kNoStream), TUTTI_ERROR_ABORTED, "aborted");
      EXPECT_TRUE(has_run);
    });
    sleep_ms(10);
    EXPECT_OK(tutti_team_abort(team.get()));
  });
  EXPECT_GT(std::filesystem::remove_all(folder), 1);
}

}  // namespace
}  // namespace tutti::test
