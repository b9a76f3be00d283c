// MPI_Comm_idup, on four ranks or more. Open MPI alone hangs where one crosses another call.
#include "tests/mpi/case.h"
#include "tests/mpi/hidden.h"

namespace tutti::test {
namespace {

class Idups : public MpiCase {
 protected:
  void TearDown() override {
    if (HasFatalFailure()) MPI_Abort(MPI_COMM_WORLD, 1);
    if (parent != MPI_COMM_NULL) MPI_Comm_free(&parent);
    expect_statistics({});
  }

  // Between the first so many ranks and the others.
  void connect(int first) {
    if (parent != MPI_COMM_NULL) MPI_Comm_free(&parent);
    MPI_Comm group = MPI_COMM_NULL;
    ASSERT_MPI(MPI_Comm_split(comm, rank < first, 0, &group));
    ASSERT_MPI(MPI_Intercomm_create(group, 0, comm, rank < first ? first : 0, 0, &parent));
    MPI_Comm_free(&group);
  }

  void keep_together() { ASSERT_MPI(MPI_Comm_dup(comm, &parent)); }

  // Each rank lets its idups get a different way ahead of the next, and has taken other numbers, so
  // that their searches take several rounds.
  void duplicate(int count, int round, const std::function<void()>& meanwhile = [] {}) {
    std::vector<MPI_Comm> own(8);
    for (MPI_Comm& each : own) MPI_Comm_dup(MPI_COMM_SELF, &each);
    for (int i = (rank + round) % 3; i < std::ssize(own); i += 3) MPI_Comm_free(&own[i]);

    std::vector<MPI_Comm> copies(count);
    std::vector<MPI_Request> requests(count);
    for (int i = 0, done = 0; i < count; ++i) {
      ASSERT_MPI(MPI_Comm_idup(parent, &copies[i], &requests[i]));
      for (int turn = 0; turn < 10 * ((rank + round) % 4); ++turn)
        MPI_Request_get_status(requests[i], &done, MPI_STATUS_IGNORE);
    }
    meanwhile();
    ASSERT_MPI(MPI_Waitall(count, requests.data(), MPI_STATUSES_IGNORE));
    for (int i = 0; i < count; ++i) expect_to_work_and_free(copies[i], i + 1);
    for (MPI_Comm& each : own) {
      if (each != MPI_COMM_NULL) MPI_Comm_free(&each);
    }
  }

  static void expect_to_work_and_free(MPI_Comm& copy, int number) {
    int others = 0;
    int sum = 0;
    int is_inter = 0;
    MPI_Comm_test_inter(copy, &is_inter);
    (is_inter != 0 ? MPI_Comm_remote_size : MPI_Comm_size)(copy, &others);
    ASSERT_MPI(MPI_Allreduce(&number, &sum, 1, MPI_INT, MPI_SUM, copy));
    EXPECT_EQ(sum, number * others);
    MPI_Comm_free(&copy);
  }

  MPI_Comm parent = MPI_COMM_NULL;
};

TEST_F(Idups, OneEndsBesideTheProgramsOwnCalls) {
  for (const int first : {2, 1}) {
    connect(first);
    for (int round = 0; round < 8; ++round)
      duplicate(1, round, [&] { EXPECT_EQ(sum_of_ones(comm), size); });
  }
}

TEST_F(Idups, SeveralEndThoughTheRanksDifferInTheirPace) {
  NEEDS_THE_COMPONENT();
  for (const int first : {2, 1}) {
    connect(first);
    for (int round = 0; round < 12; ++round) duplicate(4, round);
  }
}

TEST_F(Idups, SeveralOfAnIntracommunicatorEndBesideItsNonBlockingCalls) {
  NEEDS_THE_COMPONENT();
  keep_together();
  for (int round = 0; round < 12; ++round) {
    duplicate(4, round, [&] {
      int below = 1;
      MPI_Request request = MPI_REQUEST_NULL;
      ASSERT_MPI(MPI_Iscan(MPI_IN_PLACE, &below, 1, MPI_INT, MPI_SUM, parent, &request));
      EXPECT_EQ(sum_of_ones(parent, false), size);
      ASSERT_MPI(MPI_Wait(&request, MPI_STATUS_IGNORE));
      EXPECT_EQ(below, rank + 1);
    });
  }
}

// A quarter of the ranks make no progress between the two.
TEST_F(Idups, ABlockingDupDoesNotOvertakeThem) {
  NEEDS_THE_COMPONENT();
  keep_together();
  for (int round = 0; round < 12; ++round) {
    MPI_Comm other = MPI_COMM_NULL;
    duplicate(1 + round % 3, round, [&] { ASSERT_MPI(MPI_Comm_dup(parent, &other)); });
    expect_to_work_and_free(other, 9);
  }
}

TEST_F(Idups, SeveralEndBesideBlockingCallsOnTheIntercommunicator) {
  NEEDS_THE_COMPONENT();
  connect(2);
  for (int round = 0; round < 8; ++round) {
    duplicate(3, round, [&] {
      ASSERT_MPI(MPI_Barrier(parent));
      MPI_Comm other = MPI_COMM_NULL;
      ASSERT_MPI(round % 2 == 0 ? MPI_Comm_dup(parent, &other)
                                : MPI_Comm_split(parent, rank % 2, 0, &other));
      expect_to_work_and_free(other, 9);
    });
  }
}

// A merge has only an idup's last steps. Across hosts, han makes a split that has only the first.
TEST_F(Idups, SeveralEndAfterAMergeOrASplitOfTheHiddenCommunicator) {
  NEEDS_THE_COMPONENT();
  connect(2);
  for (int round = 0; round < 4; ++round) {
    MPI_Comm other = MPI_COMM_NULL;
    ASSERT_MPI(round % 2 == 0 ? MPI_Intercomm_merge(parent, 0, &other)
                              : MPI_Comm_split(hidden_communicator_of(parent), 0, 0, &other));
    MPI_Comm_free(&other);
    duplicate(3, round);
  }
}

}  // namespace
}  // namespace tutti::test
