// Runs a program under Open MPI, with its collectives in Tutti.
#pragma once

#include <gmock/gmock.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cstring>

#include "tests/harness/paths.h"
#include "tests/harness/process.h"

namespace tutti::test {

// scripts/test-openmpi5 sets it, under an Open MPI that has coll/ucc.
inline bool through_drop_in() { return std::getenv("TUTTI_TEST_DROP_IN") != nullptr; }

// Naming a folder of components replaces Open MPI's own.
inline Environment with_component() {
  const std::string line = run({"ompi_info", "--path", "pkglibdir", "--parsable"}).out;
  const size_t start = line.find('/');
  const std::string own = start == line.npos ? "" : line.substr(start, line.find('\n') - start);
  return {{"OMPI_MCA_mca_base_component_path", tool_path("../lib/openmpi").string() + ":" + own}};
}

// mpirun listens on every interface that it sees. Without the right to hide them, it is only told
// to use loopback.
inline void hide_other_interfaces() {
  if (unshare(CLONE_NEWNET) != 0) return;
  ifreq loopback{};
  std::strcpy(loopback.ifr_name, "lo");
  loopback.ifr_flags = IFF_UP;
  const int handle = socket(AF_INET, SOCK_DGRAM, 0);
  EXPECT_EQ(ioctl(handle, SIOCSIFFLAGS, &loopback), 0);
  close(handle);
}

// `command` is what goes ahead of mpirun's own.
inline Outcome mpirun(int ranks, const std::vector<std::string>& program, Environment changes = {},
                      std::vector<std::string> command = {}) {
  hide_other_interfaces();
  command.insert(command.end(), {"mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to",
                                 "none", "-np", std::to_string(ranks)});
  changes.merge(Environment{{"TUTTI_STATS", "1"},
                            {"ASAN_OPTIONS", "detect_leaks=0"},
                            {"OMPI_MCA_coll_tutti_team_after", "0"},
                            {"OMPI_MCA_pml", "ob1"},
                            {"OMPI_MCA_btl", "self,vader"},
                            {"OMPI_MCA_btl_vader_single_copy_mechanism", "none"},
                            {"OMPI_MCA_osc", "sm"},
                            {"OMPI_MCA_oob_tcp_if_include", "lo"},
                            {"OMPI_MCA_mpi_yield_when_idle", "1"}});
  if (through_drop_in()) {
    command.insert(command.end(),
                   {"--mca", "coll_ucc_enable", "1", "--mca", "coll_ucc_priority", "100", "-x",
                    "LD_PRELOAD=" + tool_path("../lib/tutti/libucc.so.1").string()});
  } else {
    command.insert(command.end(),
                   {"--mca", "coll_tutti_enable", "1", "--mca", "coll_tutti_priority", "100"});
    changes.merge(with_component());
  }
  command.insert(command.end(), program.begin(), program.end());
  return Process(command, changes).wait(std::chrono::seconds(200));
}

inline void expect_cases_to_pass(const char* program, int ranks, const std::string& filter,
                                 Environment changes = {}) {
  const Outcome outcome =
      mpirun(ranks, {tool_path(program), "--gtest_filter=" + filter}, std::move(changes));
  EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  EXPECT_THAT(outcome.out, testing::HasSubstr("[       OK ]"));
}

}  // namespace tutti::test
