// Receives from one peer on host memory end in any order of tags, over each wire.
#include <thread>

#include "support/clock.h"
#include "tests/harness/mail.h"
#include "tests/ucx/ucx.h"

namespace tutti::test {
namespace {

class TagOrder : public testing::TestWithParam<std::string> {
 protected:
  // More than either wire holds.
  static constexpr int64_t kLarge = 3'000'000;

  void SetUp() override {
    if (GetParam() == "ucx" && !(TUTTI_BUILT_WITH_UCX && ucx_loads())) GTEST_SKIP() << "no UCX";
  }

  static void on_pair(const std::function<void(Rank&, const TeamPtr&)>& body) {
    on_processes(2, [&](Rank& rank) {
      tutti_team_options_t options = rank.options();
      options.transports = GetParam().c_str();
      options.timeout = 10;
      const TeamPtr team = Rank::join(options);
      ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_HOST));
      body(rank, team);
      rank.meet();
    });
  }

  static RequestPtr start(const TeamPtr& team, const tutti_call_t& call) {
    RequestPtr request = prepare(team, call);
    EXPECT_OK(tutti_start(request.get(), kNoStream));
    return request;
  }

  static tutti_call_t recv_of(int64_t& value, int tag) {
    tutti_call_t call = tutti_call_of(TUTTI_RECV);
    call.output = {.data = &value, .count = 1, .type = TUTTI_INT64};
    call.tag = tag;
    return call;
  }

  static void send(const TeamPtr& team, int64_t value, int tag) {
    EXPECT_OK(tutti_send(team.get(), &value, 1, TUTTI_INT64, 1, tag, kNoStream));
  }
};

TEST_P(TagOrder, APendingReceiveHoldsUpNoneWithAnotherTag) {
  on_pair([](Rank& rank, const TeamPtr& team) {
    const Mail stop({{0, 1, 8, 99}}, rank.rank);
    Mail work({{0, 1, 5, 1}, {0, 1, 0, 1}, {0, 1, kLarge, 2}}, rank.rank);
    RequestPtr pending(nullptr, tutti_request_free);
    if (rank.rank == 1) pending = start(team, stop.calls()[0]);
    for (const tutti_call_t& call : work.calls())
      ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
    EXPECT_TRUE(work.delivered());
    if (rank.rank == 1) EXPECT_EQ(tutti_test(pending.get()), TUTTI_IN_PROGRESS);
    ASSERT_OK(tutti_barrier(team.get(), kNoStream));
    if (rank.rank == 0) pending = start(team, stop.calls()[0]);
    ASSERT_OK(tutti_wait(pending.get()));
    EXPECT_TRUE(stop.delivered());
  });
}

TEST_P(TagOrder, ABlockingSendIsTakenFromBehindALargeOneThatNobodyWantsYet) {
  on_pair([](Rank& rank, const TeamPtr& team) {
    const Mail mail({{0, 1, kLarge, 99}, {0, 1, 8, 1}}, rank.rank);
    RequestPtr large(nullptr, tutti_request_free);
    if (rank.rank == 0) large = start(team, mail.calls()[0]);
    ASSERT_OK(tutti_call(team.get(), &mail.calls()[1], kNoStream));
    ASSERT_OK(tutti_barrier(team.get(), kNoStream));
    if (rank.rank == 1) large = start(team, mail.calls()[0]);
    ASSERT_OK(tutti_wait(large.get()));
    EXPECT_TRUE(mail.delivered());
  });
}

// The pending receive makes the rank set aside each message whose own receive comes a moment late.
TEST_P(TagOrder, AReceiveMayComeWhileItsMessageIsBeingSetAside) {
  on_pair([](Rank& rank, const TeamPtr& team) {
    int64_t last = 0;
    RequestPtr pending(nullptr, tutti_request_free);
    if (rank.rank == 1) pending = start(team, recv_of(last, 99));
    Mail mail({{0, 1, kLarge / 4, 1}, {0, 1, 3, 1}, {0, 1, kLarge / 4, 1}}, rank.rank);
    for (int pass = 0; pass < 10; ++pass, mail.refill()) {
      ASSERT_OK(tutti_barrier(team.get(), kNoStream));
      if (rank.rank == 1) std::this_thread::sleep_for(std::chrono::microseconds(100 * pass));
      run_apart(team, mail.calls());
      ASSERT_TRUE(mail.delivered());
    }
    if (rank.rank == 0) return send(team, 7, 99);
    EXPECT_OK(tutti_wait(pending.get()));
    EXPECT_EQ(last, 7);
  });
}

// Each tag has two receives, and the tags come from last to first.
TEST_P(TagOrder, ManyPendingReceivesMatchInTheOrderPosted) {
  constexpr int kTags = kFindsRaces ? 500 : 4000;
  on_pair([](Rank& rank, const TeamPtr& team) {
    std::vector<int64_t> values(2 * size_t{kTags}, -1);
    std::vector<RequestPtr> requests;
    for (int i = 0; rank.rank == 1 && i < 2 * kTags; ++i) {
      requests.push_back(start(team, recv_of(values[i], i % kTags)));
    }
    rank.meet();
    for (int tag = kTags - 1; tag >= 0; --tag) {
      for (const int i : {tag, kTags + tag}) {
        if (rank.rank == 0) send(team, i, tag);
        if (rank.rank == 0) continue;
        ASSERT_OK(tutti_wait(requests[i].get()));
        ASSERT_EQ(values[i], i);
      }
      if (tag == kTags - 1) ASSERT_OK(tutti_barrier(team.get(), kNoStream));
    }
  });
}

TEST_P(TagOrder, ThreadsReceiveTheirOwnTags) {
  on_pair([](Rank& rank, const TeamPtr& team) {
    const auto converse = [&](int tag) {
      Mail mail({{0, 1, 100'000, tag}, {1, 0, 9, tag}}, rank.rank);
      for (int pass = 0; pass < 20; ++pass, mail.refill()) {
        for (const tutti_call_t& call : mail.calls())
          ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
        ASSERT_TRUE(mail.delivered());
      }
    };
    const std::jthread one(converse, 1);
    const std::jthread two(converse, 2);
    converse(3);
  });
}

TEST_P(TagOrder, EachReceiveHasItsOwnDeadlineFromWhenItIsPosted) {
  on_pair([](Rank& rank, const TeamPtr& team) {
    if (rank.rank == 0) return;
    int64_t values[2] = {};
    const RequestPtr pending = start(team, recv_of(values[0], 99));
    sleep_ms(300);
    tutti_call_t call = recv_of(values[1], 1);
    call.timeout = 0.2;
    const Clock::time_point posted = Clock::now();
    EXPECT_ERROR(tutti_call(team.get(), &call, kNoStream), TUTTI_ERROR_TIMEOUT,
                 "recv .tag 1 on team .* waited 0.2 s for rank 0");
    EXPECT_GE(Seconds(Clock::now() - posted).count(), 0.2);
    EXPECT_ERROR(tutti_wait(pending.get()), TUTTI_ERROR_TIMEOUT, "tag 1");
  });
}

INSTANTIATE_TEST_SUITE_P(Over, TagOrder, testing::Values("shm", "ucx"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace tutti::test
