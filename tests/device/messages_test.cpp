// Sends and receives on device memory and on streams.
#include <span>

#include "tests/device/mail_forms.h"
#include "tests/harness/mail.h"

namespace tutti::test {
namespace {

// More than any route holds between two ranks, so that its send has to wait for its receive.
constexpr int64_t kPastTheSlots = 9'000'000;

using DeviceMessages = DeviceTest;

// Freeing device memory waits for the whole GPU, so the ranks end their calls first.
void for_each_carrier(int size,
                      const std::function<void(Rank&, const TeamPtr&, const std::string&)>& body) {
  on_devices(size, [&](Rank& rank) {
    for (const std::string& name : device_algorithms(false)) {
      if (name != "direct" && name != "host_window" && name != "bounce") continue;
      SCOPED_TRACE(name);
      const TeamPtr team = rank.team(("cuda=inf:@" + name).c_str());
      body(rank, team, "cuda/" + name);
      rank.meet();
    }
  });
}

class DeviceMessageRanks : public DeviceTest, public testing::WithParamInterface<int> {};

TEST_P(DeviceMessageRanks, RandomLettersArriveWhateverFormEachRankUses) {
  for_each_carrier(GetParam(), [](Rank& rank, const TeamPtr& team, const std::string&) {
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    const auto stream = new_stream();
    std::mt19937 random(rank.size);
    std::mt19937 own(rank.rank);
    for (int round = 0; round < 24 && !HasFailure(); ++round) {
      const bool to_self = rank.size == 1 || round % 4 == 0;
      const int64_t most = round % 8 == 1 ? kPastTheSlots / rank.size : 300'000;
      Mail mail(random_letters(random, rank.size, most, to_self), rank.rank, device_memory());
      const auto form = form_before(to_self ? MailForm::apart : MailForm::end, own);
      SCOPED_TRACE(testing::Message() << "round " << round << ", form " << static_cast<int>(form));
      ASSERT_NO_FATAL_FAILURE(deliver_twice(team, mail, form, *stream));
    }
    EXPECT_OK(tutti_team_status(team.get()));
  });
}

INSTANTIATE_TEST_SUITE_P(Of, DeviceMessageRanks, testing::Values(1, 2, 5),
                         testing::PrintToStringParamName());

// Rank 2 comes to its first call with rank 0 only after rank 0's send has gone through rank 1.
TEST_F(DeviceMessages, AGroupOnAStreamSendsWhileItsOtherPeerHasYetToComeToSetUp) {
  for_each_carrier(3, [](Rank& rank, const TeamPtr& team, const std::string& choice) {
    const auto stream = new_stream();
    const Mail mail({{0, 1, kPastTheSlots}, {1, 2, 100}, {2, 0, 100}}, rank.rank, device_memory());
    if (rank.rank == 0) {
      ASSERT_OK(tutti_start(prepare_all(team, mail.calls()).get(), stream->handle()));
      stream->finish();
    } else {
      for (const tutti_call_t& call : mail.calls())
        ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
    }
    EXPECT_TRUE(mail.delivered());
    EXPECT_EQ(tutti_team_last_choice(team.get()), choice);
  });
}

// As a pipeline stage posts them. Meanwhile the team sets up its collectives and another pair.
TEST_F(DeviceMessages, AReceiveThatWaitsOnOneStreamHoldsUpNothingElse) {
  if (launches_block()) GTEST_SKIP() << "a receive is queued before its send";
  for_each_carrier(3, [](Rank& rank, const TeamPtr& team, const std::string&) {
    const auto receiving = new_stream();
    const auto sending = new_stream();
    const Mail mail({{0, 1, kPastTheSlots}, {1, 0, kPastTheSlots}}, rank.rank, device_memory());
    const Mail other({{0, 2, 1000}}, rank.rank, device_memory());
    const TestCase problem({.count = 1000}, rank.rank, rank.size, device_memory());
    const std::vector<tutti_call_t> calls = mail.shuffled_calls();
    if (rank.rank < 2) ASSERT_OK(tutti_call(team.get(), calls.data(), receiving->handle()));
    ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
    run_apart(team, other.calls());
    if (rank.rank < 2) ASSERT_OK(tutti_call(team.get(), &calls[1], sending->handle()));
    receiving->finish();
    sending->finish();
    EXPECT_TRUE(mail.delivered());
    EXPECT_TRUE(other.delivered());
    EXPECT_TRUE(problem.solved());
  });
}

// The last call waits for the others for longer than its timeout and a second.
TEST_F(DeviceMessages, ACallOnTheHostBehindAStreamThatMovesMeetsNoDeadline) {
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    const Mail mail(std::vector<Letter>(22, {0, 1, 8}), rank.rank);
    const TeamPtr team = rank.team();
    ASSERT_OK(tutti_call(team.get(), mail.calls().data(), stream->handle()));
    for (const tutti_call_t& each : std::span(mail.calls()).subspan(1, 20)) {
      stream->delay(100);
      ASSERT_OK(tutti_call(team.get(), &each, stream->handle()));
    }
    tutti_call_t last = mail.calls().back();
    last.timeout = 0.6;
    EXPECT_OK(tutti_call(team.get(), &last, kNoStream));
    stream->finish();
    EXPECT_TRUE(mail.delivered());
    rank.meet();
  });
}

TEST_F(DeviceMessages, OneWayKeepsItsOrderAcrossStreamsAndRequests) {
  for_each_carrier(2, [](Rank& rank, const TeamPtr& team, const std::string&) {
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    const auto slow = new_stream();
    const auto quick = new_stream();
    const Mail mail(std::vector<Letter>(4, {0, 1, 70'000}), rank.rank, device_memory());
    const std::vector<tutti_call_t>& calls = mail.calls();
    slow->delay(rank.rank == 0 ? 50 : 100);
    queue_each(team, {calls[0], calls[1]}, *slow, *quick);
    const RequestPtr third = prepare(team, calls[2]);
    ASSERT_OK(tutti_start(third.get(), kNoStream));
    ASSERT_OK(tutti_call(team.get(), &calls[3], quick->handle()));
    quick->finish();
    EXPECT_OK(tutti_wait(third.get()));
    slow->finish();
    EXPECT_TRUE(mail.delivered());
  });
}

TEST_F(DeviceMessages, ASenderThatHasLeftIsNotBlamedForTheReceiversOwnDelay) {
  for (const char* tune : {"cuda=inf:@direct", "cuda=inf:@host_window", "cuda=inf:@bounce"}) {
    on_devices(2, [&](Rank& rank) {
      TeamPtr team = rank.team(tune);
      ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
      const auto stream = new_stream();
      const Mail mail(std::vector<Letter>(2), rank.rank, device_memory());
      if (rank.rank == 0) {
        run_apart(team, mail.calls());
        team.reset();
        return rank.meet();
      }
      rank.meet();
      stream->delay(200);
      ASSERT_OK(tutti_call(team.get(), mail.calls().data(), stream->handle()));
      ASSERT_OK(tutti_call(team.get(), &mail.calls()[1], kNoStream));
      stream->finish();
      EXPECT_TRUE(mail.delivered());
    });
  }
}

TEST_F(DeviceMessages, ADeadlineIsForOneWaitAndNotForAWholeGroup) {
  for_each_carrier(2, [](Rank& rank, const TeamPtr& team, const std::string&) {
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    const Mail mail(std::vector<Letter>(16), rank.rank, device_memory());
    std::vector<tutti_call_t> calls = mail.calls();
    rank.meet();
    for (tutti_call_t& call : calls) {
      call.timeout = 1;
      if (rank.rank == 1) continue;
      sleep_ms(140);
      ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
    }
    if (rank.rank == 0) return;
    const RequestPtr request = prepare_all(team, calls);
    ASSERT_OK(tutti_start(request.get(), kNoStream));
    ASSERT_OK(tutti_wait(request.get()));
    EXPECT_TRUE(mail.delivered());
    calls[0].timeout = 0.1;
    EXPECT_ERROR(tutti_call(team.get(), calls.data(), kNoStream), TUTTI_ERROR_TIMEOUT,
                 "waited 0.1 s for rank 0");
  });
}

TEST_F(DeviceMessages, OnHostMemoryTheyAreInTheStreamsOrder) {
  on_devices(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const auto stream = new_stream();
    const auto memory = pinned_memory().allocate(2 * sizeof(int));
    auto* const words = reinterpret_cast<int*>(memory.get());
    words[0] = 0;
    words[1] = rank.rank == 0 ? 77 : 0;
    if (rank.rank == 0) {
      stream->delay(50);
      stream->copy(&words[0], &words[1], sizeof(int));
      ASSERT_OK(tutti_send(team.get(), words, 1, TUTTI_INT32, 1, 0, stream->handle()));
    } else {
      ASSERT_OK(tutti_recv(team.get(), words, 1, TUTTI_INT32, 0, 0, stream->handle()));
      stream->copy(&words[1], &words[0], sizeof(int));
    }
    stream->finish();
    EXPECT_EQ(words[1], 77);
  });
}

TEST_F(DeviceMessages, AMixedTeamSendsBetweenHostAndDevice) {
  on_devices(2, [](Rank& rank) {
    tutti_team_options_t options = rank.options();
    options.flags = TUTTI_TEAM_MIXED_MEMORY;
    const TeamPtr team = Rank::join(options);
    const Mail mail({{0, 1, 300'001}, {1, 0, 17}}, rank.rank,
                    rank.rank == 0 ? device_memory() : host_memory());
    run_apart(team, mail.calls());
    EXPECT_TRUE(mail.delivered());
  });
}

TEST_F(DeviceMessages, ARequestTakesAsManyAsItsLimitAndNoMore) {
  for_each_carrier(2, [](Rank& rank, const TeamPtr& team, const std::string&) {
    std::vector<Letter> letters;
    letters.reserve(1025);
    for (int i = 0; i < 1025; ++i) letters.push_back({i % 2, 1 - i % 2, 1 + i * 20, i % 100});
    tutti_request_t* refused = nullptr;
    const Mail too_much(letters, rank.rank, device_memory());
    EXPECT_ERROR(tutti_prepare(team.get(), too_much.calls().data(), 1025, &refused),
                 TUTTI_ERROR_ARGUMENT, "at most 1024 messages on device memory");
    for (const size_t count : {1024, 64}) {
      letters.resize(count);
      const Mail mail(letters, rank.rank, device_memory());
      const RequestPtr request = prepare_all(team, mail.shuffled_calls());
      ASSERT_OK(tutti_start(request.get(), kNoStream));
      ASSERT_OK(tutti_wait(request.get()));
      EXPECT_TRUE(mail.delivered());
    }
  });
}

TEST_F(DeviceMessages, AnotherCountIsNamedAndTheSendBehindItStaysHome) {
  if (launches_block()) GTEST_SKIP() << "calls are queued before the receive has failed";
  for_each_carrier(2, [](Rank& rank, const TeamPtr& team, const std::string&) {
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    const auto stream = new_stream();
    const Mail wrong({{0, 1, rank.rank == 0 ? 200'000 : 100'000, 3}}, rank.rank, device_memory());
    const Mail behind({{1, 0, 64}}, rank.rank, device_memory());
    if (rank.rank == 0) rank.meet();
    tutti_call(team.get(), wrong.calls().data(), stream->handle());
    const tutti_status_t answer = tutti_call(team.get(), behind.calls().data(),
                                             rank.rank == 0 ? kNoStream : stream->handle());
    if (rank.rank == 0) EXPECT_EQ(answer, TUTTI_ERROR_MISMATCH);
    if (rank.rank == 1) rank.meet();
    stream->finish();
    EXPECT_ERROR(tutti_team_status(team.get()), TUTTI_ERROR_MISMATCH,
                 "tag 3, rank 0 sends 200000 uint8 where rank 1 expects 100000 uint8");
    EXPECT_TRUE(behind.untouched());
  });
}

TEST_F(DeviceMessages, ACollectiveBehindAFailedReceiveSendsNothing) {
  if (launches_block()) GTEST_SKIP() << "calls are queued before the receive has failed";
  for_each_carrier(2, [](Rank& rank, const TeamPtr& team, const std::string&) {
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    const auto stream = new_stream();
    const Mail wrong({{0, 1, 8 + rank.rank}}, rank.rank, device_memory());
    const TestCase behind({.count = 100}, rank.rank, rank.size, device_memory());
    if (rank.rank == 0) rank.meet();
    tutti_call(team.get(), wrong.calls().data(), stream->handle());
    if (rank.rank == 0) {
      EXPECT_EQ(tutti_call(team.get(), &behind.call(), kNoStream), TUTTI_ERROR_MISMATCH);
    } else {
      EXPECT_OK(tutti_call(team.get(), &behind.call(), stream->handle()));
      rank.meet();
    }
    stream->finish();
  });
}

TEST_F(DeviceMessages, ALatePeerIsNamedAtTheDeadlineAndEveryStreamDrains) {
  if (launches_block()) GTEST_SKIP() << "a receive is queued behind one that waits";
  for_each_carrier(2, [](Rank& rank, const TeamPtr& team, const std::string&) {
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    const auto first = new_stream();
    const auto second = new_stream();
    const Mail mail(std::vector<Letter>(3, {1, 0, 1000, 5}), rank.rank, device_memory());
    rank.meet();
    if (rank.rank == 1) return;
    std::vector<tutti_call_t> calls = mail.calls();
    calls[0].timeout = 0.3;
    for (size_t i = 0; i < calls.size(); ++i) {
      tutti_call(team.get(), &calls[i], (i == 1 ? second : first)->handle());
    }
    first->finish();
    second->finish();
    EXPECT_ERROR(tutti_team_status(team.get()), TUTTI_ERROR_TIMEOUT,
                 "recv .tag 5 on team .* waited 0.3 s for rank 1");
  });
}

TEST_F(DeviceMessages, ACaptureBeforeSetUpIsRefusedAndTheTeamGoesOn) {
  for_each_carrier(2, [](Rank& rank, const TeamPtr& team, const std::string&) {
    const auto stream = new_stream();
    const Mail mail({{0, 1, 64}}, rank.rank, device_memory());
    stream->capture([&] {
      EXPECT_ERROR(tutti_call(team.get(), mail.calls().data(), stream->handle()),
                   TUTTI_ERROR_ARGUMENT, "set-up cannot be captured; .*call tutti_team_prepare");
    });
    run_apart(team, mail.calls());
    EXPECT_TRUE(mail.delivered());
  });
}

}  // namespace
}  // namespace tutti::test
