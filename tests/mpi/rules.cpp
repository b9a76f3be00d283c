// MPI's rules of progress, threads and errors, on three ranks or more.
#include <filesystem>
#include <thread>

#include "tests/harness/environment.h"
#include "tests/mpi/case.h"
#include "tests/mpi/reentry.h"

namespace tutti::test {
namespace {

using Rules = MpiCase;

// Rank 1 comes to the collective only once rank 0, which is in it, has taken its message.
TEST_F(Rules, MessagesMoveWhileACollectiveWaits) {
  std::vector<char> data(4'000'000);
  for (int round = 0; round < 2; ++round) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Irecv(data.data(), data.size(), MPI_CHAR, 1, 0, comm, &request);
    if (rank == 1) sleep_ms(20), MPI_Ssend(data.data(), data.size(), MPI_CHAR, 0, 0, comm);
    EXPECT_EQ(sum_of_ones(comm), size);
    ASSERT_MPI(MPI_Wait(&request, MPI_STATUS_IGNORE));
  }
}

// Rank 0 is always last, and so never waits in a collective. It makes no other call meanwhile.
TEST_F(Rules, MessagesMoveForARankThatNeverWaits) {
  std::vector<char> data(1'000'000);
  MPI_Request request = MPI_REQUEST_NULL;
  EXPECT_EQ(sum_of_ones(comm), size);
  if (rank == 0) MPI_Isend(data.data(), data.size(), MPI_CHAR, 1, 0, comm, &request);
  if (rank == 1) MPI_Irecv(data.data(), data.size(), MPI_CHAR, 0, 0, comm, &request);
  int arrived = 0;
  for (int round = 0; round < 500 && arrived == 0; ++round) {
    if (rank == 0) sleep_ms(2);
    if (rank == 1) MPI_Test(&request, &arrived, MPI_STATUS_IGNORE);
    ASSERT_MPI(MPI_Allreduce(MPI_IN_PLACE, &arrived, 1, MPI_INT, MPI_MAX, comm));
  }
  EXPECT_EQ(arrived, 1);
  ASSERT_MPI(MPI_Wait(&request, MPI_STATUS_IGNORE));
}

// Rank 1 starts its own only when rank 0 has started, and rank 0 then sits in a receive.
TEST_F(Rules, ANonBlockingCollectiveStartsWithoutItsPeersAndMovesInOtherCalls) {
  for_each_form_and_memory([&](bool /*blocks*/, Memory& memory) {
    const Ints sums(memory, std::vector(50'000, 1));
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 1) MPI_Recv(nullptr, 0, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
    ASSERT_MPI(MPI_Iallreduce(MPI_IN_PLACE, sums.data(), 50'000, MPI_INT, MPI_SUM, comm, &request));
    if (rank == 0)
      MPI_Sendrecv(nullptr, 0, MPI_INT, 1, 0, nullptr, 0, MPI_INT, 1, 0, comm, MPI_STATUS_IGNORE);
    ASSERT_MPI(MPI_Wait(&request, MPI_STATUS_IGNORE));
    if (rank == 1) MPI_Send(nullptr, 0, MPI_INT, 0, 0, comm);
    EXPECT_EQ(sums.values(), std::vector(50'000, size));
  });
}

TEST_F(Rules, ManyRequestsOutliveBlockingCallsAndTheirCommunicator) {
  MPI_Comm other = MPI_COMM_NULL;
  MPI_Comm_dup(comm, &other);
  std::vector<int> sums(200, 1);
  std::vector<MPI_Request> requests(sums.size());
  for (size_t i = 0; i < sums.size(); ++i) {
    ASSERT_MPI(MPI_Iallreduce(MPI_IN_PLACE, &sums[i], 1, MPI_INT, MPI_SUM, other, &requests[i]));
    if (i % 50 == 0) EXPECT_EQ(sum_of_ones(other), size);
  }
  MPI_Comm_free(&other);
  for (size_t i = sums.size(); i-- > 0;) ASSERT_MPI(MPI_Wait(&requests[i], MPI_STATUS_IGNORE));
  EXPECT_EQ(sums, std::vector(200, size));
  EXPECT_EQ(sum_of_ones(comm), size);
}

// Open MPI starts the duplicate's own collectives from its progress engine.
TEST_F(Rules, ADuplicateMayFormBesideBlockingCalls) {
  for (int round = 0; round < 6; ++round) {
    MPI_Comm other = MPI_COMM_NULL;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Comm_idup(comm, &other, &request);
    for (int i = 0, done = 0; i < 50 * ((rank + round) % 3); ++i)
      MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    EXPECT_EQ(sum_of_ones(comm), size);
    ASSERT_MPI(MPI_Wait(&request, MPI_STATUS_IGNORE));
    EXPECT_EQ(sum_of_ones(other), size);
    MPI_Comm_free(&other);
  }
}

// The duplicate's first collective then starts from within the sends by which its team forms.
TEST_F(Rules, ATeamFormsThoughItsSendsStartAnotherCollective) {
  NEEDS_THE_COMPONENT();
  MPI_Comm other = MPI_COMM_NULL;
  MPI_Request requests[2];
  int sum = 1;
  begin_reentering_sends();
  MPI_Comm_idup(comm, &other, &requests[0]);
  EXPECT_EQ(MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm, &requests[1]),
            MPI_SUCCESS);
  EXPECT_EQ(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE), MPI_SUCCESS);
  EXPECT_GT(end_reentering_sends(), 0);
  EXPECT_EQ(sum, size);
  EXPECT_EQ(sum_of_ones(other), size);
  MPI_Comm_free(&other);
}

TEST_F(Rules, ThreadsRunCollectivesOnACommunicatorEach) {
  std::vector<MPI_Comm> comms(3);
  for (MPI_Comm& each : comms) MPI_Comm_dup(comm, &each);
  {
    std::vector<std::jthread> threads;
    threads.reserve(comms.size());
    for (size_t i = 0; i < comms.size(); ++i) {
      threads.emplace_back([&, each = comms[(i + rank) % comms.size()]] {
        for (int round = 0; round < 60; ++round) {
          int sum = round;
          ASSERT_MPI(in_form(round % 2 == 0, MPI_Allreduce, MPI_Iallreduce, MPI_IN_PLACE, &sum, 1,
                             MPI_INT, MPI_SUM, each));
          EXPECT_EQ(sum, round * size);
        }
      });
    }
  }
  for (MPI_Comm& each : comms) MPI_Comm_free(&each);
  EXPECT_EQ(sum_of_ones(comm), size);
}

TEST_F(Rules, ACommunicatorThatRunsNoCollectiveHoldsNoDescriptor) {
  NEEDS_THE_COMPONENT();
  const auto descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  EXPECT_EQ(sum_of_ones(comm), size);
  std::vector<MPI_Comm> comms(100);
  MPI_Comm_dup(comm, comms.data());
  const auto before = descriptors();
  for (size_t i = 1; i < comms.size(); ++i) MPI_Comm_dup(comm, &comms[i]);
  EXPECT_LE(descriptors(), before);
  for (MPI_Comm& each : comms) MPI_Comm_free(&each);
}

TEST_F(Rules, HalvesAndTheIntercommunicatorBetweenThemWork) {
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm between = MPI_COMM_NULL;
  MPI_Comm_split(comm, rank % 2, -rank, &half);
  const int evens = (size + 1) / 2;
  EXPECT_EQ(sum_of_ones(half), rank % 2 == 0 ? evens : size - evens);
  const int last_other = (size - 1) % 2 == rank % 2 ? size - 2 : size - 1;
  MPI_Intercomm_create(half, 0, comm, last_other, 0, &between);
  const int one = 1;
  int others = 0;
  ASSERT_MPI(MPI_Allreduce(&one, &others, 1, MPI_INT, MPI_SUM, between));
  EXPECT_EQ(others, rank % 2 == 0 ? size - evens : evens);
  // From the odd half's first rank, which is the last of them in `comm`.
  const std::vector sevens(size, 7);
  const int root = rank % 2 == 0 ? 0 : rank >= size - 2 ? MPI_ROOT : MPI_PROC_NULL;
  ASSERT_MPI(MPI_Scatter(sevens.data(), 1, MPI_INT, &others, 1, MPI_INT, root, between));
  EXPECT_EQ(others, rank % 2 == 0 ? 7 : evens);
  EXPECT_EQ(sum_of_ones(comm), size);
  MPI_Comm_free(&between);
  MPI_Comm_free(&half);
}

int handled = MPI_SUCCESS;
// NOLINTNEXTLINE(modernize-avoid-variadic-functions): MPI's signature.
void keep_error(MPI_Comm* /*comm*/, int* error, ...) { handled = *error; }

// The second count is one that takes a vote, where the first takes none.
TEST_F(Rules, AMismatchReachesTheErrorHandler) {
  NEEDS_THE_COMPONENT();
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(keep_error, &handler);
  MPI_Comm_set_errhandler(comm, handler);
  std::vector<int> data(100'000);
  for (const bool blocks : {true, false}) {
    const auto sum = [&](int count) {
      return in_form(blocks, MPI_Allreduce, MPI_Iallreduce, MPI_IN_PLACE, data.data(), count,
                     MPI_INT, MPI_SUM, comm);
    };
    for (int i = 0; i < 20; ++i) ASSERT_MPI(sum(1));
    handled = MPI_SUCCESS;
    EXPECT_EQ(sum(rank == 1 ? 100'000 : 1), MPI_ERR_NOT_SAME);
    EXPECT_EQ(handled, MPI_ERR_NOT_SAME);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Errhandler_free(&handler);
}

TEST_F(Rules, ACallThatOneRankIsRefusedFailsTheOthers) {
  NEEDS_THE_COMPONENT();
  EXPECT_EQ(sum_of_ones(comm), size);
  MPI_Barrier(MPI_COMM_WORLD);
  std::vector<int> data(2 + size);
  EXPECT_EQ(MPI_Allgather(data.data(), rank == 0 ? 2 : 1, MPI_INT, &data[2], 1, MPI_INT, comm),
            rank == 0 ? MPI_ERR_ARG : MPI_ERR_OTHER);
  MPI_Barrier(MPI_COMM_WORLD);
}

TEST_F(Rules, BuffersAndBlocksThatOverlapGiveOpenMpisResult) {
  NEEDS_THE_COMPONENT();
  for_each_form_and_memory([&](bool blocks, Memory& memory) {
    const Ints aliased(memory, std::vector(size, 10 + rank));
    ASSERT_MPI(in_form(blocks, MPI_Allgather, MPI_Iallgather, aliased.data(), 1, MPI_INT,
                       aliased.data(), 1, MPI_INT, comm));
    EXPECT_EQ(aliased.values(), ints(size, [](int i) { return 10 + i; }));

    const Ints seven(memory, {7});
    const std::vector counts(size, 1);
    const std::vector places(size, 1);
    ASSERT_MPI(in_form(blocks, MPI_Allgatherv, MPI_Iallgatherv, seven.data(), 1, MPI_INT,
                       aliased.data(), counts.data(), places.data(), MPI_INT, comm));
    EXPECT_EQ(aliased.values(3), (std::vector{10, 7, 12}));
  });
}

TEST_F(Rules, ADeadlineThatTheUserSetsHolds) {
  NEEDS_THE_COMPONENT();
  const ScopedVariable deadline("TUTTI_TIMEOUT", "2");
  EXPECT_EQ(sum_of_ones(comm), size);
  if (rank == 0) EXPECT_EQ(MPI_Barrier(comm), MPI_ERR_OTHER);
  MPI_Barrier(MPI_COMM_WORLD);
}

}  // namespace
}  // namespace tutti::test
