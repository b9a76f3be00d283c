// What a job holds stays flat, goes with its processes, and is closed to other users.
#include <fmt/core.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include "tests/harness/allocations.h"
#include "tests/harness/environment.h"
#include "tests/harness/faults.h"
#include "tests/harness/process.h"
#include "tests/harness/soak.h"

namespace tutti::test {
namespace {

TEST(Faults, InSharedMemory) { run_faults({.transports = "shm"}, rounds(8, 200)); }

TEST(Faults, LeaveNoFiles) {
  if (run({"unshare", "--mount", "true"}).status != 0) GTEST_SKIP() << "this user may not mount";
  on_processes(1, [](Rank& /*only*/) {
    ASSERT_EQ(unshare(CLONE_NEWNS), 0);
    ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    for (const char* folder : {"/dev/shm", "/tmp"})
      ASSERT_EQ(mount("tmpfs", folder, "tmpfs", 0, ""), 0);
    for (const int victims : {1, 3}) {
      on_processes(3, [&](Rank& rank) {
        int status = -1;
        if (const pid_t child = fork()) {
          waitpid(child, &status, 0);
          EXPECT_EQ(status, rank.rank < victims ? SIGKILL : 0);
          return;
        }
        const TeamPtr team = rank.team();
        if (tutti_team_prepare(team.get(), TUTTI_MEMORY_HOST) != TUTTI_OK) _exit(1);
        rank.meet();
        if (rank.rank < victims) raise(SIGKILL);
        _exit(0);
      });
    }
    for (const char* folder : {"/dev/shm", "/tmp"}) EXPECT_TRUE(std::filesystem::is_empty(folder));
  });
}

TEST(Soak, MixedCallsAreExactAndHoldNoMore) {
  on_processes(3, [](Rank& rank) { soak_calls(rank.team(), rounds(2000, 1'000'000)); });
}

TEST(Soak, TeamsGiveBackWhatTheyHeld) {
  on_processes(2, [](Rank& rank) { soak_teams(rank.team(), rounds(30, 5000)); });
}

// A rank's first team builds the score map, and one with other settings its own.
TEST(Sharing, ASplitTakesItsScoreMapFromATeamLikeIt) {
  if (!kCountsAllocations) GTEST_SKIP() << "a sanitizer has operator new";
  on_processes(2, [](Rank& rank) {
    const TeamPtr world = rank.team();
    const auto allocations_of = [&](const char* tune, const char* choice) {
      tutti_team_options_t options = tutti_team_defaults();
      options.tune = tune;
      tutti_team_t* part = nullptr;
      const uint64_t before = allocations();
      EXPECT_EQ(tutti_team_split(world.get(), 0, 0, &options, &part), TUTTI_OK);
      const uint64_t count = allocations() - before;
      const TeamPtr team(part, tutti_team_destroy);
      float value = 1;
      EXPECT_EQ(tutti_allreduce(part, &value, &value, 1, TUTTI_FLOAT32, TUTTI_SUM, kNoStream),
                TUTTI_OK);
      EXPECT_STREQ(tutti_team_last_choice(part), choice);
      return count;
    };
    const uint64_t first = allocations_of("shm=allreduce:@split", "shm/split");
    allocations_of("shm=allreduce:@pairwise", "shm/pairwise");
    EXPECT_LT(allocations_of("shm=allreduce:@split", "shm/split"), first / 2);
  });
}

// With none to spare, a rank could not even say so.
TEST(Exhaustion, OfOneRanksDescriptorsGivesAllTheSameOutcome) {
  if (!kCountsAllocations) GTEST_SKIP() << "a sanitizer needs descriptors of its own";
  const ScopedVariable transports("TUTTI_TLS", "shm");
  for (const int round : {0, 1, 2, 3}) {
    const int starved = round % 2;
    const int spare = 1 + round / 2;
    on_processes(3, [&](Rank& rank) {
      std::vector<int> hoard;
      if (rank.rank == starved) {
        const rlimit few{200, 200};
        ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
        for (int each = 0; (each = dup(STDERR_FILENO)) >= 0;) hoard.push_back(each);
        for (int i = 0; i < spare; ++i) close(hoard[hoard.size() - 1 - i]);
      }
      const TeamPtr team = rank.team();
      const TestCase problem({}, rank.rank, rank.size);
      const tutti_status_t status = tutti_call(team.get(), &problem.call(), kNoStream);
      if (spare == 2) {
        EXPECT_OK(status);
        EXPECT_TRUE(problem.solved());
      } else {
        EXPECT_ERROR(status, TUTTI_ERROR_UNSUPPORTED,
                     fmt::format("rank {}: .*oo many open files", starved));
      }
    });
  }
}

TEST(OtherUsers, CannotJoinATeamEvenWithItsId) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  on_processes(2, [](Rank& rank) {
    if (rank.rank == 1) ASSERT_EQ(setuid(65534), 0);
    tutti_team_options_t options = rank.options();
    options.timeout = 0.3;
    rank.meet();
    tutti_team_t* team = nullptr;
    EXPECT_ERROR(tutti_team_create(&options, &team), TUTTI_ERROR_TIMEOUT,
                 fmt::format("^tutti_team_create.* for rank {};", 1 - rank.rank));
  });
}

}  // namespace
}  // namespace tutti::test
