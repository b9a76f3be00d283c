// One request that holds collectives and send/recv.
#include "tests/device/device.h"
#include "tests/harness/mail.h"

namespace tutti::test {
namespace {

using MixedRequests = DeviceTest;

// Two collectives, and a ring of messages between them in the list.
struct MixedCalls {
  MixedCalls(const Rank& rank, Memory& memory)
      : sum({TUTTI_ALLREDUCE, 3000, TUTTI_INT32}, rank.rank, rank.size, memory),
        gather({TUTTI_ALLGATHER, 70'000}, rank.rank, rank.size, memory),
        mail({{0, 1, 3'000'000}, {1, 2, 5}, {2, 0, 9000}}, rank.rank, memory) {}

  std::vector<tutti_call_t> calls() const {
    std::vector<tutti_call_t> all = mail.shuffled_calls();
    all.insert(all.begin() + 1, sum.call());
    all.push_back(gather.call());
    return all;
  }
  void check_and_refill() {
    EXPECT_TRUE(sum.solved());
    EXPECT_TRUE(gather.solved());
    EXPECT_TRUE(mail.delivered());
    sum.refill();
    gather.refill();
    mail.refill();
  }

  TestCase sum;
  TestCase gather;
  Mail mail;
};

TEST_F(MixedRequests, RunInEveryModeFromTheFirstCallOn) {
  enum Mode { request, on_stream, graph, modes };
  on_devices(3, [](Rank& rank) {
    const auto stream = new_stream();
    MixedCalls mixed(rank, device_memory());
    for (const int first : {request, on_stream}) {
      const TeamPtr team = rank.team();
      const RequestPtr all = prepare_all(team, mixed.calls());
      for (int round = 0; round < 2 * modes; ++round) {
        const int mode = round == 0 ? first : (round + rank.rank) % modes;
        const auto start = [&] {
          EXPECT_OK(tutti_start(all.get(), mode == request ? kNoStream : stream->handle()));
        };
        std::function<void()> replay;
        if (mode == graph) {
          replay = stream->capture(start);
          replay();
          stream->finish();
        } else {
          start();
          ASSERT_OK(tutti_wait(all.get()));
        }
        mixed.check_and_refill();
      }
      rank.meet();
    }
  });
}

TEST_F(MixedRequests, WithNoStreamLetAPeerTakeTheirPartsInEitherOrder) {
  on_devices(3, [](Rank& rank) {
    MixedCalls mixed(rank, host_memory());
    const TeamPtr team = rank.team();
    for (const bool messages_first : {true, false}) {
      const RequestPtr request =
          prepare_all(team, rank.rank == 1 ? mixed.mail.calls() : mixed.calls());
      const auto run_request = [&] {
        ASSERT_OK(tutti_start(request.get(), kNoStream));
        ASSERT_OK(tutti_wait(request.get()));
      };
      if (messages_first) run_request();
      if (rank.rank == 1) {
        ASSERT_OK(tutti_call(team.get(), &mixed.sum.call(), kNoStream));
        ASSERT_OK(tutti_call(team.get(), &mixed.gather.call(), kNoStream));
      }
      if (!messages_first) run_request();
      mixed.check_and_refill();
    }
  });
}

TEST_F(MixedRequests, AreRefusedWhereAMessageAndACollectiveWouldRace) {
  on_devices(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    std::array<int, 8> data{};
    const auto prepare_with = [&](tutti_collective_t direction, int at) {
      std::array calls = {tutti_call_of(TUTTI_ALLREDUCE), tutti_call_of(direction)};
      calls[0].input = {.data = &data[1], .count = 2, .type = TUTTI_INT32};
      calls[0].output = {.data = &data[4], .count = 2, .type = TUTTI_INT32};
      calls[1].peer = 1 - rank.rank;
      (direction == TUTTI_SEND ? calls[1].input : calls[1].output) =
          tutti_buffer_t{.data = &data[at], .count = 2, .type = TUTTI_INT32};
      tutti_request_t* request = nullptr;
      const tutti_status_t status = tutti_prepare(team.get(), calls.data(), 2, &request);
      tutti_request_free(request);
      return status;
    };
    for (const int at : {0, 1, 2, 3, 4, 5})
      EXPECT_ERROR(prepare_with(TUTTI_RECV, at), TUTTI_ERROR_ARGUMENT, "overlaps a collective");
    for (const int at : {3, 4, 5})
      EXPECT_ERROR(prepare_with(TUTTI_SEND, at), TUTTI_ERROR_ARGUMENT, "overlaps a collective");
    for (const int at : {0, 1, 2, 6}) EXPECT_OK(prepare_with(TUTTI_SEND, at));
    EXPECT_OK(prepare_with(TUTTI_RECV, 6));
  });
}

TEST_F(MixedRequests, FailTheTeamWhereAStreamCanTakeOnlyTheirMessages) {
  on_devices(3, [](Rank& rank) {
    const auto stream = new_stream();
    const MixedCalls mixed(rank, host_memory());
    tutti_team_options_t options = rank.options();
    options.transports = "shm";
    options.tune = "shm=allreduce:0";
    const TeamPtr team = Rank::join(options);
    const RequestPtr all = prepare_all(team, mixed.calls());
    rank.meet();
    EXPECT_NE(tutti_start(all.get(), stream->handle()), TUTTI_OK);
    EXPECT_NE(tutti_team_status(team.get()), TUTTI_OK);
    stream->finish();
    rank.meet();
  });
}

TEST_F(MixedRequests, IssueNothingWhenOneHalfCannotBeCaptured) {
  on_devices(3, [](Rank& rank) {
    const auto stream = new_stream();
    MixedCalls mixed(rank, device_memory());
    const TeamPtr team = rank.team();
    const RequestPtr collectives = prepare_all(team, {mixed.sum.call(), mixed.gather.call()});
    ASSERT_OK(tutti_start(collectives.get(), stream->handle()));
    ASSERT_OK(tutti_wait(collectives.get()));
    mixed.sum.refill();
    const RequestPtr all = prepare_all(team, mixed.calls());
    const std::function<void()> replay = stream->capture([&] {
      EXPECT_ERROR(tutti_start(all.get(), stream->handle()), TUTTI_ERROR_ARGUMENT, "not set up");
    });
    replay();
    stream->finish();
    EXPECT_TRUE(mixed.sum.untouched());
    rank.meet();
  });
}

}  // namespace
}  // namespace tutti::test
