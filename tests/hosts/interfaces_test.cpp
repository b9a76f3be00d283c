// Hosts with several interfaces, of which some lead nowhere.
#include <fmt/core.h>
#include <sched.h>
#include <sys/mount.h>

#include <filesystem>
#include <fstream>

#include "tests/harness/test_case.h"
#include "tests/hosts/hosts.h"
#include "tests/topo/scratch.h"
#include "tl/ucx/devices.h"

namespace tutti::test {
namespace {

using InterfacesOfHosts = HostsTest;

// As a bridge with a container on it, it has a carrier.
void add_dead_end(const std::string& name, const std::string& address) {
  configure(
      fmt::format("link add name {0} up type veth peer name {0}-end\nlink set {0}-end up\n"
                  "address add {1} dev {0}\nlink show {0}\n",
                  name, address));
}

TeamPtr team_of_an_id(Rank& rank, SharedAllgather& courier) {
  tutti_team_options_t options = courier.options_for(rank);
  std::vector<tutti_id_t> ids(rank.size);
  tutti_id_t id{};
  if (rank.rank == 0) EXPECT_OK(tutti_id_create_for_hosts(nullptr, &id));
  options.bootstrap.start(options.bootstrap.context, &id, ids.data(), sizeof id);
  options.bootstrap = {};
  options.id = ids.data();
  return Rank::join(options);
}

TEST_F(InterfacesOfHosts, AnAddressThatEveryHostHasIsLeftAlone) {
  SharedAllgather allgather;
  on_hosts({0, 1}, [&](Rank& rank) {
    add_dead_end("docker0", "172.17.0.1/16");
    add_dead_end("bmc0", "192.168.7.2/24");
    rank.meet();
    expect_sum(world(), "ucx/");
    expect_sum(Rank::join(allgather.options_for(rank)), "ucx/");
    expect_sum(team_of_an_id(rank, allgather), "ucx/");
  });
}

TEST_F(InterfacesOfHosts, TheFirstIsPassedOverWhereItDoesNotReachEveryHost) {
  for (const Link link : {Link::has_no_carrier, Link::drops_packets}) {
    SharedAllgather allgather;
    on_hosts({0, 1, 2, 2}, [&](Rank& rank) {
      if (rank.rank < 3) add_network(rank.rank);
      if (rank.rank == 2) set_link(2, link);
      rank.meet();
      const TeamPtr team = Rank::join(allgather.options_for(rank));
      expect_sum(team);
      rank.meet();
      EXPECT_THAT(listening_addresses(), testing::Each(testing::StartsWith("10.9.0.")));
      expect_sum(team_of_an_id(rank, allgather));
    });
  }
}

TEST_F(InterfacesOfHosts, Ipv6ServesWhereTheIpv4AddressesDoNotReachEachOther) {
  if (!std::filesystem::exists("/proc/net/if_inet6")) GTEST_SKIP() << "this kernel has no IPv6";
  SharedAllgather allgather;
  on_hosts({0, 1}, [&](Rank& rank) {
    configure(fmt::format("address add fd00::{}/64 dev eth0 nodad\nroute add prohibit {}\n",
                          rank.rank + 1, Hosts::address(1 - rank.rank)));
    setenv("MASTER_ADDR", "fd00::1", 1);
    expect_sum(Rank::join(allgather.options_for(rank)), "ucx/");
    expect_sum(world(), "ucx/");
  });
}

TEST_F(InterfacesOfHosts, AVariableChoosesItForTuttiAndForUcx) {
  const std::pair<const char*, const char*> cases[] = {{"TUTTI_INTERFACE", "fast1"},
                                                       {"NCCL_SOCKET_IFNAME", " fa, ib "},
                                                       {"NCCL_SOCKET_IFNAME", "^=lo,eth0"},
                                                       {"GLOO_SOCKET_IFNAME", "eth7,fast1"}};
  for (const auto& each : cases) {
    SCOPED_TRACE(each.second);
    SharedAllgather allgather;
    on_hosts({0, 1}, [&](Rank& rank) {
      add_network(rank.rank, "fast1");
      setenv(each.first, each.second, 1);
      rank.meet();
      const TeamPtr teams[] = {world(), Rank::join(allgather.options_for(rank))};
      for (const TeamPtr& team : teams) expect_sum(team, "ucx/");
      EXPECT_THAT(listening_addresses(),
                  testing::ElementsAre(fmt::format("10.9.0.{}", rank.rank + 1)));
    });
  }
}

TEST_F(InterfacesOfHosts, AnotherLibrarysVariableThatNamesNoneIsIgnoredWithAWarning) {
  on_hosts({0, 1}, [&](Rank& /*rank*/) {
    setenv("NCCL_SOCKET_IFNAME", "ib", 1);
    testing::internal::CaptureStderr();
    expect_sum(world());
    EXPECT_THAT(testing::internal::GetCapturedStderr(),
                testing::HasSubstr("NCCL_SOCKET_IFNAME is \"ib\", which names no interface"));
  });
}

TEST_F(InterfacesOfHosts, WhereNoneWorksAllRanksGetTheAddressesAndErrors) {
  SharedAllgather allgather;
  on_hosts({0, 1, 1}, [&](Rank& rank) {
    if (rank.rank == 0) add_network(0);
    if (rank.rank == 1) configure("route add unreachable 10.7.0.1\n");
    rank.meet();
    EXPECT_ERROR(try_to_form(allgather.options_for(rank)), TUTTI_ERROR_SYSTEM,
                 "rank 1 cannot reach rank 0 at 10.7.0.1 port [0-9]+ .No route to host. or "
                 "10.9.0.1 port [0-9]+ .Network is unreachable.");
  });
}

TEST_F(InterfacesOfHosts, AConnectionThatNeverOpensIsNoDeath) {
  on_hosts({0, 1, 2}, [](Rank& rank) {
    if (rank.rank > 0)
      configure(fmt::format("route add prohibit {}\n", Hosts::address(3 - rank.rank)));
    setenv("TUTTI_HOST_TIMEOUT", "1", 1);
    EXPECT_ERROR(try_to_form(), TUTTI_ERROR_PEER,
                 "rank [12], to which no connection has opened at 10.7.0.[23] port [0-9]+ "
                 ".Permission denied.");
  });
}

// Ranks 1 and 3 are ranks 0 and 1 of their rail.
TEST_F(InterfacesOfHosts, AnUnreachablePeerInTwoLevelsHasItsRankInTheTeam) {
  on_hosts({0, 0, 1, 1}, [](Rank& rank) {
    if (rank.rank % 2 == 1) {
      add_network(rank.rank / 2);
      configure(fmt::format("route add prohibit 10.9.0.{}\n", 2 - rank.rank / 2));
      setenv("UCX_NET_DEVICES", "eth1", 1);
    }
    const TeamPtr team = world();
    std::vector<int32_t> data(100'000);
    EXPECT_ERROR(tutti_allreduce(team.get(), kInPlace, data.data(), data.size(), TUTTI_INT32,
                                 TUTTI_SUM, kNoStream),
                 TUTTI_ERROR_PEER,
                 "rank (1 cannot reach rank 3|3 cannot reach rank 1) through UCX");
  });
}

TEST_F(InterfacesOfHosts, SixteenRanksOfAHostFitDockersSharedMemory) {
  std::vector<int> host_of(17);
  host_of.back() = 1;
  with_hosts(2, [&](const Hosts& hosts) {
    ASSERT_EQ(unshare(CLONE_NEWNS), 0);
    ASSERT_EQ(mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    ASSERT_EQ(mount("shm", "/dev/shm", "tmpfs", 0, "size=64m"), 0);
    on_processes(17, [&](Rank& rank) {
      hosts.enter_as(rank.rank, host_of);
      unsetenv("UCX_TLS");
      const TeamPtr team = world();
      const TestCase problem({TUTTI_ALLTOALL, 100}, rank.rank, rank.size);
      ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
      EXPECT_TRUE(problem.solved());
    });
  });
}

TEST(UcxDevices, AreTheInterfaceAndTheActiveRdmaPorts) {
  const ScratchFolder folder;
  for (const auto& [port, state] : {std::pair("mlx5_1/ports/1", "4: ACTIVE"),
                                    {"mlx5_0/ports/1", "1: DOWN"},
                                    {"mlx5_0/ports/2", "4: ACTIVE"}}) {
    std::filesystem::create_directories(std::filesystem::path(folder.path()) / port);
    std::ofstream(std::filesystem::path(folder.path()) / port / "state") << state << "\n";
  }
  EXPECT_EQ(ucx::net_devices("eth0", {}, folder.path()), "eth0,mlx5_0:2,mlx5_1:1");
  EXPECT_EQ(ucx::net_devices("eth0", {}, folder.path() + "/none"), "eth0");
  const std::string nearest[] = {"mlx5_1:1", "mlx5_9:1"};
  EXPECT_EQ(ucx::net_devices("eth0", nearest, folder.path()), "eth0,mlx5_1:1");
  EXPECT_EQ(ucx::net_devices("eth0", std::span(nearest).last(1), folder.path()),
            "eth0,mlx5_0:2,mlx5_1:1");
}

}  // namespace
}  // namespace tutti::test
