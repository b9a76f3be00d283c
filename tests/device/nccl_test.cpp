// Collectives and messages through NCCL, alone and as the upper of two levels.
#include "tests/device/forms.h"
#include "tests/harness/mail.h"
#include "tests/harness/nodes.h"
#include "tl/nccl/calls.h"

namespace tutti::test {
namespace {

class Nccl : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    if (const std::string why = why_no_nccl(); !why.empty()) GTEST_SKIP() << why;
  }

 private:
  ScopedVariable transports_{"TUTTI_TLS", "nccl,cuda,shm,hier"};
  ScopedVariable preferred_{"UCC_TL_NCCL_TUNE", "inf"};
};

// Real NCCL takes long over the many communicators of all pairs' messages.
TeamPtr team_without_messages(Rank& rank, const std::string& tune = "") {
  return rank.team(("nccl=send:0;" + tune).c_str());
}

class NcclRanks : public Nccl, public testing::WithParamInterface<int> {};

TEST_P(NcclRanks, SolveRandomCallsAtAnyAlignmentInAnyForm) {
  on_devices(GetParam(), [](Rank& rank) {
    const int64_t most = 2'000'000 / rank.size / rank.size;
    solve_random_calls(team_without_messages(rank), rank, kAllCollectives, nccl::kReduces, most,
                       "nccl/");
    solve_random_calls(team_without_messages(rank, "nccl=@p2p"), rank,
                       nccl::kPairwise & nccl::kNative, kAllReductions, most, "nccl/pairwise");
  });
}

INSTANTIATE_TEST_SUITE_P(Of, NcclRanks, testing::Values(2, 3, 8),
                         testing::PrintToStringParamName());

TEST_F(Nccl, ATypeOrOpThatItLacksGoesToTheNextCandidate) {
  on_devices(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    for (const auto [type, op, scale] : kAllReductions.list()) {
      const TestCase problem({TUTTI_ALLREDUCE, 33, type, op}, rank.rank, 2, device_memory());
      ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
      EXPECT_TRUE(problem.solved());
      const bool lacks_type = kTypeSizes[type] == (is_integer(type) ? 2 : 1);
      const EnumSet own = is_integer(type)        ? set_of(TUTTI_MIN, TUTTI_MAX)
                          : kTypeSizes[type] == 2 ? set_of(TUTTI_AVG)
                                                  : set_of(TUTTI_AVG, TUTTI_SCALED_SUM);
      const bool has = !lacks_type && contains(own | set_of(TUTTI_SUM, TUTTI_PROD), op);
      EXPECT_THAT(tutti_team_last_choice(team.get()), testing::StartsWith(has ? "nccl/" : "cuda/"))
          << name_of(type) << " " << name_of(op);
    }
  });
}

TEST_F(Nccl, IsTheUpperOfTwoLevelsOnEvenAndUnevenNodes) {
  for (const std::vector<int>& sizes : {std::vector{2, 2}, {3, 1, 2}}) {
    const ScopedNodes nodes(sizes, has_peer_access());
    on_devices(nodes.ranks, [](Rank& rank) {
      // Only the rails have nothing better than NCCL.
      const TeamPtr team = rank.team("nccl=[4-inf]:0#[2-3]:1");
      const auto stream = new_stream();
      const int64_t count = kFindsRaces ? 70'000 : 1'100'000;
      int form = 0;
      for (const Spec& spec : {Spec{TUTTI_ALLREDUCE, count, TUTTI_INT32},
                               {TUTTI_REDUCE_SCATTER, count / 7, TUTTI_INT64},
                               {TUTTI_ALLREDUCE, 3000, TUTTI_BFLOAT16, TUTTI_SCALED_SUM},
                               {TUTTI_ALLGATHER, 3000},
                               {.collective = TUTTI_BCAST, .count = 9000, .root = 3},
                               {TUTTI_BARRIER}}) {
        TestCase problem(spec, rank.rank, rank.size, device_memory());
        solve(team, problem, static_cast<Form>(form++ % int(Form::end)), *stream);
        EXPECT_STREQ(tutti_team_last_choice(team.get()), "hier/rails");
      }
      const TestCase logical({TUTTI_ALLREDUCE, 1, TUTTI_INT32, TUTTI_LOR}, rank.rank, rank.size,
                             device_memory());
      EXPECT_ERROR(tutti_call(team.get(), &logical.call(), kNoStream), TUTTI_ERROR_UNSUPPORTED,
                   "hier/rails lacks lor of int32");
    });
  }
}

TEST_F(Nccl, ARailDoesNotPassOnTheSumOfANodeThatFailed) {
  const ScopedNodes nodes({2, 2}, has_peer_access());
  on_devices(nodes.ranks, [](Rank& rank) {
    const TestCase problem(
        {TUTTI_ALLREDUCE, 100, TUTTI_INT32, rank.rank == 1 ? TUTTI_MAX : TUTTI_SUM}, rank.rank,
        rank.size, device_memory());
    const TestCase first({TUTTI_ALLREDUCE}, rank.rank, rank.size, device_memory());
    const TeamPtr team = rank.team("nccl=[4-inf]:0#[2-3]:1");
    ASSERT_OK(tutti_call(team.get(), &first.call(), kNoStream));
    rank.meet();
    if (rank.rank == 1) sleep_ms(50);
    EXPECT_ERROR(tutti_call(team.get(), &problem.call(), kNoStream), TUTTI_ERROR_MISMATCH,
                 "op is .*max on rank 1");
    rank.meet();
  });
}

TEST_F(Nccl, TheCheckingModeComparesWhatNcclDoesNot) {
  const ScopedVariable check("TUTTI_CHECK", "1");
  on_devices(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const TestCase same({.count = 100}, rank.rank, rank.size, device_memory());
    const TestCase odd({.count = 100 + 100 * rank.rank}, rank.rank, rank.size, device_memory());
    ASSERT_OK(tutti_call(team.get(), &same.call(), kNoStream));
    EXPECT_TRUE(same.solved());
    rank.meet();
    EXPECT_ERROR(tutti_call(team.get(), &odd.call(), kNoStream), TUTTI_ERROR_MISMATCH,
                 "call 2 .* count is .*200 on rank 1");
    EXPECT_TRUE(odd.untouched());
  });
}

TEST_F(Nccl, ARankThatHasLeftEndsAWaitThatHasNoDeadline) {
  on_devices(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const TestCase problem({.count = 100}, rank.rank, rank.size, device_memory());
    tutti_call_t call = problem.call();
    ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
    call.timeout = TUTTI_NO_TIMEOUT;
    if (rank.rank == 0) {
      EXPECT_ERROR(tutti_call(team.get(), &call, kNoStream), TUTTI_ERROR_PEER,
                   "needs rank 1 .* has destroyed the team");
    }
  });
}

TEST_F(Nccl, ALateRankEndsCallsAndReplaysAtTheDeadline) {
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    const TestCase problem({.count = 30'000}, rank.rank, rank.size, device_memory());
    for (const bool in_graph : {false, true}) {
      TeamPtr team = rank.team();
      tutti_call_t call = problem.call();
      ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
      call.timeout = 0.2;
      const auto issue = [&] {
        for (int i = 0; i < 3; ++i) tutti_call(team.get(), &call, stream->handle());
      };
      const std::function<void()> run = in_graph ? stream->capture(issue) : issue;
      rank.meet();
      if (rank.rank == 0) {
        run();
        stream->finish();
        EXPECT_ERROR(tutti_team_status(team.get()), TUTTI_ERROR_TIMEOUT,
                     "allgather .* waited 0.2 s for rank 1 .* last call was 1 ");
      }
      rank.meet();
      team.reset();
    }
  });
}

TEST_F(Nccl, ALateRankEndsMoreCallsThanTheGpusQueueHolds) {
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    const TestCase problem({.count = 64}, rank.rank, rank.size, device_memory());
    const TeamPtr team = team_without_messages(rank);
    tutti_call_t call = problem.call();
    ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
    call.timeout = 0.5;
    rank.meet();
    if (rank.rank == 0) {
      for (int i = 0; i < 5000 && tutti_call(team.get(), &call, stream->handle()) == TUTTI_OK;) ++i;
      stream->finish();
      EXPECT_ERROR(tutti_team_status(team.get()), TUTTI_ERROR_TIMEOUT, "call 2 .* for rank 1");
    }
    rank.meet();
  });
}

// The last call goes by another communicator, and waits longer than its timeout and the second
// more.
TEST_F(Nccl, AQueueThatMovesMeetsNoDeadline) {
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    const TeamPtr team = team_without_messages(rank);
    const TestCase first({.count = 64}, rank.rank, rank.size, device_memory());
    const TestCase last({TUTTI_ALLTOALL, 64}, rank.rank, rank.size, device_memory());
    for (const TestCase* each : {&first, &last})
      ASSERT_OK(tutti_call(team.get(), &each->call(), kNoStream));
    for (int i = 0; i < 16; ++i) {
      stream->delay(100);
      ASSERT_OK(tutti_call(team.get(), &first.call(), stream->handle()));
    }
    tutti_call_t call = last.call();
    call.timeout = 0.4;
    EXPECT_OK(tutti_call(team.get(), &call, kNoStream));
  });
}

// Rank 1 makes one call too few, so rank 0 is stuck in the last of its first replay's.
TEST_F(Nccl, AReplayThatIsStuckAtAnyCallEndsAtTheDeadlineWithOthersQueuedBehindIt) {
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    const TestCase problem({.count = 3000}, rank.rank, rank.size, device_memory());
    for (const int replays : {1, 3}) {
      const TeamPtr team = team_without_messages(rank);
      tutti_call_t call = problem.call();
      ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
      call.timeout = 0.2;
      const auto replay = stream->capture([&] {
        for (int i = rank.rank; i < 3; ++i) tutti_call(team.get(), &call, stream->handle());
      });
      rank.meet();
      for (int i = 0; i < (rank.rank == 0 && !launches_block() ? replays : 1); ++i) replay();
      stream->finish();
      if (rank.rank == 0)
        EXPECT_ERROR(tutti_team_status(team.get()), TUTTI_ERROR_TIMEOUT, "allgather .* 0.2 s");
      rank.meet();
    }
  });
}

// A wait for no rank in particular gets a second more than its timeout.
TEST_F(Nccl, CallsAndReplaysThatHaveEndedMeetNoDeadlineAndALookSpoilsNoCapture) {
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    const auto other = new_stream();
    TestCase problem({.count = 3000}, rank.rank, rank.size, device_memory());
    const TeamPtr team = team_without_messages(rank);
    tutti_call_t call = problem.call();
    ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
    call.timeout = 0.5;
    const auto issue = [&] { EXPECT_OK(tutti_call(team.get(), &call, stream->handle())); };
    const auto first = stream->capture(issue);
    rank.meet();
    first();
    stream->finish();
    const auto second = stream->capture([&] {
      issue();
      sleep_ms(100);
      issue();
    });
    problem.refill();
    rank.meet();
    second();
    stream->finish();
    EXPECT_TRUE(problem.solved());

    // The second call waits for the first, so the end of its stream is the end of both.
    const TestCase later({.count = 5}, rank.rank, rank.size, device_memory());
    problem.refill();
    rank.meet();
    stream->delay(50);
    issue();
    EXPECT_OK(tutti_call(team.get(), &later.call(), other->handle()));
    other->finish();
    EXPECT_TRUE(problem.solved());
    EXPECT_TRUE(later.solved());
    sleep_ms(1700);
    EXPECT_OK(tutti_team_status(team.get()));
    rank.meet();
  });
}

TEST_F(Nccl, APeersAbortEndsAWaitThatHasNoDeadline) {
  on_devices(2, [](Rank& rank) {
    tutti_team_options_t options = rank.options();
    options.timeout = TUTTI_NO_TIMEOUT;
    const TestCase problem({.count = 64}, rank.rank, rank.size, device_memory());
    const TeamPtr team = Rank::join(options);
    ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
    rank.meet();
    if (rank.rank == 0) {
      EXPECT_ERROR(tutti_call(team.get(), &problem.call(), kNoStream), TUTTI_ERROR_PEER,
                   "rank 1 reports: the team was aborted");
    } else {
      sleep_ms(50);
      ASSERT_OK(tutti_team_abort(team.get()));
    }
    rank.meet();
  });
}

TEST_F(Nccl, RandomLettersArriveWhateverFormEachRankUses) {
  const ScopedVariable queues("CUDA_DEVICE_MAX_CONNECTIONS", "32");
  on_devices(3, [](Rank& rank) {
    enum { group, group_on_stream, apart, in_turn_on_stream, forms };
    const TeamPtr team = rank.team();
    const auto stream = new_stream();
    std::mt19937 random(3);
    for (int round = 0; round < 12 && !HasFailure(); ++round) {
      const Mail mail(random_letters(random, rank.size, 300'000, false), rank.rank,
                      device_memory());
      const RequestPtr request = prepare_all(team, mail.calls());
      // Where launches block, NCCL's lone sends wait for their receives.
      const int form = (round + round / forms * rank.rank) % (launches_block() ? apart : forms);
      if (form == apart) run_apart(team, mail.calls());
      for (const tutti_call_t& call : mail.calls()) {
        if (form == in_turn_on_stream) ASSERT_OK(tutti_call(team.get(), &call, stream->handle()));
      }
      if (form < apart) {
        ASSERT_OK(tutti_start(request.get(), form == group ? kNoStream : stream->handle()));
        ASSERT_OK(tutti_wait(request.get()));
      }
      stream->finish();
      EXPECT_TRUE(mail.delivered());
      rank.meet();
    }
  });
}

TEST_F(Nccl, ARingOfLongMessagesReplaysFromAGraph) {
  on_devices(3, [](Rank& rank) {
    const auto stream = new_stream();
    Mail mail({{0, 1, 5'000'000}, {1, 2, 5'000'000}, {2, 0, 5'000'000}}, rank.rank,
              device_memory());
    const TeamPtr team = rank.team();
    const RequestPtr request = prepare_all(team, mail.calls());
    const auto start = [&] { EXPECT_OK(tutti_start(request.get(), stream->handle())); };
    start();
    stream->finish();
    const auto replay = stream->capture(start);
    for (int pass = 0; pass < 2; ++pass) {
      mail.refill();
      replay();
      stream->finish();
      EXPECT_TRUE(mail.delivered());
    }
    EXPECT_STREQ(tutti_team_last_choice(team.get()), "nccl/pairwise");
  });
}

// The receiver comes only once the sender has issued them all.
TEST_F(Nccl, AMessageOnAStreamFollowsRequestsWithoutWaitingForThem) {
  if (launches_block()) GTEST_SKIP() << "sends are queued before their receives";
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    const Mail mail({{0, 1, 10, 1}, {0, 1, 5'000'000, 2}, {0, 1, 30, 3}, {0, 1, 40, 4}}, rank.rank,
                    device_memory());
    const TeamPtr team = rank.team();
    ASSERT_OK(tutti_call(team.get(), mail.calls().data(), kNoStream));
    if (rank.rank == 1) rank.meet();
    const RequestPtr requests[] = {prepare(team, mail.calls()[1]), prepare(team, mail.calls()[2])};
    for (const RequestPtr& each : requests) ASSERT_OK(tutti_start(each.get(), kNoStream));
    ASSERT_OK(tutti_call(team.get(), &mail.calls()[3], stream->handle()));
    if (rank.rank == 0) rank.meet();
    for (const RequestPtr& each : requests) ASSERT_OK(tutti_wait(each.get()));
    stream->finish();
    EXPECT_TRUE(mail.delivered());
  });
}

TEST_F(Nccl, AMessageOfAnotherTagOrCountOrOfNoSenderIsNamed) {
  const std::tuple<std::vector<Letter>, tutti_status_t, const char*> cases[] = {
      {{{0, 1, 100, 5}}, TUTTI_ERROR_MISMATCH, "waits for tag 4, but .* rank 0 has tag 5"},
      {{{0, 1, 60, 4}}, TUTTI_ERROR_MISMATCH, "with tag 4, rank 0 sends another count or type"},
      {{}, TUTTI_ERROR_TIMEOUT, "recv .tag 4 .* waited 0.5 s for rank 0"}};
  on_devices(2, [&](Rank& rank) {
    const auto stream = new_stream();
    for (const auto& [sent, status, words] : cases) {
      const Mail first({{0, 1}}, rank.rank, device_memory());
      const Mail mail(rank.rank == 0 ? sent : std::vector<Letter>{{0, 1, 100, 4}}, rank.rank,
                      device_memory());
      const TeamPtr team = rank.team();
      run_apart(team, first.calls());
      rank.meet();
      for (tutti_call_t call : mail.calls()) {
        call.timeout = status == TUTTI_ERROR_TIMEOUT ? 0.5 : 0;
        tutti_call(team.get(), &call, stream->handle());
      }
      stream->finish();
      if (rank.rank == 1) EXPECT_ERROR(tutti_team_status(team.get()), status, words);
      rank.meet();
    }
  });
}

}  // namespace
}  // namespace tutti::test
