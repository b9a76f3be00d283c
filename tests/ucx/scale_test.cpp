// The algorithms' own coroutines for a large team in one thread, held to the textbook's costs.
#include <bit>
#include <cstring>
#include <deque>
#include <list>

#include "core/ops/args.h"
#include "tests/harness/test_case.h"
#include "tl/ucx/algorithms.h"

namespace tutti::test {
namespace {

class MemoryPeers final : public ucx::Peers {
 public:
  MemoryPeers(int rank, int size, std::deque<MemoryPeers>& all) : Peers(rank, size), all_(all) {}

  // A step ends one tick after the latest start of those that it hears from. A send waits for its
  // receive, which is the least that a network may promise.
  Task step(ucx::Transfers sends, ucx::Transfers receives) override {
    if (sends.empty() && receives.empty()) co_return;
    if (offers_.empty()) offers_.resize(size());
    const int start = steps++;
    untaken_ = sends.size();
    for (const ucx::Transfer& each : sends) {
      offers_[each.peer] = {&each, start};
      bytes_sent += each.extent.bytes;
      ++messages_sent;
    }
    for (const ucx::Transfer& each : receives) {
      MemoryPeers& sender = all_[each.peer];
      co_await until(each.peer,
                     [&] { return !sender.offers_.empty() && sender.offers_[rank()].transfer; });
      const Offer offer = std::exchange(sender.offers_[rank()], {});
      if (offer.transfer->extent.bytes != each.extent.bytes ||
          offer.transfer->whole != each.whole) {
        throw std::logic_error("the two ends of a message differ in size");
      }
      tutti::copy(each.extent, offer.transfer->extent.data);
      steps = std::max(steps, offer.start + 1);
      --sender.untaken_;
    }
    co_await until(kOwnWork, [&] { return untaken_ == 0; });
  }

  int steps = 0;
  size_t messages_sent = 0;
  size_t bytes_sent = 0;

 private:
  struct Offer {
    const ucx::Transfer* transfer = nullptr;
    int start = 0;
  };

  std::deque<MemoryPeers>& all_;
  std::vector<Offer> offers_;  // by receiver
  size_t untaken_ = 0;
};

// The most of any rank.
struct Cost {
  int steps = 0;
  size_t messages = 0;
  size_t bytes = 0;
};

Cost run_in_memory(ucx::Method method, const std::vector<tutti_call_t>& given) {
  const int size = static_cast<int>(given.size());
  std::deque<MemoryPeers> peers;
  std::vector<Call> calls(size);
  std::list<Task> tasks;
  for (int rank = 0; rank < size; ++rank) {
    read_call(given[rank], rank, size, calls[rank]);
    tasks.push_back(
        ucx::solve(method, peers.emplace_back(rank, size, peers), calls[rank].exchange));
  }
  for (bool moved = true; std::exchange(moved, false);) {
    tasks.remove_if([&](Task& task) {
      const Task::Step step = task.step();
      moved |= step != Task::Step::waiting;
      return step == Task::Step::done;
    });
  }
  EXPECT_EQ(tasks.size(), 0U) << "ranks wait for each other";
  Cost most;
  for (const MemoryPeers& each : peers) {
    most = {std::max(most.steps, each.steps), std::max(most.messages, each.messages_sent),
            std::max(most.bytes, each.bytes_sent)};
  }
  return most;
}

Cost solve_in_memory(ucx::Method method, const Spec& spec, int size) {
  std::deque<TestCase> problems;
  std::vector<tutti_call_t> calls(size);
  for (int rank = 0; rank < size; ++rank)
    calls[rank] = problems.emplace_back(spec, rank, size).call();
  const Cost cost = run_in_memory(method, calls);
  for (int rank = 0; rank < size && !testing::Test::HasFailure(); ++rank) {
    EXPECT_TRUE(problems[rank].solved()) << "rank " << rank << " of " << size;
  }
  return cost;
}

// Problem would have each rank work out the whole sum, which is N cubed for N elements.
Cost sum_in_memory(ucx::Method method, int64_t count, int size) {
  std::vector<std::vector<int32_t>> vectors(size, std::vector<int32_t>(count));
  std::vector<int32_t> sums(count);
  std::vector<tutti_call_t> calls(size, tutti_call_of(TUTTI_ALLREDUCE));
  std::minstd_rand random(size);
  for (int rank = 0; rank < size; ++rank) {
    for (int64_t i = 0; i < count; ++i) {
      vectors[rank][i] = static_cast<int32_t>(random() % 100'000);
      sums[i] += vectors[rank][i];
    }
    calls[rank].input = calls[rank].output =
        tutti_buffer_t{.data = vectors[rank].data(), .count = count, .type = TUTTI_INT32};
  }
  const Cost cost = run_in_memory(method, calls);
  EXPECT_EQ(std::ranges::count(vectors, sums), size) << "ranks have the sum";
  return cost;
}

struct Bound {
  const char* name;
  ucx::Method method;
  tutti_collective_t collective;
  size_t count;
  int steps;
  size_t messages;
  size_t elements;
};

// Beside these, a rooted collective has one step with one empty message, which compares the calls.
std::vector<Bound> textbook(size_t n) {
  const int log2 = std::bit_width(n - 1);
  const int log4 = (log2 + 1) / 2;
  const int others = static_cast<int>(n) - 1;
  const auto u = [](int value) { return static_cast<size_t>(value); };
  const int doubling = std::has_single_bit(n) ? log2 : log2 + 1;
  using namespace ucx;
  return {
      {"knomial", knomial, TUTTI_BCAST, 3, log4 + 1, u(3 * log4), 3 * u(3 * log4)},
      {"knomial", knomial, TUTTI_REDUCE, 3, 3 * log4 + 1, 1, 3},
      {"knomial", knomial, TUTTI_GATHER, 1, log4, 1, size_t{1} << 2 * (log4 - 1)},
      {"knomial", knomial, TUTTI_SCATTER, 1, log4, u(3 * log4), n - 1},
      {"doubling", recursive_doubling, TUTTI_ALLREDUCE, 3, doubling, u(log2), 3 * u(log2)},
      {"halving", recursive_halving, TUTTI_REDUCE_SCATTER, 1, log2, u(log2), n - 1},
      {"bruck", bruck, TUTTI_BARRIER, 0, log2, u(log2), 0},
      {"bruck", bruck, TUTTI_ALLGATHER, 1, log2, u(log2), n - 1},
      {"pairwise", pairwise, TUTTI_GATHERV, 2, 1, 1, 2},
      {"halving", recursive_halving, TUTTI_ALLREDUCE, n, 2 * log2, u(2 * log2), 2 * (n - 1)},
      {"bruck", bruck, TUTTI_ALLTOALL, 1, log2, u(log2), n / 2 * log2},
      {"ring", ring, TUTTI_ALLREDUCE, n, 2 * others, u(2 * others), 2 * (n - 1)},
      {"scatter_allgather", scatter_allgather, TUTTI_BCAST, n, others + 1, u(2 * others),
       2 * (n - 1)},
      {"split", split, TUTTI_ALLREDUCE, n, 2, u(2 * others), 2 * (n - 1)},
      {"pairwise", pairwise, TUTTI_ALLTOALL, 1, 1, n - 1, n - 1},
  };
}

void hold_to_the_textbook(int size) {
  for (const Bound& bound : textbook(size)) {
    SCOPED_TRACE(testing::Message()
                 << bound.name << " " << name_of(bound.collective) << " " << size);
    const Spec spec{bound.collective, static_cast<int64_t>(bound.count), TUTTI_INT32, TUTTI_SUM,
                    size / 3};
    const Cost cost = bound.collective == TUTTI_ALLREDUCE
                          ? sum_in_memory(bound.method, spec.count, size)
                          : solve_in_memory(bound.method, spec, size);
    const int check = contains(kRooted, bound.collective) ? 1 : 0;
    EXPECT_LE(cost.steps, bound.steps + check);
    EXPECT_LE(cost.messages, bound.messages + check);
    EXPECT_LE(cost.bytes, bound.elements * sizeof(int32_t));
  }
}

TEST(UcxAlgorithms, CostWhatTheTextbookSaysForOddSizes) {
  for (const int size : {2, 3, 7, 17, 45}) hold_to_the_textbook(size);
}

// The ranks' calls alone are N squared extents, which is too much without optimisation.
TEST(UcxAlgorithms, CostWhatTheTextbookSaysForALargeTeam) {
#if defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  hold_to_the_textbook(1024);
#else
  hold_to_the_textbook(128);
#endif
}

constexpr ucx::Method kAllreduces[] = {ucx::recursive_doubling, ucx::recursive_halving, ucx::ring,
                                       ucx::split};

TEST(UcxAlgorithms, ReduceEveryTypeByEveryOp) {
  for (size_t type = 0; type < kTypeNames.size(); ++type) {
    for (size_t op = 0; op < kOpNames.size(); ++op) {
      Spec spec{TUTTI_ALLREDUCE, 23, static_cast<tutti_type_t>(type), static_cast<tutti_op_t>(op),
                4};
      if (!contains(ops_of(spec.type), spec.op)) continue;
      spec.in_place = (type + op) % 2 == 0;
      for (const ucx::Method method : kAllreduces) solve_in_memory(method, spec, 6);
      spec.collective = TUTTI_REDUCE;
      solve_in_memory(ucx::knomial, spec, 6);
    }
  }
}

// Gives each rank's vector after an allreduce in place.
template <class T>
std::vector<std::vector<T>> allreduced(ucx::Method method, std::vector<std::vector<T>> vectors,
                                       tutti_type_t type, tutti_op_t op) {
  std::vector<tutti_call_t> calls(vectors.size(), tutti_call_of(TUTTI_ALLREDUCE));
  for (size_t rank = 0; rank < calls.size(); ++rank) {
    calls[rank].op = op;
    calls[rank].input = calls[rank].output = tutti_buffer_t{
        .data = vectors[rank].data(), .count = std::ssize(vectors[rank]), .type = type};
  }
  run_in_memory(method, calls);
  return vectors;
}

TEST(UcxAlgorithms, GiveAllRanksTheSameBitsAndSplitThoseOfRankOrder) {
  std::mt19937 random(1);
  std::vector<std::vector<uint32_t>> inputs(11, std::vector<uint32_t>(200));
  for (auto& input : inputs) {
    for (uint32_t& each : input)
      each = std::bit_cast<uint32_t>(std::normal_distribution<float>()(random));
    input[0] = std::bit_cast<uint32_t>(random() % 2 == 0 ? 0.0F : -0.0F);  // equal, with other bits
  }
  for (const tutti_op_t op : {TUTTI_SUM, TUTTI_MIN, TUTTI_AVG}) {
    for (const ucx::Method method : kAllreduces) {
      const auto results = allreduced(method, inputs, TUTTI_FLOAT32, op);
      for (const auto& each : results) EXPECT_EQ(each, results[0]);
    }
    EXPECT_EQ(allreduced(ucx::split, inputs, TUTTI_FLOAT32, op),
              allreduced(ucx::pairwise, inputs, TUTTI_FLOAT32, op));
  }
}

// In bfloat16, 256 + 1 is 256. Only a sum that is rounded once reaches 262.
TEST(UcxAlgorithms, RoundSmallFloatsOnce) {
  const auto bfloat = [](float value) {
    return static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16);
  };
  std::vector<std::vector<uint16_t>> inputs(7, std::vector<uint16_t>(7, bfloat(1)));
  for (size_t rank = 0; rank < 7; ++rank) inputs[rank][rank] = bfloat(256);
  for (const ucx::Method method : kAllreduces) {
    EXPECT_EQ(allreduced(method, inputs, TUTTI_BFLOAT16, TUTTI_SUM)[3],
              std::vector<uint16_t>(7, bfloat(262)));
  }
}

// Long enough to be cut into pieces, with a short one last.
TEST(UcxAlgorithms, CutLongCallsIntoPieces) {
  const std::tuple<ucx::Method, tutti_collective_t, int64_t> cases[] = {
      {ucx::knomial, TUTTI_GATHER, 90'001},
      {ucx::bruck, TUTTI_ALLTOALL, 90'001},
      {ucx::bruck, TUTTI_ALLGATHERV, 300'001},
      {ucx::ring, TUTTI_REDUCE_SCATTER, 90'001},
      {ucx::recursive_halving, TUTTI_REDUCE, 270'001},
      {ucx::scatter_allgather, TUTTI_BCAST, 270'001},
      {ucx::pairwise, TUTTI_ALLTOALLV, 200'001}};
  for (const auto& [method, collective, count] : cases) {
    solve_in_memory(method, {collective, count, TUTTI_INT64, TUTTI_SUM, 1, true}, 3);
  }
}

}  // namespace
}  // namespace tutti::test
