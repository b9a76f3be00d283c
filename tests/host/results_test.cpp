// Collectives on host memory give the reference's results.
#include <sys/mman.h>

#include <list>

#include "support/vocabulary.h"
#include "tests/harness/allocations.h"
#include "tests/harness/mail.h"
#include "tests/harness/ranks.h"
#include "tests/harness/test_case.h"

namespace tutti::test {
namespace {

using testing::ElementsAre;

void solve_at_random(Rank& rank) {
  for (const char* tune :
       {"shm=@pairwise",
        "shm=allreduce,reduce:@split#alltoall,alltoallv,allgather,allgatherv,bcast,"
        "gather,gatherv,scatter,scatterv:@direct"}) {
    const TeamPtr team = rank.team(tune);
    std::mt19937 random(rank.size + strlen(tune));
    for (size_t round = 0; round < 4 * kCollectiveCount; ++round) {
      const auto collective = static_cast<tutti_collective_t>(
          round % 4 == 0 ? size_t{TUTTI_ALLREDUCE} : random() % kCollectiveCount);
      const int64_t most = round % 7 == 0 ? 800'000 / rank.size : 5000;
      TestCase problem(random_spec(random, collective, rank.rank, rank.size, most), rank.rank,
                       rank.size);
      const bool blocking = (random() + rank.rank) % 2 == 0;
      const RequestPtr request = prepare(team, problem.call());
      for (int pass = 0; pass < 2; ++pass) {
        if (pass > 0) problem.refill();
        ASSERT_OK(blocking ? tutti_call(team.get(), &problem.call(), kNoStream)
                           : tutti_start(request.get(), kNoStream));
        ASSERT_OK(tutti_wait(request.get()));
        ASSERT_TRUE(problem.solved()) << tune;
      }
    }
  }
}

class HostRanks : public testing::TestWithParam<int> {};

TEST_P(HostRanks, ThreadsSolveRandomCalls) { on_threads(GetParam(), solve_at_random); }
TEST_P(HostRanks, ProcessesSolveRandomCalls) { on_processes(GetParam(), solve_at_random); }

TEST_P(HostRanks, EveryCollectiveRunsInPlaceAndNot) {
  on_threads(GetParam(), [](Rank& rank) {
    const TeamPtr team = rank.team();
    for (size_t each = 0; each < 2 * kCollectiveCount; ++each) {
      const TestCase problem({static_cast<tutti_collective_t>(each / 2), 9001, TUTTI_INT64,
                              TUTTI_SUM, rank.size - 1, each % 2 == 0},
                             rank.rank, rank.size);
      ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
      ASSERT_TRUE(problem.solved());
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Of, HostRanks, testing::Values(1, 2, 3, 5, 8),
                         testing::PrintToStringParamName());

TEST(HostResults, InPlaceIgnoresTheRestOfTheInput) {
  on_threads(4, [](Rank& rank) {
    std::vector<int32_t> all(4, -1);
    all[rank.rank] = 10 + rank.rank;
    tutti_call_t call = tutti_call_of(TUTTI_ALLGATHER);
    call.input =
        tutti_buffer_t{.data = kInPlace, .count = -5, .type = static_cast<tutti_type_t>(99)};
    call.output = tutti_buffer_t{.data = all.data(), .count = 4, .type = TUTTI_INT32};
    ASSERT_OK(tutti_call(rank.team().get(), &call, kNoStream));
    EXPECT_THAT(all, ElementsAre(10, 11, 12, 13));
  });
}

TEST(HostResults, ARankWithNoCountsAndNoBuffersTakesPartInAlltoallv) {
  on_threads(3, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const bool idle = rank.rank == 2;
    const std::vector<int64_t> counts = {!idle, !idle, 0};
    const std::vector<int32_t> input = {10 * rank.rank, 10 * rank.rank + 1};
    std::vector<int32_t> output(2, -1);
    ASSERT_OK(tutti_alltoallv(team.get(), idle ? nullptr : input.data(), counts.data(), nullptr,
                              idle ? nullptr : output.data(), counts.data(), nullptr, TUTTI_INT32,
                              kNoStream));
    EXPECT_THAT(output, ElementsAre(idle ? -1 : rank.rank, idle ? -1 : 10 + rank.rank));
    int32_t sum = rank.rank + 1;
    ASSERT_OK(tutti_allreduce(team.get(), &sum, &sum, 1, TUTTI_INT32, TUTTI_SUM, kNoStream));
    EXPECT_EQ(sum, 6);
  });
}

TEST(HostResults, ACallThatIsMadeAgainTakesItsPlaceInTheOrderAndSeesNewCounts) {
  on_threads(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    TestCase sum({TUTTI_ALLREDUCE, 100}, rank.rank, rank.size);
    const TestCase large({TUTTI_ALLTOALL, 300'000}, rank.rank, rank.size);
    RequestPtr first = prepare(team, large.call());  // the one in which a call is kept
    const RequestPtr request = prepare(team, large.call());
    first.reset();
    for (int round = 0; round < 20; ++round) {
      sum.refill();
      if (round % 3 == 2) ASSERT_OK(tutti_start(request.get(), kNoStream));
      ASSERT_OK(tutti_call(team.get(), &sum.call(), kNoStream));
      ASSERT_TRUE(sum.solved());
      ASSERT_OK(tutti_test(request.get()));
    }
    EXPECT_TRUE(large.solved());
    const std::array<uint8_t, 8> input = {1, 2, 3, 4, 5, 6, 7, 8};
    std::array<uint8_t, 8> output{};
    for (int64_t counts[] = {1, 1}; counts[0] < 4; ++counts[0], ++counts[1]) {
      ASSERT_OK(tutti_alltoallv(team.get(), input.data(), counts, nullptr, output.data(), counts,
                                nullptr, TUTTI_UINT8, kNoStream));
      EXPECT_EQ(output[2 * counts[0] - 1], (rank.rank + 1) * counts[0]);
    }
  });
}

TEST(HostResults, MoreRequestsThanSlotsWaitForARankThatIsAsleep) {
  on_threads(3, [](Rank& rank) {
    const TeamPtr team = rank.team();
    std::list<TestCase> problems;
    std::vector<RequestPtr> requests;
    if (rank.rank == 1) rank.meet();
    for (int i = 0; i < 50; ++i) {
      problems.emplace_back(Spec{TUTTI_ALLTOALLV, 100 + i * 997}, rank.rank, rank.size);
      requests.push_back(prepare(team, problems.back().call()));
      ASSERT_OK(tutti_start(requests.back().get(), kNoStream));
    }
    if (rank.rank != 1) {
      EXPECT_EQ(tutti_test(requests.front().get()), TUTTI_IN_PROGRESS);
      EXPECT_ERROR(tutti_start(requests.front().get(), kNoStream), TUTTI_ERROR_ARGUMENT,
                   "still running");
      rank.meet();
    }
    ASSERT_OK(tutti_wait(requests.back().get()));
    for (const RequestPtr& each : requests) EXPECT_OK(tutti_test(each.get()));
    for (const TestCase& each : problems) EXPECT_TRUE(each.solved());
  });
}

TEST(HostResults, AGroupRunsInOrderAndAFreedRequestRunsToItsEnd) {
  on_threads(2, [](Rank& rank) {
    TeamPtr team = rank.team();
    std::vector<int32_t> values = {rank.rank + 1, -1, -1, -1};
    tutti_call_t calls[] = {tutti_call_of(TUTTI_ALLREDUCE), tutti_call_of(TUTTI_ALLGATHER)};
    calls[0].input = tutti_buffer_t{.data = &values[0], .count = 1, .type = TUTTI_INT32};
    calls[0].output = calls[1].input =
        tutti_buffer_t{.data = &values[1], .count = 1, .type = TUTTI_INT32};
    calls[1].output = tutti_buffer_t{.data = &values[2], .count = 2, .type = TUTTI_INT32};
    const RequestPtr kept = prepare(team, calls[0]);
    tutti_request_t* group = nullptr;
    ASSERT_OK(tutti_prepare(team.get(), calls, 2, &group));
    ASSERT_OK(tutti_start(group, kNoStream));
    tutti_request_free(group);
    ASSERT_OK(tutti_team_destroy(team.release()));
    EXPECT_THAT(values, ElementsAre(rank.rank + 1, 3, 3, 3));
    EXPECT_ERROR(tutti_start(kept.get(), kNoStream), TUTTI_ERROR_ARGUMENT, "destroyed");
  });
}

TEST(HostResults, AReductionHasTheSameBitsOnAllRanksAtAnySizeAndPosition) {
  on_threads(5, [](Rank& rank) {
    const TeamPtr team = rank.team();
    std::mt19937 random(rank.rank);
    std::vector<float> input(20'000);
    for (float& each : input) each = std::normal_distribution<float>()(random);
    std::vector<float> joined(input.size());
    std::vector<float> apart(100);
    ASSERT_OK(tutti_allreduce(team.get(), input.data(), joined.data(), 20'000, TUTTI_FLOAT32,
                              TUTTI_SUM, kNoStream));
    EXPECT_STREQ(tutti_team_last_choice(team.get()), "shm/split");
    ASSERT_OK(tutti_allreduce(team.get(), &input[7777], apart.data(), 100, TUTTI_FLOAT32, TUTTI_SUM,
                              kNoStream));
    EXPECT_STREQ(tutti_team_last_choice(team.get()), "shm/pairwise");
    EXPECT_EQ(apart, std::vector(&joined[7777], &joined[7877]));
    std::vector<float> all(5 * apart.size());
    ASSERT_OK(tutti_allgather(team.get(), apart.data(), all.data(), 100, TUTTI_FLOAT32, kNoStream));
    EXPECT_EQ(apart, std::vector(&all[0], &all[100]));
  });
}

// Untouched pages cost nothing, so the output alone takes memory.
TEST(HostResults, BuffersPast2GiBAreRightOnBothSidesOfEachBoundary) {
  if (!kCountsAllocations) GTEST_SKIP() << "a sanitizer would shadow 9 GiB";
  on_processes(2, [](Rank& rank) {
    constexpr int64_t kBytes = (int64_t{1} << 31) + 5;
    const auto pages = [](int64_t bytes) {
      return static_cast<uint8_t*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    };
    uint8_t* const input = pages(kBytes);
    uint8_t* const output = pages(2 * kBytes + 1);
    madvise(output, 2 * kBytes, MADV_HUGEPAGE);
    const auto marks = {int64_t{0}, kBytes - 11, kBytes - 10, kBytes - 6, kBytes - 5, kBytes - 1};
    for (const int64_t at : marks) input[at] = 1 + rank.rank + at % 100;
    ASSERT_OK(tutti_allgather(rank.team().get(), input, output, kBytes, TUTTI_UINT8, kNoStream));
    for (const int64_t at : marks) {
      EXPECT_EQ(output[at], 1 + at % 100);
      EXPECT_EQ(output[kBytes + at], 2 + at % 100);
    }
    EXPECT_EQ(output[2 * kBytes], 0);
  });
}

// A buffer has no strides, so a column is a request with a call for each row.
TEST(HostResults, AColumnIsGatheredAndItsNeighbourIsNot) {
  on_threads(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const int r = rank.rank;
    int32_t matrix[2][2] = {{10 * r, 10 * r + 1}, {10 * r + 2, 10 * r + 3}};
    int32_t columns[4] = {-1, -1, -1, -1};
    const int64_t counts[] = {1, 1};
    const int64_t places[2][2] = {{0, 2}, {1, 3}};
    std::vector<tutti_call_t> calls(2, tutti_call_of(TUTTI_GATHERV));
    for (int row = 0; row < 2; ++row) {
      calls[row].input = tutti_buffer_t{.data = matrix[row], .count = 1, .type = TUTTI_INT32};
      calls[row].output = {columns, 0, counts, places[row], TUTTI_INT32};
    }
    const RequestPtr request = prepare_all(team, calls);
    ASSERT_OK(tutti_start(request.get(), kNoStream));
    ASSERT_OK(tutti_wait(request.get()));
    if (r == 0) EXPECT_THAT(columns, testing::ElementsAre(0, 2, 10, 12));
  });
}

// A wait that lasts, as on a busy machine, allocates. So the best of five stretches counts.
void expect_no_allocation(const std::function<void()>& calls) {
  uint64_t least = UINT64_MAX;
  for (int stretch = 0; stretch < 5; ++stretch) {
    const uint64_t before = allocations();
    for (int round = 0; round < 200; ++round) calls();
    least = std::min(least, allocations() - before);
  }
  EXPECT_EQ(least, 0);
}

TEST(HostResults, AWarmTeamAllocatesNothing) {
  if (!kCountsAllocations) GTEST_SKIP() << "allocations are not counted under a sanitizer";
  on_processes(3, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const TestCase gather({TUTTI_ALLGATHER, 100}, rank.rank, rank.size);
    const TestCase sum({TUTTI_ALLREDUCE, 100'000}, rank.rank, rank.size);
    const TestCase uneven({TUTTI_ALLTOALLV, 1000}, rank.rank, rank.size);
    const Mail ring({{0, 1, 100}, {1, 2, 100'000}, {2, 0, 100}}, rank.rank);
    expect_no_allocation([&] {
      ASSERT_OK(tutti_call(team.get(), &gather.call(), kNoStream));
      ASSERT_OK(tutti_call(team.get(), &sum.call(), kNoStream));
      const RequestPtr request = prepare(team, uneven.call());
      ASSERT_OK(tutti_start(request.get(), kNoStream));
      ASSERT_OK(tutti_wait(request.get()));
      const RequestPtr messages = prepare_all(team, ring.calls());
      ASSERT_OK(tutti_start(messages.get(), kNoStream));
      ASSERT_OK(tutti_wait(messages.get()));
    });
  });
}

TEST(HostResults, FreedRequestsThatStillRunMakeNoLaterCallAllocate) {
  if (!kCountsAllocations) GTEST_SKIP() << "allocations are not counted under a sanitizer";
  on_processes(2, [](Rank& rank) {
    const Mail mail({{0, 1, 8, 1}, {0, 1, 8, 2}}, rank.rank);
    const TeamPtr team = rank.team();
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_HOST));
    if (rank.rank == 1) {
      for (const tutti_call_t& each : mail.calls())
        ASSERT_OK(tutti_start(prepare(team, each).get(), kNoStream));
    }
    expect_no_allocation([&] { ASSERT_OK(tutti_barrier(team.get(), kNoStream)); });
    rank.meet();
    if (rank.rank == 0) run_apart(team, mail.calls());
  });
}

}  // namespace
}  // namespace tutti::test
