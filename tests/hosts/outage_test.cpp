// Hosts that fall silent, for a while or for good.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <filesystem>
#include <fstream>

#include "tests/harness/process.h"
#include "tests/harness/test_case.h"
#include "tests/hosts/hosts.h"

namespace tutti::test {
namespace {

using Outage = HostsTest;

// Long enough to be noticed, unless TUTTI_TEST_SECONDS is set.
int outage_ms() {
  const char* const seconds = std::getenv("TUTTI_TEST_SECONDS");
  return seconds ? std::stoi(seconds) * 1000 : 4000;
}

// So that the kernel, left to itself, would end a connection within such an outage.
void make_kernel_impatient() {
  if (std::getenv("TUTTI_TEST_SECONDS")) return;
  for (const char* name : {"tcp_retries2", "tcp_keepalive_probes", "tcp_syn_retries"})
    std::ofstream(std::string("/proc/sys/net/ipv4/") + name) << 1;
}

// Host 1 is out from before this returns on any rank. The thread ends with the outage.
std::jthread begin_outage(Rank& rank, Link link) {
  rank.meet();
  if (rank.rank == 0) set_link(1, link);
  rank.meet();
  return std::jthread([is_mender = rank.rank == 0] {
    sleep_ms(outage_ms());
    if (is_mender) set_link(1, Link::works);
  });
}

TeamPtr patient_world(bool loses_own_link = false) {
  if (!loses_own_link) make_kernel_impatient();
  setenv("TUTTI_TIMEOUT", std::to_string(outage_ms() / 1000 + 30).c_str(), 1);
  return world();
}

TEST_F(Outage, ShorterThanTheTimeoutIsWaitedOutAndItsHostIsNamed) {
  on_hosts({0, 1}, [](Rank& rank) {
    const TeamPtr team = patient_world();
    expect_sum(team);
    const TestCase problem({TUTTI_ALLREDUCE, 1'000'000, TUTTI_INT32}, rank.rank, rank.size);
    tutti_call_t call = problem.call();
    call.timeout = outage_ms() / 1000.0 + 0.8;  // TCP resumes later than that
    const std::jthread outage = begin_outage(rank, Link::drops_packets);
    testing::internal::CaptureStderr();
    EXPECT_OK(tutti_call(team.get(), &call, kNoStream));
    EXPECT_THAT(testing::internal::GetCapturedStderr(),
                testing::ContainsRegex("warning: .*allreduce .* is waiting for rank " +
                                       std::to_string(1 - rank.rank) +
                                       " .*, whose host has not answered for [0-9] s"));
    EXPECT_TRUE(problem.solved());
  });
}

// UCX's own probes would begin only after ten seconds, so they are looked for instead.
TEST_F(Outage, WhileNoCallRunsEndsNoConnection) {
  on_hosts({0, 1}, [](Rank& rank) {
    const TeamPtr team = patient_world();
    if (rank.rank == 1) sleep_ms(300);  // a wait starts the probes
    expect_sum(team);
    for (const auto& each : std::filesystem::directory_iterator("/proc/self/fd")) {
      int idle = 0;
      socklen_t length = sizeof idle;
      getsockopt(std::stoi(each.path().filename()), IPPROTO_TCP, TCP_KEEPIDLE, &idle, &length);
      EXPECT_TRUE(idle <= 1 || idle >= 3600) << "a socket is probed after " << idle << " s";
    }
    begin_outage(rank, Link::drops_packets).join();
    rank.meet();
    EXPECT_OK(tutti_team_status(team.get()));
    expect_sum(team);
  });
}

TEST_F(Outage, OfTheControlNetworkAloneFailsNoCall) {
  on_hosts({0, 1}, [](Rank& rank) {
    add_network(rank.rank);
    make_kernel_impatient();
    setenv("UCX_NET_DEVICES", "eth1", 1);
    setenv("TUTTI_TIMEOUT", "off", 1);
    const TeamPtr team = world();
    expect_sum(team);
    std::jthread outage = begin_outage(rank, Link::drops_packets);
    expect_sum(team);
    if (rank.rank == 1) outage.join();
    expect_sum(team);
  });
}

// Ranks 0 and 1 have yet to start UCX, and one has lost its carrier. Ranks 2 and 3 have yet to
// connect, which fails at once for want of a route.
TEST_F(Outage, IsWaitedOutByFirstConnectionsToo) {
  on_hosts({0, 1, 2, 3}, [](Rank& rank) {
    const TeamPtr parent = patient_world(/*loses_own_link=*/true);
    const int32_t pair[] = {rank.rank / 2 * 2, rank.rank / 2 * 2 + 1};
    tutti_team_options_t options = tutti_team_defaults();
    options.parent = parent.get();
    options.members = pair;
    options.size = 2;
    const TeamPtr team = Rank::join(options);
    if (rank.rank >= 2) ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_HOST));
    if (rank.rank == 2) configure("route add unreachable 10.7.0.4\n");
    if (rank.rank == 3) configure("link set eth0 down\n");
    std::jthread outage = begin_outage(rank, Link::has_no_carrier);
    const std::jthread mender([&] {
      outage.join();
      if (rank.rank == 2) configure("route delete unreachable 10.7.0.4\n");
      if (rank.rank == 3) configure("link set eth0 up\n");
    });
    expect_sum(team, "ucx/");
    expect_sum(Rank::join(options), "ucx/");
  });
}

// As examples/shrink.c does it. Null where that is refused.
TeamPtr shrink(TeamPtr& team) {
  std::vector<int32_t> survivors(tutti_team_size(team.get()));
  tutti_team_options_t options = tutti_team_defaults();
  options.parent = team.get();
  options.members = survivors.data();
  tutti_team_t* rest = nullptr;
  if (tutti_team_survivors(team.get(), survivors.data(), &options.size) == TUTTI_OK &&
      tutti_team_create(&options, &rest) == TUTTI_OK)
    team.reset();
  return {rest, tutti_team_destroy};
}

using Partition = HostsTest;

TEST_F(Partition, OfEqualHalvesLeavesTheOneWithTheLowestRank) {
  on_hosts({0, 0, 1, 1}, [](Rank& rank) {
    expect_sum(world());  // loading UCX may take longer than the timeout
    setenv("TUTTI_TIMEOUT", "2", 1);
    TeamPtr team = world();
    expect_sum(team);
    rank.meet();
    if (rank.rank == 0) set_link(1, Link::drops_packets);
    rank.meet();
    EXPECT_ERROR(tutti_barrier(team.get(), kNoStream), TUTTI_ERROR_PEER,
                 std::string(rank.rank < 2 ? "needs rank [23]" : "needs rank [01]") +
                     ".*whose host has not answered.*raise TUTTI_TIMEOUT");
    const TeamPtr rest = shrink(team);
    if (rank.rank < 2) {
      ASSERT_EQ(tutti_team_size(rest.get()), 2);
      expect_sum(rest);
    } else {
      EXPECT_FALSE(rest);
      EXPECT_THAT(tutti_last_error(), testing::HasSubstr("so this side must not"));
      // Nor does a list of the program's own get round that.
      const int32_t half[] = {2, 3};
      tutti_team_options_t options = tutti_team_defaults();
      options.parent = team.get();
      options.members = half;
      options.size = 2;
      options.timeout = 30;
      EXPECT_ERROR(try_to_form(options), TUTTI_ERROR_PEER, "so this side must not");
    }
    rank.meet();
    if (rank.rank == 0) set_link(1, Link::works);
  });
}

// Rank 0 is in no call meanwhile, and rank 1 is. Each then finds the old team gone.
TEST_F(Partition, ThatHealsAfterTheLargerSideHasGoneOnLeavesOnlyThat) {
  on_hosts({0, 1, 2, 2, 2}, [](Rank& rank) {
    setenv("TUTTI_HOST_TIMEOUT", "1", 1);
    TeamPtr team = world();
    expect_sum(team);
    rank.meet();
    if (rank.rank == 2) set_link(2, Link::drops_packets);
    rank.meet();
    if (rank.rank > 0) {
      EXPECT_ERROR(tutti_barrier(team.get(), kNoStream), TUTTI_ERROR_PEER,
                   "raise TUTTI_HOST_TIMEOUT");
    }
    if (rank.rank >= 2) {
      const TeamPtr rest = shrink(team);
      ASSERT_EQ(tutti_team_size(rest.get()), 3);
      expect_sum(rest);
    }
    rank.meet();
    if (rank.rank == 2) set_link(2, Link::works);
    rank.meet();
    if (rank.rank < 2) {
      EXPECT_ERROR(tutti_barrier(team.get(), kNoStream), TUTTI_ERROR_PEER, "needs rank");
      EXPECT_FALSE(shrink(team));
      // The second, until TCP has sent again what the larger side said.
      EXPECT_THAT(tutti_last_error(),
                  testing::ContainsRegex("has gone on without this rank|so this side must not"));
    }
    rank.meet();
  });
}

}  // namespace
}  // namespace tutti::test
