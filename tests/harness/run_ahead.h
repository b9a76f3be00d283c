// What a team with TUTTI_TEAM_RUN_AHEAD promises, for any transport and memory. On 3 ranks or more.
#pragma once

#include <algorithm>
#include <vector>

#include "core/ops/exchange.h"
#include "tests/harness/ranks.h"
#include "tests/harness/test_case.h"

namespace tutti::test {

// With `mixes`, it is as the MPI front ends' teams.
inline TeamPtr team_that_runs_ahead(Rank& rank, bool mixes = true) {
  tutti_team_options_t options = rank.options();
  options.flags = TUTTI_TEAM_RUN_AHEAD | TUTTI_TEAM_LAZY_CONNECT;
  if (mixes) options.flags |= TUTTI_TEAM_MIXED_MEMORY;
  TeamPtr team = Rank::join(options);
  EXPECT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_HOST));
  return team;
}

inline constexpr tutti_collective_t kRootedCalls[] = {TUTTI_BCAST,  TUTTI_GATHER,  TUTTI_GATHERV,
                                                      TUTTI_REDUCE, TUTTI_SCATTER, TUTTI_SCATTERV};

// Rank 1 begins only when a rank that needs nothing from it has made all its calls. That one may
// have children in a gather's tree, but not rank 1.
inline void go_on_without_a_rank(Rank& rank, Memory& memory, bool mixes) {
  const TeamPtr team = team_that_runs_ahead(rank, mixes);
  const TeamPtr other = rank.team();
  for (const tutti_collective_t collective : kRootedCalls) {
    const int early = contains(kOutOfRoot, collective) ? 0 : 2;
    for (const auto& [count, calls] : {std::pair(4, 100), {8192, 1}}) {
      char word = 0;
      if (rank.rank == 1)
        ASSERT_OK(tutti_recv(other.get(), &word, 1, TUTTI_UINT8, early, 0, kNoStream));
      TestCase problem({collective, count}, rank.rank, rank.size, memory);
      for (int i = 0; i < calls; ++i, problem.refill()) {
        ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
        ASSERT_TRUE(problem.solved());
      }
      if (rank.rank == early)
        ASSERT_OK(tutti_send(other.get(), &word, 1, TUTTI_UINT8, 1, 0, kNoStream));
    }
  }
}

// Runs of rooted calls, long and short, between others. Odd ranks make requests.
inline void solve_random_calls_ahead(Rank& rank, Memory& memory, bool mixes, int calls) {
  const TeamPtr team = team_that_runs_ahead(rank, mixes);
  std::mt19937 random(rank.size);
  for (int i = 0; i < calls; ++i) {
    const auto collective = i % 8 == 7
                                ? static_cast<tutti_collective_t>(random() % kCollectiveCount)
                                : kRootedCalls[random() % std::size(kRootedCalls)];
    Spec spec = random_spec(random, collective, rank.rank, rank.size, 3000);
    if (i % 5 == 0) spec.count = (i % 10 == 0 ? 300'000 : 60'000) / kTypeSizes[spec.type];
    if (i % 20 == 0) spec.least_count = spec.count / 2;
    const TestCase problem(spec, rank.rank, rank.size, memory);
    if (rank.rank % 2 == 0) {
      ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
    } else {
      const RequestPtr request = prepare(team, problem.call());
      ASSERT_OK(tutti_start(request.get(), kNoStream));
      ASSERT_OK(tutti_wait(request.get()));
    }
    ASSERT_TRUE(problem.solved()) << i;
  }
}

// Every other one is an alltoallv, with blocks on both sides of what is sent ahead of its vote. In
// some the ranks come in turn, so that each way of taking a call meets each way of posting it.
inline void solve_short_calls(Rank& rank, Memory& memory, bool mixes, int calls) {
  const TeamPtr team = team_that_runs_ahead(rank, mixes);
  std::mt19937 random(rank.size);
  for (int i = 0; i < calls; ++i) {
    const auto collective =
        i % 2 == 0 ? TUTTI_ALLTOALLV : static_cast<tutti_collective_t>(i / 2 % kCollectiveCount);
    Spec spec = random_spec(random, collective, rank.rank, rank.size, 100);
    if (i % 6 == 0) spec.count = 6000 / kTypeSizes[spec.type];
    const TestCase problem(spec, rank.rank, rank.size, memory);
    const bool come_in_turn = random() % 2 == 0;
    const bool is_last = std::cmp_equal(random() % rank.size, rank.rank);
    const bool blocks = (random() >> rank.rank) % 2 == 0 && (is_last || !come_in_turn);
    tutti_request_t* started = nullptr;
    if (come_in_turn && is_last) rank.meet();
    EXPECT_OK(blocks ? tutti_call(team.get(), &problem.call(), kNoStream)
                     : tutti_call_async(team.get(), &problem.call(), &started));
    const RequestPtr request(started, tutti_request_free);
    if (come_in_turn && !is_last) rank.meet();
    if (request) ASSERT_OK(tutti_wait(request.get()));
    ASSERT_TRUE(problem.solved()) << i;
  }
}

// A bcast or an open-ended call of bytes, with root 0, whose every send has `sent` of 1 + its rank.
class UnequalCall {
 public:
  UnequalCall(const Rank& rank, Memory& memory, tutti_collective_t collective, int64_t sent,
              int64_t received)
      : call(tutti_call_of(collective)),
        memory_(memory),
        sent_(rank.size, sent),
        received_(rank.size, received),
        expected_(rank.size * received, 0) {
    const std::vector<uint8_t> own(rank.size * sent, 1 + rank.rank);
    input_ = memory.allocate(own.size() + 1);
    output_ = memory.allocate(expected_.size());
    if (sent > 0) memory.copy(input_.get(), own.data(), own.size());
    memory.copy(output_.get(), expected_.data(), expected_.size());
    const bool is_alltoallv = collective == TUTTI_ALLTOALLV;
    const bool gathers = is_alltoallv || collective == TUTTI_GATHERV;
    const bool scatters = is_alltoallv || collective == TUTTI_SCATTERV;
    if (collective == TUTTI_BCAST && rank.rank == 0) received = sent;
    for (int each = 0; each < rank.size; ++each) {
      sent_places_.push_back(each * sent);
      received_places_.push_back(each * received);
    }
    call.input = {input_.get(), sent};
    call.output = {output_.get(), received};
    if (scatters) call.input = {input_.get(), 0, sent_.data(), sent_places_.data()};
    if (gathers) call.output = {output_.get(), 0, received_.data(), received_places_.data()};
    for (int from = 0; from < (!gathers                         ? 1
                               : is_alltoallv || rank.rank == 0 ? rank.size
                                                                : 0);
         ++from)
      std::fill_n(&expected_[from * received], std::min(sent, received), 1 + from);
  }

  bool is_solved() const {
    std::vector<uint8_t> got(expected_.size());
    memory_.copy(got.data(), output_.get(), got.size());
    return got == expected_;
  }

  tutti_call_t call;

 private:
  Memory& memory_;
  std::vector<int64_t> sent_;
  std::vector<int64_t> received_;
  std::vector<int64_t> sent_places_;
  std::vector<int64_t> received_places_;
  std::vector<uint8_t> expected_;
  std::shared_ptr<std::byte> input_;
  std::shared_ptr<std::byte> output_;
};

inline void take_less_than_was_expected(Rank& rank, Memory& memory) {
  const TeamPtr team = team_that_runs_ahead(rank);
  for (const tutti_collective_t collective :
       {TUTTI_ALLTOALLV, TUTTI_BCAST, TUTTI_GATHERV, TUTTI_SCATTERV}) {
    for (const auto& [sent, received] :
         {std::pair(0, 5), {4, 5}, {30'000, 40'000}, {4, 200'000}, {100'000, 200'000}}) {
      const UnequalCall unequal(rank, memory, collective, sent, received);
      ASSERT_OK(tutti_call(team.get(), &unequal.call, kNoStream));
      EXPECT_TRUE(unequal.is_solved()) << name_of(collective) << sent << " of " << received;
    }
  }
  // A request that has once got less still has room for more.
  const UnequalCall whole(rank, memory, TUTTI_BCAST, 9, 9);
  const RequestPtr request = prepare(team, whole.call);
  for (const bool is_less : {true, false}) {
    if (rank.rank == 0 && is_less) {
      const UnequalCall less(rank, memory, TUTTI_BCAST, 2, 2);
      ASSERT_OK(tutti_call(team.get(), &less.call, kNoStream));
      continue;
    }
    ASSERT_OK(tutti_start(request.get(), kNoStream));
    ASSERT_OK(tutti_wait(request.get()));
  }
  EXPECT_TRUE(whole.is_solved());
}

// By the next calls in which all pairs meet, each has the error.
inline void expect_mismatch_ahead(Rank& rank, const TeamPtr& team, tutti_status_t status,
                                  const char* words) {
  const TestCase all_pairs({TUTTI_ALLTOALL}, rank.rank, rank.size);
  for (int i = 0; i < 3 && status == TUTTI_OK; ++i)
    status = tutti_call(team.get(), &all_pairs.call(), kNoStream);
  EXPECT_ERROR(status, TUTTI_ERROR_MISMATCH, words);
  rank.meet();
}

inline void name_mismatches_ahead(Rank& rank) {
  for (const tutti_collective_t collective : kRootedCalls) {
    for (const int sent : {8, 100'000}) {
      const TeamPtr team = team_that_runs_ahead(rank);
      // Rank 1 sends more than the root expects, or expects less than it sends.
      const bool is_odd = rank.rank == 1;
      const int count = contains(kIntoRoot, collective) == is_odd ? sent : 4;
      const TestCase problem({collective, count}, rank.rank, rank.size);
      const UnequalCall unequal(rank, host_memory(), collective, count, count);
      const bool is_even = !contains(kOpenEnded, collective);
      const tutti_status_t status =
          tutti_call(team.get(), is_even ? &problem.call() : &unequal.call, kNoStream);
      if (rank.rank == (contains(kIntoRoot, collective) ? 0 : 1)) EXPECT_NE(status, TUTTI_OK);
      EXPECT_TRUE(problem.in_bounds());
      // Where rank 1 alone waits in a long call, another's next call may be the first to meet it.
      expect_mismatch_ahead(rank, team, status,
                            is_even && sent > 8 ? name_of(collective).data() : "count");
    }
  }

  {
    const TeamPtr team = team_that_runs_ahead(rank);
    const int count = rank.rank == 1 ? 8 : 4;
    const UnequalCall unequal(rank, host_memory(), TUTTI_ALLTOALLV, count, count);
    expect_mismatch_ahead(rank, team, tutti_call(team.get(), &unequal.call, kNoStream),
                          "rank 1 sends 8 bytes");
  }

  // Each takes itself for the root, and so only sends. A later bcast must not get that data.
  for (const int then : {0, 1, 2}) {
    TeamPtr team = team_that_runs_ahead(rank);
    int value = rank.rank;
    const auto bcast = [&](int root) {
      return tutti_bcast(team.get(), &value, &value, 1, TUTTI_INT32, root, kNoStream);
    };
    tutti_status_t status = bcast(rank.rank);
    rank.meet();
    if (then == 2) {
      if (rank.rank == 0) rank.meet();
      status = tutti_team_destroy(team.release());
      if (rank.rank == 0) EXPECT_ERROR(status, TUTTI_ERROR_MISMATCH, "root");
      if (rank.rank != 0) rank.meet();
      continue;
    }
    if (then == 1 && status == TUTTI_OK) {
      status = bcast(0);
      if (rank.rank != 0) EXPECT_NE(status, TUTTI_OK);
    }
    expect_mismatch_ahead(rank, team, status, "agree");
  }

  // Only the root makes a first bcast, and across nodes the barrier goes by other channels.
  {
    const TeamPtr team = team_that_runs_ahead(rank);
    int value = 1;
    const auto bcast = [&] {
      return tutti_bcast(team.get(), &value, &value, 1, TUTTI_INT32, 0, kNoStream);
    };
    tutti_status_t status = rank.rank == 0 ? bcast() : TUTTI_OK;
    if (status == TUTTI_OK) status = tutti_barrier(team.get(), kNoStream);
    if (status == TUTTI_OK) status = bcast();
    if (rank.rank != 0) EXPECT_NE(status, TUTTI_OK);
    expect_mismatch_ahead(rank, team, status, "agree");
  }

  // Rank 1 waits in another call, while the root gets further ahead than the flight recorder sees.
  const TeamPtr team = team_that_runs_ahead(rank);
  tutti_status_t status = TUTTI_OK;
  for (int i = 0, value = 0; i < 5000 && status == TUTTI_OK && rank.rank != 1; ++i)
    status = tutti_bcast(team.get(), &value, &value, 1, TUTTI_INT32, 0, kNoStream);
  expect_mismatch_ahead(rank, team, status, "agree");
}

}  // namespace tutti::test
