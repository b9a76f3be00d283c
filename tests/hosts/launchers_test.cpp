// Teams across hosts under Slurm, Kubernetes, Open MPI's mpirun and MPICH's mpiexec.
#include <fmt/core.h>
#include <sys/mount.h>

#include <fstream>

#include "tests/harness/paths.h"
#include "tests/harness/process.h"
#include "tests/hosts/hosts.h"
#include "tests/topo/scratch.h"

namespace tutti::test {
namespace {

using LaunchedOnHosts = HostsTest;

TEST_F(LaunchedOnHosts, SrunsOwnVariablesAreEnoughWhateverIsLeftOver) {
  on_hosts({0, 1, 1}, [](Rank& rank) {
    for (const char* name : {"RANK", "PMIX_NAMESPACE"}) unsetenv(name);
    setenv("MASTER_ADDR", "localhost", 1);
    setenv("SLURM_PROCID", std::to_string(rank.rank).c_str(), 1);
    setenv("SLURM_STEP_NUM_TASKS", "3", 1);
    setenv("SLURM_STEP_TASKS_PER_NODE", "1,2", 1);
    setenv("SLURM_STEP_NODELIST", "10.7.0.[1-2]", 1);
    setenv("SLURM_JOB_ID", "4711", 1);
    setenv("TUTTI_INTERFACE", " eth0\r", 1);
    expect_sum(world(), "hier/");
  });
}

// Gives this process names of its own, and no name server.
class OwnNames {
 public:
  OwnNames() {
    set("");
    std::ofstream(folder_.path() + "/nsswitch.conf") << "hosts: files\n";
    for (const std::string name : {"/hosts", "/nsswitch.conf"})
      EXPECT_EQ(
          mount((folder_.path() + name).c_str(), ("/etc" + name).c_str(), "", MS_BIND, nullptr), 0);
    setenv("MASTER_ADDR", "job-0.job", 1);
  }
  void set(const std::string& master) const {
    std::ofstream(folder_.path() + "/hosts") << master << (master.empty() ? "" : " job-0.job\n");
  }

 private:
  ScratchFolder folder_;
};

// The name first leads nowhere, then to where an earlier pod was. Rank 0 never learns it.
TEST_F(LaunchedOnHosts, AWorkerWaitsForItsMastersName) {
  on_hosts({0, 1}, [](Rank& rank) {
    const OwnNames names;
    const std::jthread name_server([&] {
      for (const char* address : {"10.7.0.254", "10.7.0.1"}) {
        sleep_ms(600);
        if (rank.rank == 1) names.set(address);
      }
    });
    setenv("TUTTI_PORT", "tcp://10.0.0.1:80", 1);
    const TeamPtr team = world();
    expect_sum(team);
    EXPECT_THAT(listening_addresses(), testing::ElementsAre(Hosts::address(rank.rank)));
  });
}

TEST_F(LaunchedOnHosts, ANameThatNeverComesIsInTheError) {
  on_hosts({0, 1}, [](Rank& rank) {
    const OwnNames names;
    if (rank.rank == 1)
      EXPECT_ERROR(try_to_form(0.1), TUTTI_ERROR_TIMEOUT,
                   "\"job-0.job\", a name that cannot be found");
  });
}

// As on Debian.
TEST_F(LaunchedOnHosts, TheMastersOwnHostMayKnowItsNameAsLoopback) {
  on_hosts({0, 0, 1}, [](Rank& rank) {
    const OwnNames names;
    names.set(rank.rank < 2 ? "127.0.1.1" : Hosts::address(0));
    const TeamPtr teams[] = {world(), world()};
    for (const TeamPtr& team : teams) expect_sum(team);
    EXPECT_THAT(listening_addresses(), testing::Not(testing::Contains("0.0.0.0")));
  });
}

// `launcher` gives the command that starts two ranks on host 0 and one on host 1 through `agent`,
// which stands in for ssh.
void expect_launch(
    const std::function<std::vector<std::string>(const std::string& agent)>& launcher) {
  with_hosts(2, [&](const Hosts& hosts) {
    const ScratchFolder folder;
    const std::filesystem::path agent = folder.path() + "/agent";
    std::ofstream(agent) << fmt::format(
        "#!/bin/sh\n[ $1 = {} ] && net={} || net={}\nname=host${{1##*.}}\nshift\n"
        "exec nsenter --net=$net unshare -um sh -c \"mount -t sysfs sysfs /sys; hostname $name; "
        "$*\"\n",
        Hosts::address(0), hosts.path(0), hosts.path(1));
    std::filesystem::permissions(agent, std::filesystem::perms::owner_all);
    std::vector<std::string> command = launcher(agent);
    command.insert(command.end(), {tool_path("tutti_perftest"), "-n", "2", "-w", "0"});
    const Outcome outcome = run(command, {{"UCX_TLS", "tcp"},
                                          {"UCX_NET_DEVICES", std::nullopt},
                                          {"NCCL_SOCKET_IFNAME", std::nullopt},
                                          {"ASAN_OPTIONS", "detect_leaks=0"}});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.out,
                testing::AllOf(testing::ContainsRegex("Ranks: +3"), testing::HasSubstr("hier/")));
  });
}

TEST_F(LaunchedOnHosts, MpirunsRanksMeetThroughPmix) {
  if (run({"mpirun", "--version"}).out.find("Open MPI) 4") == std::string::npos) {
    GTEST_SKIP() << "needs the mpirun of Open MPI 4";
  }
  if (kFindsRaces) GTEST_SKIP() << "this build has no tutti_perftest";
  expect_launch([](const std::string& agent) -> std::vector<std::string> {
    return {"mpirun",
            "--allow-run-as-root",
            "--bind-to",
            "none",
            "--host",
            "10.7.0.1:2,10.7.0.2:1",
            "--mca",
            "plm_rsh_agent",
            agent,
            "--mca",
            "plm_rsh_no_tree_spawn",
            "1"};
  });
}

TEST_F(LaunchedOnHosts, MpiexecsRanksMeetThroughPmi) {
  if (run({"mpiexec.hydra", "--version"}).status != 0) GTEST_SKIP() << "needs MPICH's mpiexec";
  if (kFindsRaces) GTEST_SKIP() << "this build has no tutti_perftest";
  expect_launch([](const std::string& agent) -> std::vector<std::string> {
    return {"mpiexec.hydra",
            "-launcher",
            "rsh",
            "-launcher-exec",
            agent,
            "-localhost",
            "10.7.0.254",
            "-hosts",
            "10.7.0.1:2,10.7.0.2:1",
            "-n",
            "3"};
  });
}

}  // namespace
}  // namespace tutti::test
