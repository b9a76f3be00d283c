// For tests on real UCX, over TCP on the loopback interface. UCX does not survive a fork, so only
// the tests' children load it.
#pragma once

#include <dlfcn.h>
#include <sys/wait.h>

#include <climits>
#include <fstream>

#include "support/resources.h"
#include "tests/harness/environment.h"
#include "tests/harness/ranks.h"
#include "tests/harness/test_case.h"
#include "tl/list.h"
#include "tl/ucx/worker.h"

namespace tutti::test {

// With that `module` of it, if one is named.
inline bool ucx_loads(const char* module = "") {
  const pid_t child = fork();
  if (child == 0) {
    void* const library = dlopen(ucx::library_name, RTLD_NOW);
    char folder[PATH_MAX];
    const bool found = library && dlinfo(library, RTLD_DI_ORIGIN, folder) == 0;
    _exit(found && access((folder + std::string("/") + module).c_str(), F_OK) == 0 ? 0 : 2);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_TRUE(status == 0 || status == W_EXITCODE(2, 0)) << "loading UCX ended with " << status;
  return status == 0;
}

// As UCX's cma needs it.
inline bool can_reach_into_processes() {
  int scope = 0;
  std::ifstream("/proc/sys/kernel/yama/ptrace_scope") >> scope;
  return scope < 2 && !has_system_call_filter();
}

class UcxTest : public testing::Test {
 protected:
  void SetUp() override {
    if (!TUTTI_BUILT_WITH_UCX) GTEST_SKIP() << "this build has no UCX headers";
    if (!ucx_loads()) GTEST_SKIP() << "libucp.so.0 is not installed";
  }
};

inline void solve_once(const TeamPtr& team, const Rank& rank, const Spec& spec) {
  const TestCase problem(spec, rank.rank, rank.size);
  ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
  ASSERT_TRUE(problem.solved());
}

template <int64_t kMaxBytes = 150'000>
void force_each_algorithm(Rank& rank) {
  std::mt19937 random(rank.size);
  for (const Algorithm& algorithm : ucx_transport().algorithms) {
    if (algorithm.traits.memories != kHostMemory) continue;
    const std::string name(algorithm.traits.name);
    SCOPED_TRACE(name);
    const TeamPtr team = rank.team(("ucx=@" + name).c_str());
    for (size_t each = 0; each < 3 * kCollectiveCount; ++each) {
      const auto collective = static_cast<tutti_collective_t>(each / 3);
      if (!contains(algorithm.traits.collectives, collective)) continue;
      Spec spec =
          random_spec(random, collective, rank.rank, rank.size, each % 3 == 2 ? kMaxBytes : 3000);
      if (each % 3 < 2) spec.in_place = each % 3 == 0;
      solve_once(team, rank, spec);
      ASSERT_EQ(tutti_team_last_choice(team.get()), "ucx/" + name);
    }
  }
}

// For two ranks.
inline void come_after_the_call_has_failed(Rank& rank) {
  const TeamPtr team = rank.team();
  const TeamPtr other = rank.team();
  solve_once(team, rank, {TUTTI_BARRIER});
  TestCase problem({TUTTI_ALLGATHER, 900'000}, rank.rank, rank.size);
  tutti_call_t call = problem.call();
  call.timeout = 0.05;
  if (rank.rank == 0) {
    EXPECT_ERROR(tutti_call(team.get(), &call, kNoStream), TUTTI_ERROR_TIMEOUT, "for rank 1");
    problem.refill();
  }
  rank.meet();
  if (rank.rank == 1 && tutti_call(team.get(), &call, kNoStream) == TUTTI_OK) {
    EXPECT_TRUE(problem.solved());
  }
  solve_once(other, rank, {TUTTI_ALLREDUCE, 100'000});
  if (rank.rank == 0) EXPECT_TRUE(problem.untouched());
}

// A rank that needs nothing from the odd one may finish, and then with the right result.
inline void expect_mismatch(Rank& rank, const Spec& spec, const char* words) {
  const TeamPtr team = rank.team();
  const TestCase problem(spec, rank.rank, rank.size);
  tutti_status_t status = tutti_call(team.get(), &problem.call(), kNoStream);
  if (status == TUTTI_OK) {
    EXPECT_TRUE(problem.solved());
    status = tutti_barrier(team.get(), kNoStream);
  }
  EXPECT_ERROR(status, TUTTI_ERROR_MISMATCH, words);
  EXPECT_TRUE(problem.in_bounds());
  rank.meet();
}

}  // namespace tutti::test
