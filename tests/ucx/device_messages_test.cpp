// Long sends and receives on device memory, which go over UCX in pieces. As tests/device, it is
// linked with the model and with CUDA.
#include "tests/device/mail_forms.h"
#include "tests/device/words.h"
#include "tests/harness/mail.h"
#include "tests/harness/nodes.h"
#include "tests/ucx/on_devices.h"

namespace tutti::test {
namespace {

// More than an op's slots and a window hold together.
constexpr int64_t kLong = 7'000'001;

class UcxPieces : public UcxOnDevices {
 protected:
  static TeamPtr team_of(Rank& rank) { return prepared(rank.team("ucx=inf")); }

  static void start_all(const TeamPtr& team, const Mail& mail, const Stream& stream) {
    ASSERT_OK(tutti_start(prepare_all(team, mail.shuffled_calls()).get(), stream.handle()));
  }
};

TEST_F(UcxPieces, RandomLettersArriveWhateverFormEachRankUses) {
  run(3, [](Rank& rank) {
    const TeamPtr team = team_of(rank);
    const auto stream = new_stream();
    std::mt19937 random(1);
    std::mt19937 own(rank.rank);
    for (int round = 0; round < 24 && !HasFailure(); ++round) {
      Mail mail(random_letters(random, rank.size, round % 3 == 0 ? kLong : 1'200'000, false),
                rank.rank, device_memory());
      const auto form = form_before(MailForm::in_turn, own);
      SCOPED_TRACE(testing::Message() << "round " << round << ", form " << static_cast<int>(form));
      const auto maybe_be_late = [&] { sleep_ms(own() % 4 == 0 ? 10 : 0); };
      ASSERT_NO_FATAL_FAILURE(deliver_twice(team, mail, form, *stream, maybe_be_late));
    }
    EXPECT_STREQ(tutti_team_last_choice(team.get()), "ucx/pairwise");
  });
}

// Rank 1 answers only once it has all of rank 0's message, and rank 2 sends to it only after that.
TEST_F(UcxPieces, NoOpOfARequestWaitsForAnother) {
  run(3, [](Rank& rank) {
    const TeamPtr team = team_of(rank);
    const auto stream = new_stream();
    const Mail mail({{0, 2, kLong}, {2, 0, kLong}, {2, 1, 8}, {0, 1, kLong}, {1, 0, kLong}},
                    rank.rank, device_memory());
    if (rank.rank == 0) start_all(team, mail, *stream);
    for (const tutti_call_t& call : mail.calls()) {
      if (rank.rank > 0) issue(team, call, *stream);
    }
    stream->finish();
    EXPECT_TRUE(mail.delivered());
  });
}

// The request's receive has to wait for one on another stream, which needs the request's send.
TEST_F(UcxPieces, ASendGoesWhileItsRequestsReceiveAwaitsItsTurn) {
  if (launches_block()) GTEST_SKIP() << "a receive is queued before its send";
  run(2, [](Rank& rank) {
    const TeamPtr team = team_of(rank);
    const auto first = new_stream();
    const auto second = new_stream();
    const Mail mail({{0, 1, kLong}, {1, 0, 8}, {1, 0, 8}}, rank.rank, device_memory());
    const std::vector<tutti_call_t>& calls = mail.calls();
    if (rank.rank == 0) {
      issue(team, calls[1], *first);
      ASSERT_OK(tutti_start(prepare_all(team, {calls[0], calls[2]}).get(), second->handle()));
    } else {
      for (const tutti_call_t& call : calls) ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
    }
    first->finish();
    second->finish();
    EXPECT_TRUE(mail.delivered());
  });
}

// Rank 2 takes rank 0's message only after rank 1, on rank 0's node, has had its own.
TEST_F(UcxPieces, ASendToALatePeerHoldsUpNoOtherTransport) {
  const ScopedNodes nodes({2, 1}, has_peer_access());
  run(3, [](Rank& rank) {
    const TeamPtr team = prepared(rank.team());
    const auto stream = new_stream();
    Mail mail({{0, 1, 2 * kLong}, {1, 2, 8}, {0, 2, kLong}, {1, 0, 8}}, rank.rank, device_memory());
    for (int pass = 0; pass < 2; ++pass) {
      mail.refill();
      if (rank.rank == 0) start_all(team, mail, *stream);
      for (const tutti_call_t& call : mail.calls()) {
        if (rank.rank > 0) ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
      }
      stream->finish();
      EXPECT_TRUE(mail.delivered());
    }
  });
}

TEST_F(UcxPieces, GoBetweenHostAndDeviceAndWithTagsInAnyOrder) {
  run(2, [](Rank& rank) {
    tutti_team_options_t options = rank.options();
    options.flags = TUTTI_TEAM_MIXED_MEMORY;
    options.tune = "ucx=inf";
    const TeamPtr team = Rank::join(options);
    const Mail mail({{0, 1, kLong}, {1, 0, 1'100'000, 1}, {1, 0, 600'000, 2}}, rank.rank,
                    rank.rank == 0 ? device_memory() : host_memory());
    run_apart(team, mail.shuffled_calls());
    EXPECT_TRUE(mail.delivered());
    EXPECT_STREQ(tutti_team_last_choice(team.get()), "ucx/pairwise");
  });
}

// The process's other teams still have slots afterwards.
TEST_F(UcxPieces, AFailureLeavesOnesAndEveryStreamDrains) {
  if (launches_block()) GTEST_SKIP() << "an op is queued behind one that waits";
  run(2, [](Rank& rank) {
    const auto stream = new_stream();
    const Words sent(kLong / 4, 7);
    const Words received(kLong / 4, 0);
    std::vector<TeamPtr> failed;
    for (int round = 0; round < 6; ++round) {
      const TeamPtr& team = failed.emplace_back(team_of(rank));
      const bool replays = round % 2 == 1;
      received.fill(0);
      rank.meet();
      if (rank.rank == 0) {
        const RequestPtr request =
            prepare_all(team, {sent.message(true, 1, 0.1), received.message(false, 1, 0.1)});
        const auto start = [&] { tutti_start(request.get(), stream->handle()); };
        replays ? stream->capture(start)() : start();
        stream->finish();
        EXPECT_ERROR(tutti_team_status(team.get()), TUTTI_ERROR_TIMEOUT, "0.1 s for rank 1");
        EXPECT_EQ(received.values(), Words::Values{Words::kOnes});
        EXPECT_EQ(sent.values(), Words::Values{7});
      }
      rank.meet();
    }
    const TeamPtr team = team_of(rank);
    const Mail mail({{0, 1, kLong}, {1, 0, kLong}}, rank.rank, device_memory());
    start_all(team, mail, *stream);
    stream->finish();
    EXPECT_TRUE(mail.delivered());
    rank.meet();
  });
}

// The receive's kernel is running by then.
TEST_F(UcxPieces, AnOpWhoseSecondMessageNeverComesLeavesOnes) {
  run(2, [](Rank& rank) {
    const TeamPtr team = team_of(rank);
    const auto stream = new_stream();
    const Words first(kLong / 4, 7);
    const Words second(100, 7);
    rank.meet();
    if (rank.rank == 0) {
      const std::vector calls = {first.message(false, 1, 1), second.message(false, 1, 1)};
      ASSERT_OK(tutti_start(prepare_all(team, calls).get(), stream->handle()));
      stream->finish();
      EXPECT_ERROR(tutti_team_status(team.get()), TUTTI_ERROR_TIMEOUT, "1 s for rank 1");
      for (const Words* each : {&first, &second})
        EXPECT_EQ(each->values(), Words::Values{Words::kOnes});
    } else {
      issue(team, first.message(true, 0), *stream);
      stream->finish();
    }
    rank.meet();
  });
}

TEST_F(UcxPieces, AnotherCountIsNamedAndTheSendBehindItStaysHome) {
  if (launches_block()) GTEST_SKIP() << "calls are queued before the receive has failed";
  run(2, [](Rank& rank) {
    const TeamPtr team = team_of(rank);
    const auto stream = new_stream();
    const Mail wrong({{0, 1, 900'000 + rank.rank}}, rank.rank, device_memory());
    const Mail behind({{1, 0, 900'000}}, rank.rank, device_memory());
    if (rank.rank == 0) rank.meet();
    tutti_call(team.get(), wrong.calls().data(), stream->handle());
    tutti_call(team.get(), behind.calls().data(), rank.rank == 0 ? kNoStream : stream->handle());
    if (rank.rank == 1) rank.meet();
    stream->finish();
    EXPECT_ERROR(tutti_team_status(team.get()), TUTTI_ERROR_MISMATCH,
                 "rank 0 sends 900000 uint8 where rank 1 expects 900001 uint8");
    EXPECT_TRUE(behind.untouched());
    rank.meet();
  });
}

}  // namespace
}  // namespace tutti::test
