// MPI's collectives give the right results, on host and device memory, blocking or not.
#include <fmt/core.h>

#include <complex>
#include <list>
#include <numeric>

#include "support/vocabulary.h"
#include "tests/mpi/case.h"

namespace tutti::test {
namespace {

using testing::ElementsAreArray;

// A short rooted call would make no team.
class Results : public MpiCase {
 protected:
  void SetUp() override {
    MpiCase::SetUp();
    for (const bool blocks : {true, false})
      ASSERT_MPI(in_form(blocks, MPI_Barrier, MPI_Ibarrier, comm));
  }
};

// One of the reference's buffers, as MPI's arguments.
struct Side {
  Side(const tutti_buffer_t& buffer, int size, bool in_place, bool is_split)
      : data(in_place ? MPI_IN_PLACE : buffer.data),
        count(static_cast<int>(buffer.count / (is_split ? size : 1))) {
    if (!buffer.counts) return;
    counts.assign(buffer.counts, buffer.counts + size);
    places.assign(buffer.displacements, buffer.displacements + size);
  }
  void* data;
  int count;
  std::vector<int> counts;
  std::vector<int> places;
};

// With a `persistent`, it only makes that request.
int call_mpi(const Spec& spec, const tutti_call_t& call, bool blocks, MPI_Comm comm, int rank,
             int size, MPI_Request* persistent = nullptr) {
  const auto is = [&](auto... kinds) { return contains(set_of(kinds...), spec.collective); };
  const bool scatters = is(TUTTI_SCATTER, TUTTI_SCATTERV);
  const bool in_place =
      spec.in_place &&
      (rank == spec.root || !(scatters || is(TUTTI_GATHER, TUTTI_GATHERV, TUTTI_REDUCE)));
  const Side in(call.input, size, in_place && !scatters,
                is(TUTTI_ALLTOALL, TUTTI_SCATTER, TUTTI_REDUCE_SCATTER));
  const Side out(call.output, size, in_place && scatters,
                 is(TUTTI_ALLTOALL, TUTTI_GATHER, TUTTI_ALLGATHER));
  MPI_Datatype type = spec.type == TUTTI_INT16    ? MPI_SHORT
                      : spec.type == TUTTI_UINT64 ? MPI_UNSIGNED_LONG
                                                  : MPI_DOUBLE;
  MPI_Op op = spec.op == TUTTI_SUM ? MPI_SUM : spec.op == TUTTI_MAX ? MPI_MAX : MPI_PROD;
  const int root = spec.root;
  const auto run = [&](auto blocking, auto started, auto... arguments) {
    if (!persistent) return in_form(blocks, blocking, started, arguments..., comm);
    std::string name =
        fmt::format("{}{}", name_of(spec.collective), is(TUTTI_REDUCE_SCATTER) ? "_block" : "");
    name[0] = static_cast<char>(std::toupper(name[0]));
    return init(name, persistent, arguments..., comm);
  };
  switch (spec.collective) {
    case TUTTI_ALLGATHER:
      return run(MPI_Allgather, MPI_Iallgather, in.data, in.count, type, out.data, out.count, type);
    case TUTTI_ALLGATHERV:
      return run(MPI_Allgatherv, MPI_Iallgatherv, in.data, in.count, type, out.data,
                 out.counts.data(), out.places.data(), type);
    case TUTTI_ALLREDUCE:
      return run(MPI_Allreduce, MPI_Iallreduce, in.data, out.data, out.count, type, op);
    case TUTTI_ALLTOALL:
      return run(MPI_Alltoall, MPI_Ialltoall, in.data, in.count, type, out.data, out.count, type);
    case TUTTI_ALLTOALLV:
      return run(MPI_Alltoallv, MPI_Ialltoallv, in.data, in.counts.data(), in.places.data(), type,
                 out.data, out.counts.data(), out.places.data(), type);
    case TUTTI_BCAST: return run(MPI_Bcast, MPI_Ibcast, out.data, out.count, type, root);
    case TUTTI_GATHER:
      return run(MPI_Gather, MPI_Igather, in.data, in.count, type, out.data, out.count, type, root);
    case TUTTI_GATHERV:
      return run(MPI_Gatherv, MPI_Igatherv, in.data, in.count, type, out.data, out.counts.data(),
                 out.places.data(), type, root);
    case TUTTI_REDUCE:
      return run(MPI_Reduce, MPI_Ireduce, in.data, out.data, out.count, type, op, root);
    case TUTTI_REDUCE_SCATTER:
      return run(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, in.data, out.data, out.count,
                 type, op);
    case TUTTI_SCATTER:
      return run(MPI_Scatter, MPI_Iscatter, in.data, in.count, type, out.data, out.count, type,
                 root);
    case TUTTI_SCATTERV:
      return run(MPI_Scatterv, MPI_Iscatterv, in.data, in.counts.data(), in.places.data(), type,
                 out.data, out.count, type, root);
    default: return run(MPI_Barrier, MPI_Ibarrier);
  }
}

TEST_F(Results, RandomCallsMatchTheReference) {
  std::mt19937 random(size);
  std::vector<std::string> all;
  for (size_t each = 0; each < kCollectiveCount; ++each) {
    const auto collective = static_cast<tutti_collective_t>(each);
    if (collective == TUTTI_REDUCE_SCATTERV) continue;
    // A gather and a scatter run as their uneven kin.
    if (size > 1 && collective != TUTTI_GATHER && collective != TUTTI_SCATTER)
      all.push_back(fmt::format(" {} +shm/", name_of(collective)));
    for_each_form_and_memory([&](bool blocks, Memory& memory) {
      for (const int64_t count : {3, 100, 20'000}) {
        const Spec spec{
            collective,
            count,
            std::array{TUTTI_INT16, TUTTI_UINT64, TUTTI_FLOAT64}[random() % 3],
            std::array{TUTTI_SUM, TUTTI_MAX, TUTTI_PROD}[random() % 3],
            static_cast<int>(random() % size),
            collective == TUTTI_BCAST || (count == 100 && collective != TUTTI_REDUCE_SCATTER)};
        const TestCase problem(spec, rank, size, memory);
        ASSERT_MPI(call_mpi(spec, problem.call(), blocks, comm, rank, size));
        EXPECT_TRUE(problem.solved());
      }
    });
  }
  all.emplace_back(size == 1 ? "self/gpu_copy" : "cuda/");
  expect_statistics(all);
}

// Each rank starts them in an order of its own, as MPI allows.
TEST_F(Results, PersistentCallsMatchTheReferenceAtEachStart) {
  NEEDS_THE_COMPONENT();
  if (size == 1) GTEST_SKIP() << "Open MPI itself ends most such calls of one rank";
  std::mt19937 own(rank);
  for (int round = 0; round < 4; ++round) {
    std::list<TestCase> problems;
    std::vector<MPI_Request> requests;
    for (size_t each = 0; each < kCollectiveCount; ++each) {
      const auto collective = static_cast<tutti_collective_t>(each);
      if (collective == TUTTI_REDUCE_SCATTERV) continue;
      const bool in_place =
          collective == TUTTI_BCAST || (round % 2 == 1 && collective != TUTTI_REDUCE_SCATTER);
      Spec spec{collective, round % 2 == 0 ? 20'000 : 3, TUTTI_FLOAT64, TUTTI_MAX, round % size,
                in_place};
      // Open MPI's own hangs after an alltoallv in place in which a rank has nothing.
      spec.least_count = 1;
      problems.emplace_back(spec, rank, size, round < 2 ? host_memory() : device_memory());
      ASSERT_MPI(call_mpi(spec, problems.back().call(), false, comm, rank, size,
                          &requests.emplace_back()));
    }
    for (int start = 0; start < 3; ++start) {
      for (TestCase& problem : problems) problem.refill();
      std::ranges::shuffle(requests, own);
      ASSERT_MPI(MPI_Startall(requests.size(), requests.data()));
      ASSERT_MPI(MPI_Waitall(requests.size(), requests.data(), MPI_STATUSES_IGNORE));
      for (const TestCase& problem : problems) EXPECT_TRUE(problem.solved());
    }
    EXPECT_EQ(free_and_count_teams(requests),
              std::getenv("OMPI_MCA_coll_tutti_max_teams") ? 0 : std::ssize(requests));
  }
  EXPECT_EQ(sum_of_ones(comm), size);
}

TEST_F(Results, AReduceScatterInPlaceEndsAtTheStart) {
  const std::vector<int> counts =
      ints(size, [](int each) { return each == 2 ? 0 : 2 + 50 * each; });
  const int before = std::accumulate(counts.begin(), counts.begin() + rank, 0);
  const int total = std::accumulate(counts.begin(), counts.end(), 0);
  const auto sums = [&](int first, int count) {
    return ints(count, [&](int i) { return size * (first + i) + size * (size - 1) / 2; });
  };
  for_each_form_and_memory([&](bool blocks, Memory& memory) {
    const auto input = [&](int count) {
      return Ints(memory, ints(count, [&](int i) { return i + rank; }));
    };
    const Ints output = input(total);
    ASSERT_MPI(in_form(blocks, MPI_Reduce_scatter, MPI_Ireduce_scatter, input(total).data(),
                       output.data(), counts.data(), MPI_INT, MPI_SUM, comm));
    EXPECT_EQ(output.values(counts[rank]), sums(before, counts[rank]));
    if (through_drop_in()) return;
    const Ints uneven = input(total);
    const Ints even = input(7 * size);
    ASSERT_MPI(in_form(blocks, MPI_Reduce_scatter, MPI_Ireduce_scatter, MPI_IN_PLACE, uneven.data(),
                       counts.data(), MPI_INT, MPI_SUM, comm));
    ASSERT_MPI(in_form(blocks, MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, MPI_IN_PLACE,
                       even.data(), 7, MPI_INT, MPI_SUM, comm));
    EXPECT_EQ(uneven.values(counts[rank]), sums(before, counts[rank]));
    EXPECT_EQ(even.values(7), sums(7 * rank, 7));
    if (&memory != &host_memory()) return;
    EXPECT_EQ(even.values(),
              ints(7 * size, [&](int i) { return i < 7 ? sums(7 * rank, 7)[i] : i + rank; }));
  });
}

TEST_F(Results, AnAllgatherInPlaceIgnoresItsNullSendType) {
  for_each_form_and_memory([&](bool blocks, Memory& memory) {
    const Ints slots(memory, ints(size, [&](int i) { return i == rank ? 10 + i : -1; }));
    ASSERT_MPI(in_form(blocks, MPI_Allgather, MPI_Iallgather, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL,
                       slots.data(), 1, MPI_INT, comm));
    EXPECT_EQ(slots.values(), ints(size, [](int i) { return 10 + i; }));
  });
}

TEST_F(Results, DisplacementsMayBeNegative) {
  const std::vector<int> ones(size, 1);
  const std::vector<int> places = ints(size, [](int each) { return -each; });
  for_each_form_and_memory([&](bool blocks, Memory& memory) {
    const Ints all(memory, std::vector(size, -1));
    ASSERT_MPI(in_form(blocks, MPI_Allgatherv, MPI_Iallgatherv, Ints(memory, {rank}).data(), 1,
                       MPI_INT, all.data() + size - 1, ones.data(), places.data(), MPI_INT, comm));
    EXPECT_EQ(all.values(), ints(size, [&](int i) { return size - 1 - i; }));
  });
}

MPI_Datatype committed(MPI_Datatype type) {
  MPI_Type_commit(&type);
  return type;
}

TEST_F(Results, RanksMayDescribeTheSameDataDifferently) {
  NEEDS_THE_COMPONENT();
  MPI_Datatype pair = MPI_DATATYPE_NULL;
  MPI_Datatype nothing = MPI_DATATYPE_NULL;
  MPI_Type_contiguous(2, MPI_INT, &pair);
  MPI_Type_contiguous(0, MPI_INT, &nothing);
  MPI_Datatype type = rank == 0 ? committed(pair) : MPI_INT;
  const int count = rank == 0 ? 1 : 2;
  const std::vector<int> counts(size, count);
  const std::vector<int> places = ints(size, [&](int each) { return each * count; });
  for_each_form_and_memory([&](bool blocks, Memory& memory) {
    const Ints mine(memory, {2 * rank, 2 * rank + 1});
    const Ints all(memory, std::vector(2 * size, -1));
    const Ints back(memory, {-1, -1});
    ASSERT_MPI(in_form(blocks, MPI_Bcast, MPI_Ibcast, back.data(), rank % 2,
                       rank % 2 == 0 ? MPI_INT : committed(nothing), 0, comm));
    ASSERT_MPI(in_form(blocks, MPI_Gatherv, MPI_Igatherv, mine.data(), count, type, all.data(),
                       counts.data(), places.data(), type, 0, comm));
    ASSERT_MPI(in_form(blocks, MPI_Scatter, MPI_Iscatter, all.data(), count, type, back.data(),
                       count, type, 0, comm));
    if (rank == 0) EXPECT_EQ(all.values(), ints(2 * size, [](int i) { return i; }));
    EXPECT_EQ(back.values(), mine.values());
  });
  MPI_Type_free(&pair);
  MPI_Type_free(&nothing);
}

// Each rank's column of a matrix, which has one more that nobody writes. The type and the counts go
// early.
TEST_F(Results, ColumnsArePackedAndTheirGapsLeftAlone) {
  NEEDS_THE_COMPONENT();
  constexpr int kRows = 300;
  const int width = size + 1;
  const auto matrix = [&](auto is_set) {
    return ints(kRows * width, [&](int i) { return is_set(i % width) ? i : -1; });
  };
  for_each_form_and_memory([&](bool blocks, Memory& memory) {
    MPI_Datatype strided = MPI_DATATYPE_NULL;
    MPI_Datatype column = MPI_DATATYPE_NULL;
    MPI_Type_vector(kRows, 1, width, MPI_INT, &strided);
    MPI_Type_create_resized(strided, 0, sizeof(int), &column);
    MPI_Type_commit(&column);
    const Ints mine(memory, matrix([&](int at) { return at == rank; }));
    const Ints packed(memory, std::vector(kRows * size, -1));
    std::vector<int> ones(size, 1);
    std::vector<int> places = ints(size, [](int each) { return each; });
    ASSERT_MPI(in_form(blocks, MPI_Allgather, MPI_Iallgather, mine.data() + rank, 1, column,
                       packed.data(), kRows, MPI_INT, comm));
    MPI_Request request = MPI_REQUEST_NULL;
    ASSERT_MPI(MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, mine.data(), ones.data(),
                               places.data(), column, comm, &request));
    ones = places = std::vector(size, 0);
    MPI_Type_free(&column);
    MPI_Type_free(&strided);
    ASSERT_MPI(MPI_Wait(&request, MPI_STATUS_IGNORE));
    EXPECT_EQ(packed.values(),
              ints(kRows * size, [&](int i) { return i % kRows * width + i / kRows; }));
    EXPECT_EQ(mine.values(), matrix([&](int at) { return at < size; }));
  });
}

TEST_F(Results, ATypeOfAbsoluteAddressesWorks) {
  NEEDS_THE_COMPONENT();
  for_each_form_and_memory([&](bool blocks, Memory& memory) {
    const Ints first(memory, {rank + 1});
    const Ints second(memory, {rank + 2, rank + 3});
    const int lengths[] = {1, 2};
    MPI_Aint addresses[2] = {};
    MPI_Get_address(first.data(), &addresses[0]);
    MPI_Get_address(second.data(), &addresses[1]);
    MPI_Datatype both = MPI_DATATYPE_NULL;
    MPI_Type_create_hindexed(2, lengths, addresses, MPI_INT, &both);
    ASSERT_MPI(in_form(blocks, MPI_Bcast, MPI_Ibcast, MPI_BOTTOM, 1, committed(both), 0, comm));
    MPI_Type_free(&both);
    EXPECT_THAT(first.values(), ElementsAreArray({1}));
    EXPECT_THAT(second.values(), ElementsAreArray({2, 3}));
  });
}

// The later rounds come after a run of calls on the host, when the ranks have stopped voting.
TEST_F(Results, ABcastGoesFromHostToDeviceAndBack) {
  for (int round = 0; round < 4; ++round) {
    const Ints data((rank == 0) == (round % 2 == 0) ? host_memory() : device_memory(),
                    ints(1000, [&](int i) { return rank == 0 ? i + round : -1; }));
    ASSERT_MPI(MPI_Bcast(data.data(), 1000, MPI_INT, 0, comm));
    EXPECT_EQ(data.values(), ints(1000, [&](int i) { return i + round; }));
    for (int i = 0; i < 300 && round == 1; ++i) ASSERT_MPI(MPI_Bcast(&round, 1, MPI_INT, 0, comm));
  }
}

TEST_F(Results, EveryCommonTypeIsReducedInTutti) {
  NEEDS_THE_COMPONENT();
  int calls = 0;
  const auto expect = [&](auto value, MPI_Datatype type, MPI_Op op, decltype(value) result) {
    ASSERT_MPI(MPI_Allreduce(MPI_IN_PLACE, &value, 1, type, op, comm));
    EXPECT_EQ(value, result);
    ++calls;
  };
  expect(static_cast<signed char>(-rank), MPI_SIGNED_CHAR, MPI_MIN, 1 - size);
  expect(static_cast<unsigned char>(1 << rank), MPI_BYTE, MPI_BOR, (1 << size) - 1);
  expect(rank == 0 ? ~0U : 1U, MPI_UNSIGNED, MPI_MAX, ~0U);
  expect(rank == 0 ? ~0UL : 1UL, MPI_UNSIGNED_LONG, MPI_MAX, ~0UL);
  expect(-2, rank == 0 ? MPI_INT : MPI_UNSIGNED, MPI_SUM, -2 * size);
  expect(rank == 0 ? -1L : 1L, MPI_LONG, MPI_MIN, -1L);
  expect(1LL << 40, MPI_LONG_LONG, MPI_SUM, static_cast<long long>(size) << 40);
  expect(MPI_Aint{3}, MPI_AINT, MPI_BAND, 3);
  expect(MPI_Offset{-rank}, MPI_OFFSET, MPI_MIN, 1 - size);
  expect(2, MPI_INTEGER, MPI_SUM, 2 * size);
  expect(0.5F, MPI_FLOAT, MPI_SUM, 0.5F * size);
  expect(0.5, MPI_DOUBLE_PRECISION, MPI_SUM, 0.5 * size);
  expect(rank == 0, MPI_CXX_BOOL, MPI_LXOR, true);
  expect(std::complex(1.0, 2.0), MPI_C_DOUBLE_COMPLEX, MPI_SUM, {1.0 * size, 2.0 * size});
  if (size > 1) expect_statistics({fmt::format("allreduce +shm/pairwise +{} calls", calls)});
}

void add_on_the_host(void* input, void* sums, int* count, MPI_Datatype* /*type*/) {
  EXPECT_EQ(tutti_memory_of(input), TUTTI_MEMORY_HOST);
  EXPECT_EQ(tutti_memory_of(sums), TUTTI_MEMORY_HOST);
  for (int i = 0; i < *count; ++i) static_cast<int*>(sums)[i] += static_cast<int*>(input)[i];
}

TEST_F(Results, WhatIsHandedBackNeverSeesDeviceMemory) {
  NEEDS_THE_COMPONENT();
  MPI_Op add = MPI_OP_NULL;
  MPI_Op_create(add_on_the_host, 1, &add);
  const std::vector<int> twos(size, 2);
  for_each_form_and_memory([&](bool blocks, Memory& memory) {
    const Ints ones(memory, std::vector(2 * size, 1));
    const Ints sums[] = {
        {memory, {0, 0}}, {memory, {0, 0}}, {memory, {0, 0}}, {memory, ones.values()}};
    ASSERT_MPI(in_form(blocks, MPI_Allreduce, MPI_Iallreduce, ones.data(), sums[0].data(), 2,
                       MPI_INT, add, comm));
    ASSERT_MPI(in_form(blocks, MPI_Reduce, MPI_Ireduce, ones.data(), sums[1].data(), 2, MPI_INT,
                       add, 0, comm));
    ASSERT_MPI(in_form(blocks, MPI_Reduce_scatter, MPI_Ireduce_scatter, ones.data(), sums[2].data(),
                       twos.data(), MPI_INT, add, comm));
    ASSERT_MPI(in_form(blocks, MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, MPI_IN_PLACE,
                       sums[3].data(), 2, MPI_INT, add, comm));
    for (const Ints& each : sums) {
      EXPECT_EQ(each.values(2), std::vector(2, &each == &sums[1] && rank != 0 ? 0 : size));
    }
    const Ints before(memory, {-1});
    ASSERT_MPI(in_form(blocks, MPI_Exscan, MPI_Iexscan, ones.data(), before.data(), 1, MPI_INT, add,
                       comm));
    ASSERT_MPI(
        in_form(blocks, MPI_Scan, MPI_Iscan, MPI_IN_PLACE, ones.data(), 1, MPI_INT, add, comm));
    if (rank > 0) EXPECT_EQ(before.values()[0], rank);
    EXPECT_EQ(ones.values()[0], rank + 1);
    const Ints located(memory, {rank == size - 1 ? 9 : 1, rank});
    ASSERT_MPI(in_form(blocks, MPI_Allreduce, MPI_Iallreduce, MPI_IN_PLACE, located.data(), 1,
                       MPI_2INT, MPI_MAXLOC, comm));
    EXPECT_THAT(located.values(), ElementsAreArray({9, size - 1}));
  });
  long double wide = 1;
  ASSERT_MPI(MPI_Allreduce(MPI_IN_PLACE, &wide, 1, MPI_LONG_DOUBLE, MPI_SUM, comm));
  EXPECT_EQ(wide, size);
  MPI_Op_free(&add);
  expect_statistics({"\"case\" handed back to Open MPI: allreduce, 9 calls", ": reduce, 4 calls",
                     ": reduce_scatter, 4 calls", ": reduce_scatter_block, 4 calls"});
}

}  // namespace
}  // namespace tutti::test
