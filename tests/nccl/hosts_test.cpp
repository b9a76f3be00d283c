// The drop-in between hosts, where the model's GPUs talk through UCX.
#include "tests/hosts/hosts.h"

#include <filesystem>

#include "tests/nccl/client.h"

namespace tutti::test {
namespace {

using NcclDropInAcrossHosts = HostsTest;

TEST_F(NcclDropInAcrossHosts, FormsSplitsAndCapturesAFirstMessage) {
  if (!TUTTI_BUILT_WITH_UCX) GTEST_SKIP() << "this build has no UCX";
  const ScopedVariable interface("NCCL_SOCKET_IFNAME", "^lo,docker");
  const ScopedVariable same_for_the_courier("TUTTI_INTERFACE", "eth0");
  const ScopedVariable transports("TUTTI_TLS", "^nccl");  // its model is for threads
  const ScopedVariable deadline("TUTTI_TIMEOUT", "30");
  on_hosts({0, 1, 1}, [](Rank& rank) {
    use_device(rank.rank);
    const TeamPtr courier = Rank::join(tutti_team_defaults());
    unsetenv("TUTTI_INTERFACE");
    ncclUniqueId id{};
    if (rank.rank == 1) EXPECT_NCCL(ncclGetUniqueId(&id));
    ASSERT_OK(tutti_bcast(courier.get(), &id, &id, sizeof id, TUTTI_UINT8, 1, kNoStream));
    ncclComm_t comm = nullptr;
    ASSERT_NCCL(ncclCommInitRank(&comm, 3, id, rank.rank));
    const CommPtr world = owned(comm);
    EXPECT_EQ(sum_over(world.get(), rank.rank), 3);
    ASSERT_NCCL(ncclCommSplit(world.get(), rank.rank % 2, 0, &comm, nullptr));
    EXPECT_EQ(sum_over(owned(comm).get(), rank.rank), rank.rank == 1 ? 1 : 2);

    const auto stream = new_stream();
    const DeviceArray<int> ring(2, rank.rank);
    stream->capture([&] {
      ncclGroupStart();
      ncclSend(ring.data(), 1, ncclInt, (rank.rank + 1) % 3, world.get(), stream->handle());
      ncclRecv(ring.data() + 1, 1, ncclInt, (rank.rank + 2) % 3, world.get(), stream->handle());
      EXPECT_NCCL(ncclGroupEnd());
    })();
    stream->finish();
    EXPECT_EQ(ring.read().back(), (rank.rank + 2) % 3);
  });
}

TEST_F(NcclDropInAcrossHosts, NcclsVariablePicksTheAddressFamilyOfAnId) {
  if (!std::filesystem::exists("/proc/net/if_inet6")) GTEST_SKIP() << "this kernel has no IPv6";
  const ScopedVariable family("NCCL_SOCKET_FAMILY", "af_inet6 ");
  on_hosts({0}, [](Rank& /*rank*/) {
    configure("address add fd07::1/64 dev eth0 nodad\n");
    ncclUniqueId id{};
    EXPECT_NCCL(ncclGetUniqueId(&id));
    EXPECT_THAT(listening_addresses(), testing::ElementsAre("[fd07::1]"));
  });
}

}  // namespace
}  // namespace tutti::test
