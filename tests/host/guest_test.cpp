// Tutti leaves a process what is its own, and no shortage or system-call filter makes it end one.
#include <fcntl.h>
#include <sched.h>
#include <sys/select.h>

#include <csignal>
#include <filesystem>

#include "tests/harness/environment.h"
#include "tests/harness/limits.h"
#include "tests/harness/process.h"

namespace tutti::test {
namespace {

rlimit descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit;
}

TEST(Guest, ManyTeamsLeaveTheLowDescriptorsAndTheLimit) {
  if (descriptor_limit().rlim_max < 4096) GTEST_SKIP() << "the hard limit on descriptors is low";
  for (const rlim_t soft : {32, 1024, 4096}) {
    on_processes(2, [&](Rank& rank) {
      const rlimit limit{soft, 4096};
      ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
      const int lowest = dup(STDERR_FILENO);
      close(lowest);
      const TeamPtr world = rank.team();
      const int32_t members[] = {0, 1};
      tutti_team_options_t options = tutti_team_defaults();
      options.parent = world.get();
      options.members = members;
      options.size = 2;
      std::vector<TeamPtr> teams;
      while (teams.size() < (soft == 32 ? 40 : 4)) teams.push_back(Rank::join(options));
      ASSERT_OK(tutti_barrier(teams.back().get(), kNoStream));
      EXPECT_EQ(dup(STDERR_FILENO), lowest);
      EXPECT_EQ(descriptor_limit().rlim_cur, soft);
    });
  }
}

TEST(Guest, AChildKeepsNoSocketThatIsAboveTheLimit) {
  if (descriptor_limit().rlim_max < 2048) GTEST_SKIP() << "the hard limit on descriptors is low";
  const auto body = [](Rank& rank) {
    const rlimit limit{256, 2048};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    const TeamPtr team = rank.team();
    if (rank.rank == 0) {
      EXPECT_ERROR(tutti_barrier(team.get(), kNoStream), TUTTI_ERROR_PEER, "rank 1");
    } else if (fork() != 0) {
      raise(SIGKILL);
    }
    EXPECT_EQ(descriptor_limit().rlim_cur, 256);
    rank.meet();  // rank 1's child stands in for it
  };
  on_processes(2, body, 1);
}

TEST(Guest, ALimitOnFileSizeIsAnError) {
  const ScopedVariable transports("TUTTI_TLS", "shm");
  for (const rlim_t bytes : {0, 1 << 20}) {
    on_processes(2, [&](Rank& rank) {
      set_limit(RLIMIT_FSIZE, bytes);
      const TeamPtr team = rank.team();
      EXPECT_ERROR(tutti_barrier(team.get(), kNoStream), TUTTI_ERROR_UNSUPPORTED, "ulimit -f");
      const std::string folder = testing::TempDir();
      if (bytes > 0) return;
      EXPECT_ERROR(tutti_team_record(team.get(), folder.c_str()), TUTTI_ERROR_SYSTEM, "too large");
    });
  }
}

TEST(Guest, ALogThatCannotBeWrittenRaisesNoSignal) {
  const ScopedVariable level("TUTTI_LOG_LEVEL", "error");
  for (const bool is_pipe : {true, false}) {
    on_processes(1, [&](Rank& rank) {
      const TeamPtr team = rank.team();
      const MemoryFile file;
      int ends[2];
      ASSERT_EQ(pipe(ends), 0);
      close(ends[0]);
      dup2(is_pipe ? ends[1] : file.fd(), STDERR_FILENO);
      set_limit(RLIMIT_FSIZE, 0);
      std::signal(SIGPIPE, SIG_DFL);
      EXPECT_OK(tutti_team_abort(team.get()));
    });
  }
}

TEST(Guest, AFilterThatKillsForOptionalCallsIsNotMet) {
  for (const int from_round : {0, 1}) {
    on_processes(3, [&](Rank& rank) {
      cpu_set_t one_core{};  // on which the service thread asks for short time slices
      CPU_SET(sched_getcpu(), &one_core);
      ASSERT_EQ(sched_setaffinity(0, sizeof one_core, &one_core), 0);
      const TeamPtr team = rank.team("shm=@direct");
      TestCase problem({TUTTI_ALLTOALL, 70'001}, rank.rank, rank.size);
      for (int round = 0; round < 3; ++round) {
        if (rank.rank == 1 && round == from_round)
          kill_process_for({SYS_process_vm_readv, SYS_sched_setattr});
        problem.refill();
        EXPECT_OK(round == 0 && from_round > 0 ? tutti_call(team.get(), &problem.call(), kNoStream)
                                               : try_request(team, problem));
      }
    });
  }
}

TEST(Guest, WithNoThreadToSpareABlockingCallRunsAndARequestFailsOnAllRanks) {
  if (geteuid() != 0 || kSanitized) GTEST_SKIP() << "it takes root, and no sanitizer";
  const pid_t test = getpid();
  on_processes(2, [&](Rank& rank) {
    become_user(test);
    const TeamPtr team = rank.team();
    const TestCase problem({}, rank.rank, rank.size);
    if (rank.rank == 0) set_limit(RLIMIT_NPROC, 1);
    ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
    if (rank.rank == 0) {
      EXPECT_ERROR(try_request(team, problem), TUTTI_ERROR_SYSTEM, "cannot start a thread");
    }
    rank.meet();
    EXPECT_LT(tutti_team_status(team.get()), 0);
  });
}

}  // namespace
}  // namespace tutti::test
