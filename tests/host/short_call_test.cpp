// The short way of reading a call's arguments, and of running it, gives what the general one does.
#include <gtest/gtest.h>

#include <map>
#include <random>

#include "core/ops/uneven_call.h"
#include "tests/harness/run_ahead.h"

namespace tutti::test {
namespace {

// Often right, and otherwise wrong in any way.
tutti_call_t random_even_call(std::mt19937& random, int size, std::byte* memory) {
  const auto one_in = [&](unsigned chances) { return random() % chances == 0; };
  tutti_call_t call = tutti_call_of(static_cast<tutti_collective_t>(random() % 17));
  call.op = static_cast<tutti_op_t>(random() % 13);
  call.root = static_cast<int>(random() % (size + 2)) - 1;
  const auto type = static_cast<tutti_type_t>(random() % 15);
  const int64_t count = static_cast<int64_t>(random() % 5) - 1;
  static constexpr int64_t kCounts[4] = {};
  for (tutti_buffer_t* each : {&call.input, &call.output}) {
    each->data = one_in(6) ? kInPlace : one_in(20) ? nullptr : memory + random() % 5 * 24;
    each->count = count * (one_in(2) ? size : 1) + (one_in(20) ? 1 : 0);
    each->type = one_in(20) ? TUTTI_FLOAT32 : type;
    each->memory = static_cast<tutti_memory_t>(one_in(20) ? 4 : 0);
    (one_in(2) ? each->counts : each->displacements) = one_in(20) ? kCounts : nullptr;
  }
  return call;
}

// The same with counts by rank, for which `numbers` has room.
tutti_call_t random_uneven_call(std::mt19937& random, int size, std::byte* memory,
                                int64_t* numbers) {
  const auto one_in = [&](unsigned chances) { return random() % chances == 0; };
  constexpr tutti_collective_t kUneven[] = {TUTTI_ALLGATHERV, TUTTI_ALLTOALLV, TUTTI_GATHERV,
                                            TUTTI_REDUCE_SCATTERV, TUTTI_SCATTERV};
  tutti_call_t call = random_even_call(random, size, memory);
  call.collective = kUneven[random() % std::size(kUneven)];
  for (tutti_buffer_t* each : {&call.input, &call.output}) {
    each->count = static_cast<int64_t>(random() % 4) - 1;
    each->counts = each->displacements = nullptr;
    if (each->data && each->data != kInPlace && !one_in(3))
      each->data = memory + random() % 2 * 512;
    if (one_in(3)) continue;
    each->counts = numbers;
    each->displacements = one_in(20) ? nullptr : numbers + size;
    for (int rank = 0; rank < size; ++rank) {
      numbers[rank] = one_in(40) ? -1 : static_cast<int64_t>(random() % 3);
      numbers[size + rank] = one_in(10) ? static_cast<int64_t>(random() % 8) - 1 : 2 * rank;
    }
    numbers += 2 * size;
  }
  return call;
}

// Gives how many of each collective the short way has taken.
template <class Read>
std::map<int, int> compare_readers(int calls, const auto& random_call) {
  std::mt19937 random(1);
  std::byte memory[1024];
  tutti::Call quick;
  tutti::Call general;
  std::map<int, int> taken;
  for (int i = 0; i < calls && !testing::Test::HasFailure(); ++i) {
    const int size = 1 + i % 4;
    const int rank = static_cast<int>(random() % size);
    const tutti_call_t call = random_call(random, size, memory);
    Read read;
    if (!read_short_call(call, rank, size, read)) continue;
    expand(read, size, quick);
    ++taken[call.collective];
    EXPECT_NO_THROW(read_call(call, rank, size, general)) << i;
    // A rooted call with no data keeps its addresses, to tell its kind of memory by.
    if (general.bytes == 0) general.input = general.output = nullptr;
    const auto all_of = [](const tutti::Call& each) {
      const auto op_of = [](const auto& spec) { return spec ? spec->op * 100 + spec->type : -1; };
      return std::tuple(each.exchange.signature, each.exchange.sends, each.exchange.receives,
                        op_of(each.exchange.reduction), op_of(each.key.reduction),
                        each.key.collective, each.key.size, each.bytes, each.longest, each.input,
                        each.output);
    };
    EXPECT_TRUE(all_of(quick) == all_of(general)) << i;
  }
  return taken;
}

auto has_taken_each_of(int collectives) {
  return testing::AllOf(testing::SizeIs(collectives),
                        testing::Each(testing::Pair(testing::_, testing::Gt(10))));
}

TEST(ShortCalls, EvenOnesAreReadAsAnyOthers) {
  EXPECT_THAT(compare_readers<EvenCall>(30'000, random_even_call), has_taken_each_of(9));
}

TEST(ShortCalls, UnevenOnesAreReadAsAnyOthers) {
  int64_t numbers[16];
  const auto random_call = [&](std::mt19937& random, int size, std::byte* memory) {
    return random_uneven_call(random, size, memory, numbers);
  };
  EXPECT_THAT(compare_readers<UnevenCall>(60'000, random_call), has_taken_each_of(5));
}

TEST(ShortCalls, AreRightWhicheverRankComesLastAndInWhateverForm) {
  for (const bool mixes : {false, true}) {
    for (const int size : {2, 3})
      on_threads(size, [&](Rank& rank) { solve_short_calls(rank, host_memory(), mixes, 140); });
  }
}

// Rank 1 comes last, and so finds all there.
TEST(ShortCalls, OneThatCompletesAtOnceHasNoRequestAndAnyOtherCanBeStartedAgain) {
  on_threads(2, [](Rank& rank) {
    const TeamPtr team = team_that_runs_ahead(rank);
    for (int i = 0; i < 16; ++i)
      ASSERT_OK(tutti_allreduce(team.get(), &i, &i, 1, TUTTI_INT32, TUTTI_MAX, kNoStream));
    for (const tutti_collective_t collective :
         {TUTTI_ALLGATHERV, TUTTI_ALLREDUCE, TUTTI_ALLTOALLV, TUTTI_REDUCE, TUTTI_GATHERV}) {
      TestCase problem(
          {.collective = collective, .count = 20, .least_count = 1, .blocks_ascend = true},
          rank.rank, 2);
      tutti_request_t* started = nullptr;
      if (rank.rank == 1) rank.meet();
      EXPECT_OK(tutti_call_async(team.get(), &problem.call(), &started));
      const RequestPtr request(started, tutti_request_free);
      if (rank.rank == 0) rank.meet();
      EXPECT_EQ(request != nullptr, rank.rank == 0) << name_of(collective);
      if (request) ASSERT_OK(tutti_wait(request.get()));
      EXPECT_TRUE(problem.solved());
      problem.refill();
      ASSERT_OK(request ? tutti_start(request.get(), kNoStream)
                        : tutti_call(team.get(), &problem.call(), kNoStream));
      if (request) ASSERT_OK(tutti_wait(request.get()));
      EXPECT_TRUE(problem.solved());
    }
    tutti_call_t bad = tutti_call_of(TUTTI_BCAST);
    bad.root = 2;
    auto* request = reinterpret_cast<tutti_request_t*>(&bad);
    EXPECT_ERROR(tutti_call_async(team.get(), &bad, &request), TUTTI_ERROR_ARGUMENT, "root is 2");
    EXPECT_EQ(request, nullptr);
  });
}

}  // namespace
}  // namespace tutti::test
