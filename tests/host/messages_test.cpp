// Sends and receives on host memory.
#include <thread>

#include "tests/harness/mail.h"

namespace tutti::test {
namespace {

// More than a pipe holds, so that its send has to wait for its receive.
constexpr int64_t kLong = 600'000;

void run_together(const TeamPtr& team, const std::vector<tutti_call_t>& calls) {
  const RequestPtr request = prepare_all(team, calls);
  ASSERT_OK(tutti_start(request.get(), kNoStream));
  ASSERT_OK(tutti_wait(request.get()));
}

void run_in_turn(const TeamPtr& team, const std::vector<tutti_call_t>& calls) {
  for (const tutti_call_t& call : calls) ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
}

// Rank 2 takes no part, and rank 1 only receives.
TEST(Messages, ConnectingMeetsAPeersFirstMessageOrNamesThePeer) {
  on_threads(3, [](Rank& rank) {
    tutti_team_options_t options = rank.options();
    if (rank.rank == 0) options.timeout = 2;
    const TeamPtr team = Rank::join(options);
    const int32_t peers[] = {1, 2, 3};
    const auto connect = [&](int which) {
      return tutti_team_connect(team.get(), &peers[which], 1, TUTTI_MEMORY_HOST);
    };
    const Mail mail({{0, 1}}, rank.rank);
    EXPECT_ERROR(connect(2), TUTTI_ERROR_ARGUMENT, "peers holds 3");
    if (rank.rank == 0) EXPECT_OK(connect(0));
    run_in_turn(team, mail.calls());
    EXPECT_TRUE(mail.delivered());
    rank.meet();
    if (rank.rank == 0) EXPECT_ERROR(connect(1), TUTTI_ERROR_TIMEOUT, "for rank 2");
    rank.meet();
  });
}

class MessageRanks : public testing::TestWithParam<int> {};

TEST_P(MessageRanks, RandomLettersArriveWhateverFormEachRankUses) {
  on_threads(GetParam(), [](Rank& rank) {
    const TeamPtr team = rank.team();
    std::mt19937 random(rank.size);
    std::mt19937 own(rank.rank);
    for (int round = 0; round < 40 && !HasFailure(); ++round) {
      const bool to_self = rank.size == 1 || round % 3 == 0;
      Mail mail(random_letters(random, rank.size, kLong, to_self), rank.rank);
      const unsigned form = own() % (to_self ? 1 : 3);
      if (form == 0) {
        const RequestPtr request = prepare_all(team, mail.shuffled_calls());
        for (int pass = 0; pass < 2; ++pass) {
          if (pass > 0) mail.refill();
          ASSERT_OK(tutti_start(request.get(), kNoStream));
          ASSERT_OK(tutti_wait(request.get()));
          EXPECT_TRUE(mail.delivered());
        }
        continue;
      }
      for (int pass = 0; pass < 2; ++pass) {
        if (pass > 0) mail.refill();
        form == 1 ? run_apart(team, mail.shuffled_calls()) : run_in_turn(team, mail.calls());
        EXPECT_TRUE(mail.delivered());
      }
    }
    if (rank.size == 1) EXPECT_STREQ(tutti_team_last_choice(team.get()), "self/copy");
  });
}

INSTANTIATE_TEST_SUITE_P(Of, MessageRanks, testing::Values(1, 2, 3, 7),
                         testing::PrintToStringParamName());

TEST(Messages, NeedOnlyTheirTwoRanksAndPassACollectiveThatIsWaiting) {
  on_processes(3, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const RequestPtr barrier = prepare(team, tutti_call_of(TUTTI_BARRIER));
    if (rank.rank == 0) ASSERT_OK(tutti_start(barrier.get(), kNoStream));
    int64_t value = 41 + rank.rank;
    if (rank.rank == 0) EXPECT_OK(tutti_send(team.get(), &value, 1, TUTTI_INT64, 1, 9, kNoStream));
    if (rank.rank == 1) {
      EXPECT_OK(tutti_recv(team.get(), &value, 1, TUTTI_INT64, 0, 9, kNoStream));
      EXPECT_EQ(value, 41);
      EXPECT_STREQ(tutti_team_last_choice(team.get()), "shm/pairwise");
    }
    rank.meet();
    if (rank.rank != 0) ASSERT_OK(tutti_start(barrier.get(), kNoStream));
    EXPECT_OK(tutti_wait(barrier.get()));
  });
}

// Rank 1 never sends. Ranks 2 and 3 send a long message with another tag first.
TEST(Messages, AProbeNamesEachSenderOfItsTagOnce) {
  on_processes(4, [](Rank& rank) {
    const TeamPtr team = rank.team();
    std::vector<int32_t> data(kLong, rank.rank);
    const auto pass = [&](auto verb, int64_t count, int peer, int tag) {
      EXPECT_OK(verb(team.get(), data.data(), count, TUTTI_INT32, peer, tag, kNoStream));
    };
    if (rank.rank >= 2) {
      pass(tutti_send, kLong, 0, 5);
      pass(tutti_send, 1, 0, 7);
    }
    std::vector<int32_t> senders;
    int32_t peer = -1;
    while (rank.rank == 0 && senders.size() < 2) {
      ASSERT_OK(tutti_probe(team.get(), 7, &peer));
      if (peer < 0) continue;
      pass(tutti_recv, 1, peer, 7);
      EXPECT_EQ(data[0], peer);
      pass(tutti_recv, kLong, peer, 5);
      EXPECT_EQ(std::ranges::count(data, peer), kLong);
      senders.push_back(peer);
    }
    std::ranges::sort(senders);
    if (rank.rank == 0) EXPECT_EQ(senders, (std::vector{2, 3}));
    EXPECT_OK(tutti_probe(team.get(), 7, &peer));
    EXPECT_EQ(peer, -1);
    EXPECT_EQ(tutti_probe(team.get(), -1, &peer), TUTTI_ERROR_ARGUMENT);
    rank.meet();
  });
}

TEST(Messages, ABlockingReceiveTakesALaterTagFirst) {
  on_threads(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const Mail mail({{0, 1, kLong, 0}, {0, 1, 5, 0}, {0, 1, 0, 1}, {0, 1, kLong, 2}}, rank.rank);
    run_in_turn(team, mail.shuffled_calls());
    EXPECT_TRUE(mail.delivered());
  });
}

TEST(Messages, ARequestStartsBeforeItsPeerOrItsTeamIsThereAndRunsWithoutItsCaller) {
  on_threads(2, [](Rank& rank) {
    const Mail mail({{0, 1, kLong}, {1, 0, kLong}}, rank.rank);
    const tutti_team_options_t options = rank.options();
    if (rank.rank == 1) {
      rank.meet();
      run_together(Rank::join(options), mail.calls());
      rank.meet();
      return;
    }
    tutti_team_t* made = nullptr;
    tutti_request_t* formed = nullptr;
    ASSERT_OK(tutti_team_create_async(&options, &made, &formed));
    TeamPtr team(made, tutti_team_destroy);
    tutti_request_free(formed);
    ASSERT_OK(tutti_start(prepare_all(team, mail.calls()).get(), kNoStream));
    rank.meet();
    rank.meet();
    EXPECT_OK(tutti_team_destroy(team.release()));
    EXPECT_TRUE(mail.delivered());
  });
}

TEST(Messages, OneThreadSendsWhileAnotherReceives) {
  on_threads(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const auto stream_of_letters = [&](int from) {
      Mail mail({{from, 1 - from, kLong}, {from, 1 - from, 7}}, rank.rank);
      for (int pass = 0; pass < 20; ++pass, mail.refill()) {
        run_in_turn(team, mail.calls());
        EXPECT_TRUE(mail.delivered());
      }
    };
    const std::jthread other(stream_of_letters, 0);
    stream_of_letters(1);
  });
}

TEST(Messages, ASenderMayLeaveBeforeItsMessageIsTaken) {
  on_processes(2, [](Rank& rank) {
    TeamPtr team = rank.team();
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_HOST));
    const Mail mail({{0, 1, 100}}, rank.rank);
    if (rank.rank == 1) rank.meet();
    run_in_turn(team, mail.calls());
    EXPECT_TRUE(mail.delivered());
    if (rank.rank == 1) {
      EXPECT_ERROR(tutti_call(team.get(), mail.calls().data(), kNoStream), TUTTI_ERROR_PEER,
                   "recv .tag 0 on team .* needs rank 0");
    }
    team.reset();
    if (rank.rank == 0) rank.meet();
  });
}

TEST(Messages, AnotherCountOrTypeIsNamedAndNothingIsWritten) {
  const std::pair<Letter, const char*> cases[] = {
      {{0, 1, 100, 4}, "with tag 4, rank 0 sends 200 uint8 where rank 1 expects 100 uint8"},
      {{0, 1, 50, 4, TUTTI_FLOAT32}, "sends 200 uint8 where rank 1 expects 50 float32"}};
  on_threads(2, [&](Rank& rank) {
    for (const auto& [letter, sentence] : cases) {
      const TeamPtr team = rank.team();
      const Mail mail({rank.rank == 0 ? Letter{0, 1, 200, 4} : letter}, rank.rank);
      const tutti_status_t status = tutti_call(team.get(), mail.calls().data(), kNoStream);
      if (rank.rank == 1) EXPECT_ERROR(status, TUTTI_ERROR_MISMATCH, sentence);
      EXPECT_TRUE(mail.untouched());
      rank.meet();
      EXPECT_ERROR(tutti_team_status(team.get()), TUTTI_ERROR_MISMATCH, sentence);
    }
  });
}

TEST(Messages, ATagThatNeverComesIsNamedAtTheDeadline) {
  on_threads(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_HOST));
    const Mail mail({{0, 1, 8, 6 + rank.rank}}, rank.rank);
    tutti_call_t call = mail.calls()[0];
    call.timeout = 0.1;
    if (rank.rank == 0) EXPECT_OK(tutti_call(team.get(), &call, kNoStream));
    rank.meet();
    if (rank.rank == 1) {
      EXPECT_ERROR(tutti_call(team.get(), &call, kNoStream), TUTTI_ERROR_TIMEOUT,
                   "recv .tag 7 on team .* waited 0.1 s for rank 0");
    }
    rank.meet();
  });
}

TEST(Messages, WhereTheTuneStringLeavesNoRouteBothEndsLearnItAndTheTeamGoesOn) {
  on_threads(2, [](Rank& rank) {
    const TeamPtr team = rank.team("shm=Recv:0; ucx=recv:0");
    const Mail mail({{0, 1, 8}}, rank.rank);
    EXPECT_ERROR(tutti_call(team.get(), mail.calls().data(), kNoStream), TUTTI_ERROR_UNSUPPORTED,
                 "nothing can carry messages on host memory.*gives it the score 0");
    EXPECT_OK(tutti_barrier(team.get(), kNoStream));
  });
}

TEST(Messages, BadInputIsRefusedBeforeAnythingIsSent) {
  on_threads(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const Mail mail({{0, 1, 64}, {1, 0, 64}}, rank.rank);
    const tutti_call_t send = mail.shuffled_calls()[1];
    const tutti_call_t recv = mail.shuffled_calls()[0];
    const auto refused = [&](const char* sentence, auto spoil) {
      std::vector<tutti_call_t> calls = {send, recv};
      spoil(calls[0], calls[1]);
      tutti_request_t* request = nullptr;
      EXPECT_ERROR(tutti_prepare(team.get(), calls.data(), 2, &request), TUTTI_ERROR_ARGUMENT,
                   sentence);
    };
    using Call = tutti_call_t;
    refused("send: peer is 2, and the team has ranks 0 to 1", [](Call& a, Call&) { a.peer = 2; });
    refused("recv: peer is -1", [](Call&, Call& b) { b.peer = -1; });
    refused("tag is negative", [](Call& a, Call&) { a.tag = -1; });
    refused("input.count is negative", [](Call& a, Call&) { a.input.count = -1; });
    refused("output.count overflows", [](Call&, Call& b) { b.output.count = INT64_MAX; });
    refused("output.data is null", [](Call&, Call& b) { b.output.data = nullptr; });
    refused("cannot be TUTTI_IN_PLACE", [](Call& a, Call&) { a.input.data = kInPlace; });
    refused("only alltoallv takes", [](Call& a, Call&) { a.flags = TUTTI_CALL_DEVICE_COUNTS; });
    refused("overlaps",
            [](Call& a, Call& b) { b.output.data = static_cast<char*>(a.input.data) + 63; });
    refused("overlaps", [](Call& a, Call& b) { a = b; });
    refused("itself needs a recv", [&](Call& a, Call&) { a.peer = rank.rank; });
    refused("itself needs a recv", [&](Call&, Call& b) { b.peer = rank.rank; });
    refused("itself needs a recv", [&](Call& a, Call& b) {
      a.peer = b.peer = rank.rank;
      b.tag = 1;
    });
    EXPECT_TRUE(mail.untouched());
    run_together(team, mail.calls());
    EXPECT_TRUE(mail.delivered());
  });
}

}  // namespace
}  // namespace tutti::test
