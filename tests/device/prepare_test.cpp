// A prepare that waits for no peer, and one that leaves out the pairs.
#include "tests/device/words.h"

namespace tutti::test {
namespace {

using DevicePrepare = DeviceTest;

RequestPtr begin_prepare(const TeamPtr& team) {
  tutti_request_t* request = nullptr;
  EXPECT_OK(tutti_team_prepare_async(team.get(), TUTTI_MEMORY_CUDA, &request));
  return {request, tutti_request_free};
}

// Rank 0 calls nothing while rank 1 prepares, so the library's own threads do its part.
TEST_F(DevicePrepare, ItGoesOnInTheBackgroundFromBeforeTheTeamHasFormed) {
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    const Words values(4, rank.rank + 1);
    const Words passed(4, rank.rank);
    const tutti_team_options_t options = rank.options();
    if (rank.rank == 1) rank.meet();
    tutti_team_t* made = nullptr;
    tutti_request_t* formed = nullptr;
    ASSERT_OK(tutti_team_create_async(&options, &made, &formed));
    tutti_request_free(formed);
    const TeamPtr team(made, tutti_team_destroy);
    const RequestPtr request = begin_prepare(team);
    if (rank.rank == 0) {
      EXPECT_EQ(tutti_test(request.get()), TUTTI_IN_PROGRESS);
      rank.meet();
      rank.meet();
    }
    ASSERT_OK(tutti_wait(request.get()));
    if (rank.rank == 1) rank.meet();
    EXPECT_ERROR(tutti_start(request.get(), kNoStream), TUTTI_ERROR_ARGUMENT, "started again");
    const auto replay = stream->capture([&] {
      issue(team, values.call(), *stream);
      issue(team, passed.message(rank.rank == 1, 1 - rank.rank), *stream);
    });
    replay();
    stream->finish();
    EXPECT_EQ(values.values(), Words::Values{3});
    EXPECT_EQ(passed.values(), Words::Values{1});
  });
}

TEST_F(DevicePrepare, ItsRequestNamesARankThatDoesNotCome) {
  on_devices(2, [](Rank& rank) {
    tutti_team_options_t options = rank.options();
    options.timeout = 1;
    rank.meet();
    const TeamPtr team = Rank::join(options);
    if (rank.rank == 0)
      EXPECT_ERROR(tutti_wait(begin_prepare(team).get()), TUTTI_ERROR_TIMEOUT, "rank 1");
    rank.meet();
  });
}

TEST_F(DevicePrepare, ALazyTeamCapturesCollectivesAtOnceAndMessagesOnceItsPairHasConnected) {
  on_devices(2, [](Rank& rank) {
    tutti_team_options_t options = rank.options();
    options.flags = TUTTI_TEAM_LAZY_CONNECT;
    const TeamPtr team = prepared(Rank::join(options));
    const auto stream = new_stream();
    const Words values(4, rank.rank + 1);
    const int32_t peer = 1 - rank.rank;
    const tutti_call_t message = values.message(rank.rank == 1, peer);
    const auto replay = stream->capture([&] {
      EXPECT_ERROR(tutti_call(team.get(), &message, stream->handle()), TUTTI_ERROR_ARGUMENT,
                   "is not set up");
      EXPECT_OK(tutti_team_connect(team.get(), &peer, 1, TUTTI_MEMORY_CUDA));
      issue(team, message, *stream);
      issue(team, values.call(), *stream);
    });
    replay();
    stream->finish();
    EXPECT_EQ(values.values(), Words::Values{4});
  });
}

}  // namespace
}  // namespace tutti::test
