// How the drop-in's communicators form, fail and end, and their windows.
#include <future>

#include "tests/nccl/client.h"

// An older nccl.h lacks these.
extern "C" {
// NOLINTBEGIN(readability-identifier-naming, readability-redundant-declaration)
ncclResult_t ncclCommRevoke(ncclComm_t, int);
ncclResult_t ncclCommGetUniqueId(ncclComm_t, ncclUniqueId*);
ncclResult_t ncclCommGrow(ncclComm_t, int, const ncclUniqueId*, int, ncclComm_t*, ncclConfig_t*);
ncclResult_t ncclWinGetUserPtr(ncclComm_t, ncclWindow_t, void**);
// NOLINTEND(readability-identifier-naming, readability-redundant-declaration)
}

namespace tutti::test {
namespace {

ncclConfig_t non_blocking() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return config;
}

std::pair<int, int> place_in(ncclComm_t comm) {
  std::pair place(-1, -1);
  EXPECT_NCCL(ncclCommUserRank(comm, &place.first));
  EXPECT_NCCL(ncclCommCount(comm, &place.second));
  return place;
}

// Rank 1 comes to each step only after rank 0 has found it in progress.
TEST_F(NcclDropIn, ANonBlockingCommunicatorWaitsForNoPeer) {
  on_devices(2, [](Rank& rank) {
    const ncclUniqueId id = shared_id(rank, /*maker=*/1);
    const auto stream = new_stream();
    const DeviceArray<int> value(1, rank.rank);
    ncclComm_t comm = nullptr;
    ncclComm_t child = nullptr;
    ncclConfig_t config = non_blocking();
    const auto in_turn = [&](const std::function<ncclResult_t()>& step) {
      if (rank.rank == 1) rank.meet();
      EXPECT_EQ(step(), ncclInProgress);
      if (rank.rank == 0) {
        ncclResult_t state = ncclSuccess;
        EXPECT_NCCL(ncclCommGetAsyncError(comm, &state));
        EXPECT_EQ(state, ncclInProgress);
        EXPECT_EQ(ncclBcast(value.data(), 1, ncclInt, 0, comm, stream->handle()),
                  ncclInvalidArgument);
        EXPECT_EQ(ncclCommDestroy(comm), ncclInvalidArgument);
        rank.meet();
      }
      EXPECT_NCCL(outcome_of(comm));
    };
    in_turn([&] { return ncclCommInitRankConfig(&comm, 2, id, rank.rank, &config); });
    in_turn([&] { return ncclCommSplit(comm, 0, -rank.rank, &child, nullptr); });
    EXPECT_EQ(place_in(child), std::pair(1 - rank.rank, 2));
    rank.rank == 0 ? ncclRecv(value.data(), 1, ncclInt, 0, child, stream->handle())
                   : ncclSend(value.data(), 1, ncclInt, 1, child, stream->handle());
    EXPECT_NCCL(outcome_of(child));
    stream->finish();
    EXPECT_EQ(value.read().front(), 1);
    for (ncclComm_t each : {child, comm}) {
      EXPECT_EQ(ncclCommFinalize(each), ncclInProgress);
      EXPECT_NCCL(outcome_of(each));
      EXPECT_EQ(ncclCommFinalize(each), ncclInvalidArgument);
      EXPECT_NCCL(ncclCommDestroy(each));
      EXPECT_EQ(ncclCommDestroy(each), ncclInvalidArgument);
    }
  });
}

TEST_F(NcclDropIn, AnAbortEndsASetUpThatWaitsAndThePeersHearOfIt) {
  on_devices(2, [](Rank& rank) {
    ncclComm_t comm = nullptr;
    ncclConfig_t config = non_blocking();
    EXPECT_EQ(ncclCommInitRankConfig(&comm, 3, shared_id(rank, 1), rank.rank, &config),
              ncclInProgress);
    if (rank.rank == 1) {
      EXPECT_EQ(outcome_of(comm), ncclRemoteError);
      EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr("rank 0 has left"));
    }
    EXPECT_NCCL(ncclCommAbort(comm));
    rank.meet();
  });
}

// The two have different ids, and would each wait for a rank that never comes.
TEST_F(NcclDropIn, AnAbortEndsAllSetUpsOfItsGroup) {
  on_devices(1, [](Rank& rank) {
    ncclComm_t comms[2] = {};
    ncclConfig_t config = non_blocking();
    ncclGroupStart();
    for (ncclComm_t& each : comms) ncclCommInitRankConfig(&each, 2, shared_id(rank), 0, &config);
    EXPECT_EQ(ncclGroupEnd(), ncclInProgress);
    EXPECT_NCCL(ncclCommAbort(comms[1]));
    EXPECT_EQ(outcome_of(comms[0]), ncclInvalidUsage);
    EXPECT_NCCL(ncclCommAbort(comms[0]));
  });
}

TEST_F(NcclDropIn, ARankThatNeverJoinsIsNamed) {
  const ScopedVariable deadline("TUTTI_TIMEOUT", "1");
  on_devices(1, [](Rank& rank) {
    ncclComm_t comm = nullptr;
    EXPECT_EQ(ncclCommInitRank(&comm, 2, shared_id(rank), 0), ncclRemoteError);
    EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr("rank 1, which has not joined"));
    EXPECT_NCCL(ncclCommAbort(comm));
  });
}

TEST_F(NcclDropIn, AnAbortFromAnotherThreadLetsTheStreamGoOn) {
  on_devices(2, [](Rank& rank) {
    ncclComm_t comm = join_nccl(rank).release();
    const auto stream = new_stream();
    const DeviceArray<int> value(1, 1);
    const auto reduce = [&] {
      return ncclAllReduce(value.data(), value.data(), 1, ncclInt, ncclSum, comm, stream->handle());
    };
    if (rank.rank == 1) {
      EXPECT_EQ(error_of(comm), ncclRemoteError);
      EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr("rank 0"));
      EXPECT_NCCL(ncclCommAbort(comm));
      return;
    }
    EXPECT_NCCL(reduce());
    std::jthread watchdog([&] { EXPECT_NCCL(ncclCommAbort(comm)); });
    stream->finish();
    watchdog.join();
    EXPECT_EQ(reduce(), ncclInvalidArgument);
  });
}

// As PyTorch ends its communicators at exit.
TEST_F(NcclDropIn, AnAbortWithNothingUnderWayIsNoErrorForThePeers) {
  on_devices(2, [](Rank& rank) {
    CommPtr comm = join_nccl(rank);
    EXPECT_EQ(sum_over(comm.get(), 1), 2);
    if (rank.rank == 0) EXPECT_NCCL(ncclCommAbort(comm.release()));
    rank.meet();
    if (rank.rank == 1) EXPECT_NCCL(outcome_of(comm.get()));
    EXPECT_NCCL(ncclCommDestroy(comm.release()));
  });
}

TEST_F(NcclDropIn, AMismatchedLateOrDepartedRankIsNamed) {
  enum Fault { mismatched, late, departed };
  for (const auto& [fault, result, words] :
       {std::tuple(mismatched, ncclInvalidUsage, "count.*rank 1|rank 1.*count"),
        {late, ncclRemoteError, "waited 2 s for rank 1"},
        {departed, ncclRemoteError, "needs rank 1"}}) {
    const ScopedVariable deadline("TUTTI_TIMEOUT", fault == late ? "2" : "30");
    on_devices(2, [&, fault = fault, result = result, words = words](Rank& rank) {
      const auto stream = new_stream();
      const DeviceArray<int> values(2, 1);
      rank.meet();
      CommPtr comm = join_nccl(rank);
      if (rank.rank == 0 || fault == mismatched) {
        ncclAllReduce(values.data(), values.data(), rank.rank + 1, ncclInt, ncclSum, comm.get(),
                      stream->handle());
      } else if (fault == departed) {
        comm.reset();
      }
      const auto finished = std::async(std::launch::async, [&] { stream->finish(); });
      if (rank.rank == 0) {
        EXPECT_EQ(error_of(comm.get()), result);
        EXPECT_THAT(ncclGetLastError(nullptr), testing::ContainsRegex(words));
        EXPECT_EQ(ncclBcast(values.data(), 1, ncclInt, 0, comm.get(), stream->handle()), result);
        // Or the program would take the call's output for good.
        EXPECT_EQ(finished.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
      }
      rank.meet();
      EXPECT_NCCL(ncclCommAbort(comm.release()));
    });
  }
}

TEST_F(NcclDropIn, SplitsShrinksAndGrows) {
  on_devices(4, [](Rank& rank) {
    const CommPtr world = join_nccl(rank);
    ncclComm_t made = nullptr;
    int last = 3;
    ASSERT_NCCL(ncclCommSplit(world.get(), rank.rank == last ? NCCL_SPLIT_NOCOLOR : rank.rank % 2,
                              -rank.rank, &made, nullptr));
    const CommPtr half = owned(made);
    EXPECT_EQ(half == nullptr, rank.rank == last);
    if (rank.rank % 2 == 0) EXPECT_EQ(place_in(half.get()), std::pair(1 - rank.rank / 2, 2));
    if (half) EXPECT_EQ(sum_over(half.get(), rank.rank), rank.rank == 1 ? 1 : 2);

    made = nullptr;
    if (rank.rank != last) ASSERT_NCCL(ncclCommShrink(world.get(), &last, 1, &made, nullptr, 0));
    const CommPtr rest = owned(made);
    if (rest) EXPECT_EQ(sum_over(rest.get(), 1), 3);

    ncclUniqueId id{};
    if (rank.rank == 1) EXPECT_NCCL(ncclCommGetUniqueId(rest.get(), &id));
    ASSERT_OK(tutti_bcast(rank.team().get(), &id, &id, sizeof id, TUTTI_UINT8, 1, kNoStream));
    ASSERT_NCCL(ncclCommGrow(rest.get(), 4, rank.rank % 2 == 1 ? &id : nullptr, rest ? -1 : last,
                             &made, nullptr));
    EXPECT_EQ(place_in(made), std::pair(rank.rank, 4));
    EXPECT_EQ(sum_over(owned(made).get(), 1), 4);
  });
}

// As between hosts that have no UCX.
TEST_F(NcclDropIn, SplitsWhereNothingServesHostMemory) {
  const ScopedVariable transports("TUTTI_TLS", "cuda");
  on_devices(2, [](Rank& rank) {
    const CommPtr world = join_nccl(rank);
    ncclComm_t made = nullptr;
    ASSERT_NCCL(ncclCommSplit(world.get(), 0, -rank.rank, &made, nullptr));
    EXPECT_EQ(place_in(owned(made).get()), std::pair(1 - rank.rank, 2));
  });
}

TEST_F(NcclDropIn, TheOthersGoOnWithoutARankThatIsStuck) {
  for (const bool revokes : {false, true}) {
    on_devices(3, [&](Rank& rank) {
      ncclComm_t world = join_nccl(rank).release();
      const auto stream = new_stream();
      const DeviceArray<int> value(1, 1);
      int stuck = 0;
      ncclComm_t rest = nullptr;
      const auto reduce = [&] {
        return ncclAllReduce(value.data(), value.data(), 1, ncclInt, ncclSum, world,
                             stream->handle());
      };
      if (rank.rank != stuck) EXPECT_NCCL(reduce());
      rank.meet();
      if (revokes) {
        EXPECT_NCCL(ncclCommRevoke(world, 0));
        EXPECT_NCCL(outcome_of(world));
        EXPECT_EQ(reduce(), ncclInvalidUsage);
        EXPECT_NCCL(ncclCommSplit(world, rank.rank == stuck ? -1 : 0, 0, &rest, nullptr));
      } else if (rank.rank != stuck) {
        EXPECT_NCCL(ncclCommShrink(world, &stuck, 1, &rest, nullptr, NCCL_SHRINK_ABORT));
      }
      stream->finish();
      if (rank.rank != stuck) EXPECT_EQ(sum_over(owned(rest).get(), rank.rank), 3);
      EXPECT_NCCL(rank.rank == stuck ? ncclCommAbort(world) : ncclCommDestroy(world));
    });
  }
}

// The ranks deregister at different points among their calls.
TEST_F(NcclDropIn, WindowsServeCollectivesAndEndLocally) {
  constexpr size_t kCount = size_t{1} << 20;
  on_devices(2, [](Rank& rank) {
    const CommPtr comm = join_nccl(rank);
    const auto stream = new_stream();
    for (int round = 1; round <= 3; ++round) {
      void* data = nullptr;
      void* found = nullptr;
      ncclWindow_t window = nullptr;
      std::vector<int> values(kCount, round + rank.rank);
      ASSERT_NCCL(ncclMemAlloc(&data, kCount * sizeof(int)));
      ASSERT_NCCL(ncclCommRegister(comm.get(), data, kCount * sizeof(int), &found));
      EXPECT_NCCL(ncclCommDeregister(comm.get(), found));
      ASSERT_NCCL(ncclCommWindowRegister(comm.get(), data, kCount * sizeof(int), &window,
                                         NCCL_WIN_COLL_SYMMETRIC));
      EXPECT_NCCL(ncclWinGetUserPtr(comm.get(), window, &found));
      EXPECT_EQ(found, data);
      device_memory().copy(data, values.data(), kCount * sizeof(int));
      if (rank.rank == 0) EXPECT_NCCL(ncclCommWindowDeregister(comm.get(), window));
      EXPECT_NCCL(
          ncclAllReduce(data, data, kCount, ncclInt, ncclSum, comm.get(), stream->handle()));
      stream->finish();
      if (rank.rank == 1) EXPECT_NCCL(ncclCommWindowDeregister(comm.get(), window));
      device_memory().copy(values.data(), data, kCount * sizeof(int));
      EXPECT_TRUE(values == std::vector(kCount, 2 * round + 1));
      EXPECT_EQ(ncclCommWindowDeregister(comm.get(), window), ncclInvalidArgument);
      EXPECT_NCCL(ncclMemFree(data));
    }
  });
}

}  // namespace
}  // namespace tutti::test
