// With the component's defaults, programs that run on Open MPI alone still run. On three ranks.
#include <fcntl.h>
#include <sys/resource.h>

#include <deque>
#include <thread>

#include "tests/harness/environment.h"
#include "tests/mpi/case.h"
#include "tests/mpi/reentry.h"

namespace tutti::test {
namespace {

class Site : public MpiCase {
 protected:
  static constexpr int kLong = 1 << 18;  // ints, which make a team at once

  void SetUp() override {
    NEEDS_THE_COMPONENT();
    MpiCase::SetUp();
  }
  void TearDown() override {
    if (HasFatalFailure()) MPI_Abort(MPI_COMM_WORLD, 1);
    if (comm != MPI_COMM_NULL) expect_statistics({});
  }

  // Whether the communicator had a team, for rank 0. It is freed.
  bool had_a_team(MPI_Comm& other) const {
    testing::internal::CaptureStderr();
    MPI_Comm_free(&other);
    int found = testing::internal::GetCapturedStderr().find("tutti: team") != std::string::npos;
    MPI_Bcast(&found, 1, MPI_INT, 0, MPI_COMM_WORLD);
    return found != 0;
  }
  MPI_Comm duplicate() const {
    MPI_Comm other = MPI_COMM_NULL;
    MPI_Comm_dup(comm, &other);
    return other;
  }
};

TEST_F(Site, ACommunicatorGetsATeamOnlyForManyCallsALongOneOrDeviceMemory) {
  for (const bool blocks : {true, false}) {
    for (const auto& [calls, count] : {std::pair(256, 1), {257, 1}, {1, kLong}}) {
      MPI_Comm other = duplicate();
      for (int i = 0; i < calls; ++i) EXPECT_EQ(sum_of_ones(other, blocks, count), size);
      EXPECT_EQ(had_a_team(other), calls != 256) << calls << blocks;
    }
  }

  MPI_Comm other = duplicate();
  const Ints sum(rank == 1 ? device_memory() : host_memory(), {1});
  ASSERT_MPI(MPI_Allreduce(MPI_IN_PLACE, sum.data(), 1, MPI_INT, MPI_SUM, other));
  EXPECT_EQ(sum.values(), std::vector{size});
  EXPECT_TRUE(had_a_team(other));
}

TEST_F(Site, OpenMpisOwnCallsAndSingleRanksMakeNoTeam) {
  for (int i = 0; i < 300; ++i) {
    MPI_Comm alone = MPI_COMM_NULL;
    MPI_Comm_split(comm, rank, 0, &alone);
    if (i == 0) {
      EXPECT_EQ(sum_of_ones(alone, true, kLong), 1);
      EXPECT_FALSE(had_a_team(alone));
    } else {
      MPI_Comm_free(&alone);
    }
  }
  EXPECT_FALSE(had_a_team(comm));
}

TEST_F(Site, AMismatchInAFirstCallIsAnError) {
  std::vector<int> data(2);
  EXPECT_EQ(MPI_Allreduce(MPI_IN_PLACE, data.data(), rank == 1 ? 2 : 1, MPI_INT, MPI_SUM, comm),
            MPI_ERR_NOT_SAME);
  MPI_Barrier(MPI_COMM_WORLD);
}

TEST_F(Site, AllRanksReturnWhereOneIsRefusedItsFirstCall) {
  std::vector<int> data((2 + size) * kLong);
  EXPECT_EQ(MPI_Allgather(data.data(), rank == 0 ? 2 * kLong : kLong, MPI_INT, &data[2 * kLong],
                          kLong, MPI_INT, comm),
            rank == 0 ? MPI_ERR_ARG : MPI_ERR_OTHER);
  MPI_Barrier(MPI_COMM_WORLD);
}

TEST_F(Site, OpenMpiServesACommunicatorWhereOneRankHasFewDescriptorsLeft) {
  rlimit before{};
  getrlimit(RLIMIT_NOFILE, &before);
  for (const int left : {0, 1, 2, 5, 8, 31, 40, 41}) {
    MPI_Comm other = duplicate();
    std::vector<int> taken;
    if (rank == left % size) {
      const rlimit low{256, before.rlim_max};
      setrlimit(RLIMIT_NOFILE, &low);
      for (int next = 0; (next = fcntl(0, F_DUPFD, 0)) >= 0;) taken.push_back(next);
      for (int i = 0; i < left; ++i, taken.pop_back()) close(taken.back());
    }
    EXPECT_EQ(sum_of_ones(other, left % 2 == 0, kLong), size) << left;
    for (const int descriptor : taken) close(descriptor);
    setrlimit(RLIMIT_NOFILE, &before);
    EXPECT_EQ(had_a_team(other), left >= 40) << left;
  }
}

void add(void* input, void* sums, int* count, MPI_Datatype* /*type*/) {
  for (int i = 0; i < *count; ++i) static_cast<int*>(sums)[i] += static_cast<int*>(input)[i];
}

// The program frees what it may, and only one rank has device memory.
TEST_F(Site, APersistentCallGetsATeamOnlyForManyStartsOrALongOne) {
  for (const auto& [count, starts, is_own_op, teams] : {std::tuple(1, 256, false, 0),
                                                        {1, 258, false, 1},
                                                        {kLong, 2, false, 1},
                                                        {kLong, 2, true, 0}}) {
    MPI_Comm other = duplicate();
    MPI_Op op = MPI_SUM;
    if (is_own_op) MPI_Op_create(add, 1, &op);
    const Ints sums(rank == 1 ? device_memory() : host_memory(), std::vector(count, rank));
    MPI_Request request = MPI_REQUEST_NULL;
    ASSERT_MPI(init("Allreduce", &request, MPI_IN_PLACE, sums.data(), count, MPI_INT, op, other));
    if (is_own_op) MPI_Op_free(&op);
    MPI_Comm_free(&other);
    for (int start = 0; start < starts; ++start) {
      const std::vector values(count, start + rank);
      (rank == 1 ? device_memory() : host_memory())
          .copy(sums.data(), values.data(), count * sizeof(int));
      ASSERT_MPI(start_and_wait(&request));
      ASSERT_EQ(sums.values(), std::vector(count, 3 * start + 3));
    }
    EXPECT_EQ(free_and_count_teams({&request, 1}), teams);
  }
}

TEST_F(Site, APersistentBcastMayHaveALongerReceive) {
  std::vector values(rank == 0 ? 2 : kLong, rank);
  MPI_Request request = MPI_REQUEST_NULL;
  ASSERT_MPI(
      init("Bcast", &request, values.data(), static_cast<int>(values.size()), MPI_INT, 0, comm));
  ASSERT_MPI(start_and_wait(&request));
  EXPECT_EQ(values[1], 0);
  EXPECT_EQ(free_and_count_teams({&request, 1}), 0);
}

// With coll_tutti_team_after=0, so that a first call asks for a team.
using TakeOver = Site;

TEST_F(TakeOver, OpenMpiServesTheCommunicatorsBeyondTheMostTeams) {
  rlimit before{};
  getrlimit(RLIMIT_NOFILE, &before);
  const rlimit low{1024, before.rlim_max};
  setrlimit(RLIMIT_NOFILE, &low);
  std::vector<MPI_Comm> others(1100);
  for (size_t i = 0; i < others.size(); ++i) {
    others[i] = duplicate();
    EXPECT_EQ(sum_of_ones(others[i], i % 2 == 0), size);
  }
  int teams = 0;
  for (MPI_Comm& each : others) teams += had_a_team(each) ? 1 : 0;
  EXPECT_THAT(teams, testing::AllOf(testing::Gt(60), testing::Le(64)));
  setrlimit(RLIMIT_NOFILE, &before);
}

// The ranks learn at different times that there is no team, and have started more or fewer by then.
TEST_F(TakeOver, CallsThatHaveWaitedForATeamKeepTheirOrderInOpenMpi) {
  MPI_Op op = MPI_OP_NULL;
  MPI_Op_create(add, 1, &op);
  const ScopedVariable transports("TUTTI_TLS", "self");
  std::vector<int> sums = ints(40, [](int i) { return i; });
  std::vector<MPI_Request> requests(sums.size());
  for (int i = 0, done = 0; i < std::ssize(sums); ++i) {
    ASSERT_MPI(MPI_Iallreduce(MPI_IN_PLACE, &sums[i], 1, MPI_INT, i % 2 == 0 ? MPI_SUM : op, comm,
                              &requests[i]));
    for (int turn = 0; turn < 20 * rank; ++turn)
      MPI_Request_get_status(requests[0], &done, MPI_STATUS_IGNORE);
    if (rank > 0) sleep_ms(1);
  }
  ASSERT_MPI(MPI_Waitall(requests.size(), requests.data(), MPI_STATUSES_IGNORE));
  EXPECT_EQ(sums, ints(40, [&](int i) { return i * size; }));
  EXPECT_FALSE(had_a_team(comm));
  MPI_Op_free(&op);
}

// An alltoall, which waits for a team that cannot be made, and an alltoallw, which Tutti never
// sees.
struct TwoAlltoalls {
  int begin_first() {
    return MPI_Ialltoall(ones.data(), 1, MPI_INT, first.data(), 1, MPI_INT, comm, &requests[0]);
  }
  int begin_second() {
    return MPI_Ialltoallw(sevens.data(), ones.data(), places.data(), types.data(), second.data(),
                          ones.data(), places.data(), types.data(), comm, &requests[1]);
  }

  MPI_Comm comm;
  std::vector<int> places;
  ScopedVariable transports{"TUTTI_TLS", "self"};
  std::vector<int> ones = std::vector(places.size(), 1);
  std::vector<int> sevens = std::vector(places.size(), 7);
  std::vector<MPI_Datatype> types = std::vector(places.size(), MPI_INT);
  std::vector<int> first = std::vector(places.size(), 0);
  std::vector<int> second = first;
  MPI_Request requests[2] = {};
};

int place_of_int(int index) { return index * static_cast<int>(sizeof(int)); }

// Rank 0 begins the second before it learns that there is no team.
TEST_F(TakeOver, ACallThatHasWaitedForATeamIsNotTakenForOneThatWentAheadOfIt) {
  TwoAlltoalls calls{comm, ints(size, place_of_int)};
  ASSERT_MPI(calls.begin_first());
  if (rank != 0) ASSERT_MPI(MPI_Wait(&calls.requests[0], MPI_STATUS_IGNORE));
  ASSERT_MPI(calls.begin_second());
  ASSERT_MPI(MPI_Waitall(2, calls.requests, MPI_STATUSES_IGNORE));
  EXPECT_EQ(calls.first, calls.ones);
  EXPECT_EQ(calls.second, calls.sevens);
}

// On rank 0 it begins just as the progress of another thread gives Open MPI the call before it.
TEST_F(TakeOver, AThreadMayBeginACallWhileOneThatHasWaitedForATeamStarts) {
  TwoAlltoalls calls{comm, ints(size, place_of_int)};
  const auto on_a_thread = [](void* both) {
    std::thread(&TwoAlltoalls::begin_second, static_cast<TwoAlltoalls*>(both)).join();
  };
  ASSERT_MPI(calls.begin_first());
  if (rank == 0) {
    before_next_send_of_ints(on_a_thread, &calls);
  } else {
    ASSERT_MPI(calls.begin_second());
  }
  for (MPI_Request& each : calls.requests) ASSERT_MPI(MPI_Wait(&each, MPI_STATUS_IGNORE));
  EXPECT_EQ(calls.first, calls.ones);
  EXPECT_EQ(calls.second, calls.sevens);
}

TEST_F(TakeOver, OpenMpiRunsTheCallsForWhichATuneStringLeavesNoTransport) {
  const ScopedVariable transports("TUTTI_TLS", "shm");
  const ScopedVariable tune("TUTTI_TL_SHM_TUNE", "allreduce:1k-inf:0");
  const auto count_of = [](int call) { return call % 3 == 0 ? 1 : 1000; };
  std::deque<Ints> sums;
  std::vector<MPI_Request> requests(30);
  for (int i = 0, done = 0; i < std::ssize(requests); ++i) {
    sums.emplace_back(host_memory(), std::vector(count_of(i), i));
    ASSERT_MPI(MPI_Iallreduce(MPI_IN_PLACE, sums[i].data(), count_of(i), MPI_INT, MPI_SUM, comm,
                              &requests[i]));
    for (int turn = 0; turn < 20 * rank; ++turn)
      MPI_Request_get_status(requests[0], &done, MPI_STATUS_IGNORE);
  }
  ASSERT_MPI(MPI_Waitall(requests.size(), requests.data(), MPI_STATUSES_IGNORE));
  for (int i = 0; i < std::ssize(sums); ++i)
    EXPECT_EQ(sums[i].values(), std::vector(count_of(i), i * size));

  const Ints ones(rank == 1 ? device_memory() : host_memory(), std::vector(1000, 1));
  MPI_Request request = MPI_REQUEST_NULL;
  ASSERT_MPI(init("Allreduce", &request, MPI_IN_PLACE, ones.data(), 1000, MPI_INT, MPI_SUM, comm));
  for (int start = 0; start < 2; ++start) ASSERT_MPI(start_and_wait(&request));
  EXPECT_EQ(ones.values(), std::vector(1000, size * size));
  MPI_Request_free(&request);
  expect_statistics({"allreduce +shm/", "Open MPI: allreduce, 22 calls"});
}

TEST_F(TakeOver, APersistentInitDoesNotWaitForPeersToBeginAnEarlierCall) {
  for (const char* names : {"shm,self", "self"}) {
    const ScopedVariable transports("TUTTI_TLS", names);
    MPI_Comm other = duplicate();
    int sums[] = {1, 2};
    MPI_Request requests[2];
    if (rank == 1) MPI_Recv(nullptr, 0, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
    ASSERT_MPI(MPI_Iallreduce(MPI_IN_PLACE, &sums[0], 1, MPI_INT, MPI_SUM, other, &requests[0]));
    if (rank != 0) ASSERT_MPI(MPI_Wait(&requests[0], MPI_STATUS_IGNORE));
    ASSERT_MPI(init("Allreduce", &requests[1], MPI_IN_PLACE, &sums[1], 1, MPI_INT, MPI_SUM, other));
    if (rank == 0) MPI_Send(nullptr, 0, MPI_INT, 1, 0, other);
    ASSERT_MPI(MPI_Start(&requests[1]));
    ASSERT_MPI(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    EXPECT_THAT(sums, testing::ElementsAre(size, 2 * size));
    MPI_Request_free(&requests[1]);
    MPI_Comm_free(&other);
  }
}

}  // namespace
}  // namespace tutti::test
