// Collectives, messages and groups through the libnccl drop-in.
#include <array>
#include <numeric>

#include "tests/nccl/client.h"

namespace tutti::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

ncclResult_t as_nccl(const tutti_call_t& call, size_t count, ncclDataType_t type, ncclRedOp_t op,
                     ncclComm_t comm, cudaStream_t on) {
  void* const in = call.input.data;
  void* const out = call.output.data;
  switch (call.collective) {
    case TUTTI_ALLGATHER: return ncclAllGather(in, out, count, type, comm, on);
    case TUTTI_ALLREDUCE: return ncclAllReduce(in, out, count, type, op, comm, on);
    case TUTTI_BCAST: return ncclBroadcast(in, out, count, type, call.root, comm, on);
    case TUTTI_REDUCE: return ncclReduce(in, out, count, type, op, call.root, comm, on);
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
    case TUTTI_ALLTOALL: return ncclAlltoAll(in, out, count, type, comm, on);
    case TUTTI_GATHER: return ncclGather(in, out, count, type, call.root, comm, on);
    case TUTTI_SCATTER: return ncclScatter(in, out, count, type, call.root, comm, on);
#endif
    default: return ncclReduceScatter(in, out, count, type, op, comm, on);
  }
}

TEST_F(NcclDropIn, RunsEveryCollectiveTypeAndOpInAGraphAtOnceAndOnAStream) {
  constexpr tutti_type_t kTypes[] = {TUTTI_INT8,     TUTTI_UINT8,       TUTTI_INT32,
                                     TUTTI_UINT32,   TUTTI_INT64,       TUTTI_UINT64,
                                     TUTTI_FLOAT16,  TUTTI_FLOAT32,     TUTTI_FLOAT64,
                                     TUTTI_BFLOAT16, TUTTI_FLOAT8_E4M3, TUTTI_FLOAT8_E5M2};
  constexpr tutti_op_t kOps[] = {TUTTI_SUM, TUTTI_PROD, TUTTI_MAX, TUTTI_MIN, TUTTI_AVG};
  std::vector collectives{TUTTI_ALLGATHER, TUTTI_ALLREDUCE, TUTTI_BCAST, TUTTI_REDUCE,
                          TUTTI_REDUCE_SCATTER};
  if (NCCL_MINOR >= 28)
    collectives.insert(collectives.end(), {TUTTI_ALLTOALL, TUTTI_GATHER, TUTTI_SCATTER});
  for (const int size : {1, 3}) {
    on_devices(size, [&](Rank& rank) {
      const CommPtr comm = join_nccl(rank);
      const auto stream = new_stream();
      for (size_t each = 0; each < 120; ++each) {
        const auto type = static_cast<ncclDataType_t>(each / 10);
        auto op = static_cast<ncclRedOp_t>(each % 5);
        // Tests below have the two in which NCCL is not Tutti.
        if (type <= ncclUint64 ? op == ncclAvg : type >= ncclFloat8e4m3 && op == ncclProd)
          op = ncclSum;
        const tutti_collective_t collective =
            each % 2 == 0 ? TUTTI_ALLREDUCE : collectives[each / 2 % collectives.size()];
        TestCase problem({collective, 37, kTypes[type], kOps[op], size - 1}, rank.rank, size,
                         device_memory());
        const auto issue = [&] {
          EXPECT_NCCL(as_nccl(problem.call(), 37, type, op, comm.get(), stream->handle()));
        };
        const std::function<void()> run = each % 7 == 0 ? stream->capture(issue) : issue;
        run();
        stream->finish();
        EXPECT_TRUE(problem.solved()) << each;
      }
    });
  }
}

TEST_F(NcclDropIn, PreMulSumTakesEachRanksOwnScalarFromTheHostOrAtEachLaunchFromTheDevice) {
  on_devices(3, [](Rank& rank) {
    const CommPtr comm = join_nccl(rank);
    const auto stream = new_stream();
    cudaStream_t on = stream->handle();
    const DeviceArray<int> input({1, 2, 3});
    const DeviceArray<int> all(3, -1);
    const DeviceArray<int> at_root(3, -1);
    const DeviceArray<int> block(1, -1);
    const DeviceArray<int> on_device(1, 0);
    int on_host = rank.rank + 1;
    ncclRedOp_t early{};
    ncclRedOp_t late{};
    ASSERT_NCCL(
        ncclRedOpCreatePreMulSum(&early, &on_host, ncclInt, ncclScalarHostImmediate, comm.get()));
    ASSERT_NCCL(
        ncclRedOpCreatePreMulSum(&late, on_device.data(), ncclInt, ncclScalarDevice, comm.get()));
    on_host = 0;
    const auto replay = stream->capture([&] {
      ncclGroupStart();
      ncclReduce(input.data(), at_root.data(), 3, ncclInt, early, 1, comm.get(), on);
      ncclAllReduce(input.data(), all.data(), 3, ncclInt, early, comm.get(), on);
      ncclReduceScatter(input.data(), block.data(), 1, ncclInt, late, comm.get(), on);
      EXPECT_NCCL(ncclRedOpDestroy(early, comm.get()));
      EXPECT_NCCL(ncclGroupEnd());
    });
    for (const int factor : {10, 100}) {
      on_device.write({factor * rank.rank});
      replay();
      stream->finish();
      EXPECT_THAT(block.read(), ElementsAre(3 * factor * (rank.rank + 1)));
    }
    EXPECT_THAT(input.read(), ElementsAre(1, 2, 3));
    EXPECT_THAT(all.read(), ElementsAre(6, 12, 18));
    EXPECT_EQ(at_root.read(), rank.rank == 1 ? all.read() : std::vector(3, -1));
    for (const auto& [op, type] : {std::pair(early, ncclInt), {late, ncclFloat}}) {
      EXPECT_EQ(ncclAllReduce(all.data(), all.data(), 3, type, op, comm.get(), on),
                ncclInvalidArgument);
    }
  });
}

TEST_F(NcclDropIn, AnAverageOfIntegersWrapsAsNcclsDoesAndFloat8HasAProduct) {
  on_devices(2, [](Rank& rank) {
    const CommPtr comm = join_nccl(rank);
    const auto stream = new_stream();
    const auto mine = [&](int first, int second) {
      return static_cast<int8_t>(rank.rank == 0 ? first : second);
    };
    const DeviceArray<int8_t> numbers({mine(100, 100), mine(-3, 0), mine(3, 4)});
    // In E4M3: 2 x 3 = 6, and 448 x 2 saturates.
    const DeviceArray<int8_t> floats(std::vector{mine(0x40, 0x44), mine(0x7e, 0x40)});
    const DeviceArray<int8_t> product(1, 0);
    EXPECT_NCCL(ncclAllReduce(numbers.data(), numbers.data(), 3, ncclInt8, ncclAvg, comm.get(),
                              stream->handle()));
    EXPECT_NCCL(ncclReduceScatter(floats.data(), product.data(), 1, ncclFloat8e4m3, ncclProd,
                                  comm.get(), stream->handle()));
    stream->finish();
    EXPECT_THAT(numbers.read(), ElementsAre(-28, -1, 3));
    EXPECT_THAT(product.read(), ElementsAre(mine(0x4c, 0x7e)));
  });
}

TEST_F(NcclDropIn, RanksMayDifferInTheTypeOfACopyAndInTheirEmptyCalls) {
  on_devices(2, [](Rank& rank) {
    const CommPtr comm = join_nccl(rank);
    const auto stream = new_stream();
    const DeviceArray<int> values(2, rank.rank + 5);
    if (rank.rank == 0) {
      EXPECT_NCCL(ncclAllGather(nullptr, nullptr, 0, ncclInt, comm.get(), stream->handle()));
      EXPECT_NCCL(ncclSend(nullptr, 0, ncclInt, 1, comm.get(), stream->handle()));
    }
    EXPECT_NCCL(ncclBcast(values.data(), rank.rank == 0 ? 2 : 8,
                          rank.rank == 0 ? ncclInt : ncclChar, 1, comm.get(), stream->handle()));
    stream->finish();
    EXPECT_THAT(values.read(), Each(6));
  });
}

// The ring's receive overwrites what its send sends, and the input comes late on another stream.
TEST_F(NcclDropIn, NestedGroupsSpanCommunicatorsAndStreamsAndStartAtTheOutermostEnd) {
  on_devices(3, [](Rank& rank) {
    const CommPtr first = join_nccl(rank);
    const CommPtr second = join_nccl(rank);
    const auto main = new_stream();
    const auto side = new_stream();
    const DeviceArray<int> mine(1, rank.rank + 1);
    const DeviceArray<int> sum(1, 0);
    const DeviceArray<int> ring(1, -1);
    const DeviceArray<int> all(3, 0);
    ncclGroupStart();
    ncclGroupStart();
    ncclAllReduce(mine.data(), sum.data(), 1, ncclInt, ncclSum, first.get(), main->handle());
    ncclRecv(ring.data(), 1, ncclInt, (rank.rank + 2) % 3, first.get(), side->handle());
    ncclAllGather(mine.data(), all.data(), 1, ncclInt, second.get(), main->handle());
    EXPECT_NCCL(ncclGroupEnd());
    main->finish();
    EXPECT_THAT(sum.read(), ElementsAre(0));
    ncclSend(ring.data(), 1, ncclInt, (rank.rank + 1) % 3, first.get(), side->handle());
    side->delay(50);
    side->copy(ring.data(), mine.data(), sizeof(int));
    EXPECT_NCCL(ncclGroupEnd());
    side->finish();
    EXPECT_THAT(ring.read(), ElementsAre((rank.rank + 2) % 3 + 1));
    main->finish();
    EXPECT_THAT(sum.read(), ElementsAre(6));
    EXPECT_THAT(all.read(), ElementsAre(1, 2, 3));
  });
}

TEST_F(NcclDropIn, AGroupHoldsMoreMessagesThanARequest) {
  constexpr int kEach = 200;
  on_devices(3, [](Rank& rank) {
    const CommPtr comm = join_nccl(rank);
    const auto stream = new_stream();
    std::vector<int> numbers(size_t{3} * kEach);
    std::iota(numbers.begin(), numbers.end(), 1000 * rank.rank);
    const DeviceArray<int> sent(numbers);
    const DeviceArray<int> received(numbers.size(), -1);
    ncclGroupStart();
    for (int i = 0; i < 3 * kEach; ++i)
      ncclSend(sent.data() + i, 1, ncclInt, i / kEach, comm.get(), stream->handle());
    for (int i = 0; i < 3 * kEach; ++i) {
      ncclRecv(received.data() + i, 1, ncclInt, i / kEach, comm.get(), stream->handle());
      numbers[i] = 1000 * (i / kEach) + kEach * rank.rank + i % kEach;
    }
    EXPECT_NCCL(ncclGroupEnd());
    stream->finish();
    EXPECT_EQ(received.read(), numbers);
  });
}

// Rank 1 takes no part.
TEST_F(NcclDropIn, CapturesAPairsFirstMessage) {
  on_devices(3, [](Rank& rank) {
    const CommPtr comm = join_nccl(rank);
    const auto stream = new_stream();
    const DeviceArray<int> value(1, rank.rank);
    if (rank.rank == 1) return;
    const auto issue = [&] {
      EXPECT_NCCL(rank.rank == 0
                      ? ncclRecv(value.data(), 1, ncclInt, 2, comm.get(), stream->handle())
                      : ncclSend(value.data(), 1, ncclInt, 0, comm.get(), stream->handle()));
    };
    const auto replay = stream->capture(issue);
    replay();
    stream->finish();
    EXPECT_THAT(value.read(), ElementsAre(2));
  });
}

// With TUTTI_CHECK, each collective waits on the host for the other ranks.
TEST_F(NcclDropIn, OneThreadDrivesAllRanks) {
  // Ranks that share a GPU and a process need a hardware queue each, and MPS gives few.
  const ScopedVariable queues("CUDA_DEVICE_MAX_CONNECTIONS", "32");
  for (const char* checks : {"0", "1"}) {
    const ScopedVariable check("TUTTI_CHECK", checks);
    on_devices(1, [](Rank& /*process*/) {
      const int devices[] = {0, 1 % gpu_count(), 2 % gpu_count()};
      ncclComm_t comms[3];
      ncclComm_t reversed[3];
      ASSERT_NCCL(ncclCommInitAll(comms, 3, devices));
      std::vector<std::unique_ptr<Stream>> streams;
      std::vector<DeviceArray<int>> values;
      ncclGroupStart();
      for (int rank = 0; rank < 3; ++rank) {
        make_current(devices[rank]);
        streams.push_back(new_stream());
        values.emplace_back(3, rank + 1);
        ncclCommSplit(comms[rank], 7, -rank, &reversed[rank], nullptr);
      }
      ASSERT_NCCL(ncclGroupEnd());
      ncclGroupStart();
      for (int rank = 0; rank < 3; ++rank) {
        int* const data = values[rank].data();
        cudaStream_t stream = streams[rank]->handle();
        ncclAllReduce(data, data, 1, ncclInt, ncclSum, comms[rank], stream);
        ncclSend(data + 1, 1, ncclInt, (rank + 1) % 3, comms[rank], stream);
        ncclRecv(data + 1, 1, ncclInt, (rank + 2) % 3, comms[rank], stream);
        ncclBcast(data + 2, 1, ncclInt, 0, reversed[rank], stream);
      }
      ASSERT_NCCL(ncclGroupEnd());
      // A failed call holds its stream until the abort.
      std::jthread watchdog([&](const std::stop_token& stop) {
        const std::array all{comms[0], comms[1], comms[2], reversed[0], reversed[1], reversed[2]};
        const auto is_sound = [](ncclComm_t each) { return outcome_of(each) == ncclSuccess; };
        while (!stop.stop_requested() && std::ranges::all_of(all, is_sound)) sleep_ms(1);
        if (!stop.stop_requested()) std::ranges::for_each(all, ncclCommAbort);
      });
      for (const auto& each : streams) each->finish();
      watchdog = {};
      for (int rank = 0; rank < 3; ++rank) {
        EXPECT_THAT(values[rank].read(), ElementsAre(6, (rank + 2) % 3 + 1, 3));
        EXPECT_NCCL(ncclCommDestroy(comms[rank]));
        EXPECT_NCCL(ncclCommDestroy(reversed[rank]));
      }
    });
  }
}

TEST_F(NcclDropIn, ABadArgumentGetsNcclsStatusAndFailsItsGroup) {
  on_devices(1, [](Rank& rank) {
    const CommPtr owner = join_nccl(rank);
    ncclComm_t comm = owner.get();
    const auto stream = new_stream();
    cudaStream_t on = stream->handle();
    const DeviceArray<int> values(std::vector{1, 2});
    int* const data = values.data();
    ncclComm_t made = nullptr;
    ncclUniqueId id{};
    ncclConfig_t bare{};
    ncclConfig_t odd = NCCL_CONFIG_INITIALIZER;
    odd.blocking = 2;
    int number = gpu_count();
    EXPECT_THAT((std::vector{
                    ncclAllReduce(data, data, 1, ncclInt, ncclSum, nullptr, on),
                    ncclAllReduce(data, data, 1, ncclNumTypes, ncclSum, comm, on),
                    ncclAllReduce(data, data, 1, ncclInt, ncclNumOps, comm, on),
                    ncclAllReduce(nullptr, data, 1, ncclInt, ncclSum, comm, on),
                    ncclAllGather(data, data, SIZE_MAX, ncclInt, comm, on),
                    ncclBcast(data, 1, ncclInt, 1, comm, on),
                    ncclSend(data, 1, ncclInt, -1, comm, on),
                    ncclRedOpDestroy(ncclSum, comm),
                    ncclGetUniqueId(nullptr),
                    ncclGetVersion(nullptr),
                    ncclCommInitRank(nullptr, 1, id, 0),
                    ncclCommInitRank(&made, 2, id, 2),
                    ncclCommInitRankConfig(&made, 1, id, 0, &bare),
                    ncclCommInitRankConfig(&made, 1, id, 0, &odd),
                    ncclCommInitRankScalable(&made, 1, 0, 2, &id, nullptr),
                    ncclCommInitAll(&made, -1, nullptr),
                    ncclCommInitAll(&made, 1, &number),
                    ncclCommSplit(comm, 0, 0, nullptr, nullptr),
                    ncclCommShrink(comm, &number, 0, &made, nullptr, 0),
                    ncclCommCount(comm, nullptr),
                    ncclCommCount(nullptr, &number),
                    ncclCommGetAsyncError(comm, nullptr),
                }),
                Each(ncclInvalidArgument));
    EXPECT_THAT((std::vector{ncclGroupEnd(), ncclSend(data, 1, ncclInt, 0, comm, on),
                             ncclCommDeregister(comm, data)}),
                Each(ncclInvalidUsage));
    EXPECT_THAT((std::vector{ncclCommDestroy(nullptr), ncclCommAbort(nullptr),
                             ncclCommFinalize(nullptr), ncclMemFree(nullptr)}),
                Each(ncclSuccess));

    ncclGroupStart();
    EXPECT_NCCL(ncclAllGather(data, data + 1, 1, ncclInt, comm, on));
    EXPECT_EQ(ncclBcast(data, 1, ncclInt, 9, comm, on), ncclInvalidArgument);
    EXPECT_EQ(ncclGroupEnd(), ncclInvalidArgument);
    EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr("ncclBcast: root is 9"));
    stream->finish();
    EXPECT_THAT(values.read(), ElementsAre(1, 2));
    EXPECT_EQ(sum_over(comm, 4), 4);
  });
}

}  // namespace
}  // namespace tutti::test
