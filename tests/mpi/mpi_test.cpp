// Unchanged MPI programs under mpirun: our own cases, mpi4py and HPC Challenge.
#include <fstream>

#include "tests/mpi/mpirun.h"

namespace tutti::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

// Open MPI itself ends a bcast of one rank.
TEST(Mpi, ResultsAreRightOnOneRank) {
  if (through_drop_in()) GTEST_SKIP() << "Open MPI gives UCC no team of one";
  expect_cases_to_pass("mpi_cases", 1, "Results.*-*Bcast*:*Absolute*");
}
TEST(Mpi, ResultsAreRightOnThreeRanks) { expect_cases_to_pass("mpi_cases", 3, "Results.*"); }
TEST(Mpi, ResultsAreRightOnFourRanksWithOneHardwareQueue) {
  expect_cases_to_pass("mpi_cases", 4, "Results.*", {{"CUDA_DEVICE_MAX_CONNECTIONS", "1"}});
}
TEST(Mpi, ItsRulesHold) { expect_cases_to_pass("mpi_cases", 3, "Rules.*"); }
TEST(Mpi, ProgramsThatCountOnOpenMpisWaysRun) {
  expect_cases_to_pass("mpi_cases", 3, "Ahead.*", {{"OMPI_MCA_coll_tutti_team_after", "256"}});
}

TEST(Mpi, AReceiveMayBeLongerOnFourRanks) {
  if (through_drop_in()) GTEST_SKIP() << "only the component does this";
  expect_cases_to_pass("mpi_cases", 4, "LongerReceive.*",
                       {{"OMPI_MCA_coll_tutti_team_after", "256"}});
}

TEST(Mpi, AReceiveMayBeLongerOnTwoRanks) {
  if (through_drop_in()) GTEST_SKIP() << "only the component does this";
  expect_cases_to_pass("mpi_cases", 2, "Pair.*", {{"OMPI_MCA_coll_tutti_team_after", "256"}});
  expect_cases_to_pass("mpi_cases", 2, "Pair.*MoreRoom*", {{"OMPI_MCA_coll_tutti_max_teams", "0"}});
}

TEST(Mpi, IdupsEnd) { expect_cases_to_pass("mpi_cases", 4, "Idups.*"); }

// In place of ssh, a script starts each daemon here, under its host's name.
TEST(Mpi, EightRanksRunOnWhatOpenMpiTakesForTwoHosts) {
  if (through_drop_in()) GTEST_SKIP() << "only the component does this";
  if (run({"unshare", "--net", "--uts", "ip", "link", "add", "type", "veth"}).status != 0)
    GTEST_SKIP() << "needs ip, and the right to make namespaces";
  // Open MPI 5's mpirun crashes where it has several hosts and only loopback.
  constexpr const char* kNetwork = R"(
ip link add type veth && ip address add 192.0.2.1/24 dev veth0 &&
for each in lo veth0 veth1; do ip link set $each up; done && exec "$@")";
  std::string folder = std::filesystem::temp_directory_path() / "tutti-hosts-XXXXXX";
  ASSERT_TRUE(mkdtemp(folder.data()));
  const std::string agent = folder + "/start";
  std::ofstream(agent) << R"(#!/bin/sh
export TMPDIR="$0-$1" && mkdir "$TMPDIR" && host=$1 && shift
exec unshare --uts sh -c "hostname $host; $*"
)";
  std::filesystem::permissions(agent, std::filesystem::perms::owner_all);
  const Outcome outcome =
      mpirun(8,
             {"--host", "host-a:4,host-b:4", "--map-by", "node", "--mca", "plm_rsh_agent", agent,
              tool_path("mpi_cases"), "--gtest_filter=LongerReceive.*Fills*:Tree.*:Idups.*"},
             {{"OMPI_MCA_coll_tutti_team_after", "256"},
              {"OMPI_MCA_btl", "self,tcp"},
              {"OMPI_MCA_btl_tcp_if_include", "lo"}},
             {"unshare", "--net", "sh", "-c", kNetwork, "-"});
  std::filesystem::remove_all(folder);
  EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("[       OK ]"));
}

// The component stages the model's device buffers for Open MPI.
TEST(Mpi, ResultsAreRightWhereNoTeamCanBeMade) {
  if (through_drop_in()) GTEST_SKIP() << "only the component does this";
  expect_cases_to_pass("mpi_cases", 3, "Results.*", {{"OMPI_MCA_coll_tutti_max_teams", "0"}});
}
TEST(Mpi, ItIsSafeForASiteWithItsDefaults) {
  if (through_drop_in()) GTEST_SKIP() << "only the component does this";
  expect_cases_to_pass("mpi_cases", 3, "Site.*", {{"OMPI_MCA_coll_tutti_team_after", "256"}});
}
TEST(Mpi, OpenMpiTakesOverWhatTuttiCannotRun) {
  if (through_drop_in()) GTEST_SKIP() << "only the component does this";
  expect_cases_to_pass("mpi_cases", 3, "TakeOver.*");
}

class OtherPrograms : public testing::Test {
 protected:
  void SetUp() override {
#ifdef IS_SANITIZED
    GTEST_SKIP() << "they cannot load a sanitized component";
#endif
  }
};

TEST_F(OtherPrograms, OmpiInfoListsTheParameters) {
  if (through_drop_in()) GTEST_SKIP() << "they are the component's";
  EXPECT_THAT(run({"ompi_info", "--param", "coll", "tutti"}, with_component()).out,
              ContainsRegex("coll_tutti_enable.*coll_tutti_priority"));
}

constexpr const char* kPython = "/usr/bin/python3";
constexpr const char* kPythonProgram = R"(
import array
from mpi4py import MPI
world = MPI.COMM_WORLD
assert world.allgather({"rank": world.rank}) == [{"rank": rank} for rank in range(3)]
assert world.bcast("x" * 100000 if world.rank == 1 else None, root=1) == "x" * 100000
sums = array.array("d", [world.rank + 1] * 1000)
world.Iallreduce(MPI.IN_PLACE, sums).Wait()
assert set(sums) == {6}
)";

TEST_F(OtherPrograms, Mpi4pyRunsInTuttiOnlyWhenThatIsEnabled) {
  if (run({kPython, "-c", "import mpi4py"}).status != 0) GTEST_SKIP() << "needs python3-mpi4py";
  const Outcome outcome = mpirun(3, {kPython, "-c", kPythonProgram});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  for (const char* collective : {"allgatherv", "bcast", "allreduce"}) {
    EXPECT_THAT(outcome.err, ContainsRegex(std::string(collective) + " +shm/"));
  }
  const Outcome disabled = mpirun(3, {"env", "OMPI_MCA_coll_tutti_enable=0",
                                      "OMPI_MCA_coll_ucc_enable=0", kPython, "-c", kPythonProgram});
  EXPECT_EQ(disabled.status, 0) << disabled.err;
  EXPECT_THAT(disabled.err, testing::Not(HasSubstr("tutti: team")));
}

TEST_F(OtherPrograms, OpenMpiRunsWhatASettingLeavesTuttiNoWayTo) {
  if (run({kPython, "-c", "import mpi4py"}).status != 0) GTEST_SKIP() << "needs python3-mpi4py";
  for (const auto& [name, value] :
       {std::pair("TUTTI_TLS", "shn"), {"UCC_TLS", "cuda,nccl"}, {"UCC_CL_BASIC_TLS", "sharp"}}) {
    const Outcome outcome = mpirun(3, {kPython, "-c", kPythonProgram}, {{name, value}});
    EXPECT_EQ(outcome.status, 0) << name << outcome.err;
    EXPECT_THAT(outcome.err, HasSubstr(name));
    if (through_drop_in()) break;  // Open MPI goes on without a UCC that does not start
    const size_t line = outcome.err.find("Open MPI takes over");
    EXPECT_TRUE(line != std::string::npos && line == outcome.err.rfind("Open MPI takes over"))
        << outcome.err;
    if (name[0] == 'U') EXPECT_THAT(outcome.err, testing::Not(HasSubstr("error")));
  }
}

TEST_F(OtherPrograms, ParametersChooseTheCollectivesAndTheCommunicators) {
  if (through_drop_in()) GTEST_SKIP() << "they are the component's";
  if (run({kPython, "-c", "import mpi4py"}).status != 0) GTEST_SKIP() << "needs python3-mpi4py";
  const auto printed = [](const std::string& parameter, const char* value) {
    const Outcome outcome =
        mpirun(3, {kPython, "-c", kPythonProgram}, {{"OMPI_MCA_coll_tutti_" + parameter, value}});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.err;
  };
  EXPECT_THAT(printed("collectives", " ^ BCast, allgatherv"),
              testing::AllOf(HasSubstr("Open MPI: bcast"), HasSubstr("Open MPI: allgatherv"),
                             ContainsRegex("allreduce +shm/")));
  EXPECT_THAT(printed("collectives", "allreduce,brodcast"),
              HasSubstr("\"brodcast\" is no collective"));
  EXPECT_THAT(printed("min_ranks", "4"), testing::Not(HasSubstr("tutti: team")));
}

TEST_F(OtherPrograms, AJobMergesWithOneThatLacksTheComponent) {
  if (through_drop_in()) GTEST_SKIP() << "only the component does this";
  if (run({kPython, "-c", "import mpi4py"}).status != 0) GTEST_SKIP() << "needs python3-mpi4py";
  constexpr const char* kBothJobs = R"(
import array, sys
from mpi4py import MPI
between = MPI.Comm.Get_parent() or MPI.COMM_WORLD.Spawn(
    "env", ["OMPI_MCA_coll_tutti_enable=0", sys.executable, sys.argv[0]], 2)
merged = between.Merge()
both = merged.Dup()
ones = array.array("d", [1] * 1000)
both.Allreduce(MPI.IN_PLACE, ones)
both.Iallreduce(MPI.IN_PLACE, ones).Wait()
assert set(ones) == {16}
both.Free()
merged.Free()
between.Disconnect()
)";
  std::string folder = std::filesystem::temp_directory_path() / "tutti-jobs-XXXXXX";
  ASSERT_TRUE(mkdtemp(folder.data()));
  std::ofstream(folder + "/both.py") << kBothJobs;
  const Outcome outcome =
      mpirun(2, {kPython, folder + "/both.py"},
             {{"OMPI_MCA_btl", "self,tcp"}, {"OMPI_MCA_btl_tcp_if_include", "lo"}});
  std::filesystem::remove_all(folder);
  EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
}

// Open MPI's coll/ucc ignores the status of a request, so there only an abort keeps it from that.
TEST_F(OtherPrograms, ANonBlockingCallThatFailsIsNeverReportedAsASuccess) {
  if (run({kPython, "-c", "import mpi4py"}).status != 0) GTEST_SKIP() << "needs python3-mpi4py";
  const Outcome outcome = mpirun(2, {kPython, "-c", R"(
import array
from mpi4py import MPI
world = MPI.COMM_WORLD
world.Iallreduce(MPI.IN_PLACE, array.array("d", [1] * (10 + world.rank))).Wait()
print("succeeded", flush=True)
)"});
  EXPECT_NE(outcome.status, 0);
  EXPECT_THAT(outcome.out, testing::Not(HasSubstr("succeeded")));
  EXPECT_THAT(outcome.err, HasSubstr("allreduce: the count is"));
  if (through_drop_in()) EXPECT_THAT(outcome.err, HasSubstr("report as MPI_SUCCESS; aborting"));
}

TEST_F(OtherPrograms, TheComponentStaysOffUnderFaultTolerance) {
  if (through_drop_in()) GTEST_SKIP() << "only the component does this";
  if (run({kPython, "-c", "import mpi4py"}).status != 0) GTEST_SKIP() << "needs python3-mpi4py";
  if (run({"ompi_info"}).out.find("FT MPI support: yes") == std::string::npos)
    GTEST_SKIP() << "this Open MPI has no ULFM";
  const Outcome outcome = mpirun(3, {"--with-ft", "ulfm", kPython, "-c", kPythonProgram});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, testing::Not(HasSubstr("tutti: team")));
}

TEST_F(OtherPrograms, HpcChallengePassesItsOwnChecks) {
  std::ifstream example("/usr/share/doc/hpcc/examples/_hpccinf.txt");
  if (!example) GTEST_SKIP() << "needs hpcc, with its example input";
  std::string folder = std::filesystem::temp_directory_path() / "tutti-hpcc-XXXXXX";
  ASSERT_TRUE(mkdtemp(folder.data()));
  std::ofstream input(folder + "/hpccinf.txt");
  for (std::string line; std::getline(example, line);) {
    input << (line.ends_with(" Ns") ? "200" : line.ends_with(" Ps") ? "1" : line) << '\n';
  }
  input.close();
  const Outcome outcome = mpirun(2, {"--wdir", folder, "hpcc"});
  std::ostringstream report;
  report << std::ifstream(folder + "/hpccoutf.txt").rdbuf();
  std::filesystem::remove_all(folder);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(report.str(), HasSubstr("Success=1"));
  EXPECT_THAT(outcome.err, ContainsRegex("alltoall +shm/"));
}

}  // namespace
}  // namespace tutti::test
