// A slow rank on host memory, as reports, statistics, the warning and tutti_info show it.
#include "tests/harness/stragglers.h"

#include "tests/harness/environment.h"
#include "tests/harness/limits.h"
#include "tests/harness/mail.h"
#include "tests/harness/paths.h"
#include "tests/harness/process.h"

namespace tutti::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

void add_up(const TeamPtr& team, int32_t value = 1, int32_t* sum = nullptr) {
  int32_t ignored = 0;
  ASSERT_OK(tutti_allreduce(team.get(), &value, sum ? sum : &ignored, 1, TUTTI_INT32, TUTTI_SUM,
                            kNoStream));
}

TeamPtr split_off(const TeamPtr& parent, int color, const char* name) {
  tutti_team_options_t options = tutti_team_defaults();
  options.name = name;
  tutti_team_t* child = nullptr;
  EXPECT_OK(tutti_team_split(parent.get(), color, 0, &options, &child));
  return {child, tutti_team_destroy};
}

TeamPtr join_named(Rank& rank, const std::string& name) {
  tutti_team_options_t options = rank.options();
  options.name = name.c_str();
  return Rank::join(options);
}

std::string errors_of(int size, const Body& body) {
  const MemoryFile errors;
  on_processes(size, [&](Rank& rank) {
    dup2(errors.fd(), STDERR_FILENO);
    body(rank);
  });
  return errors.text();
}

TEST(SlowRank, IsNamedWithinTwoHundredCallsOfProcessesOrThreads) {
  const auto body = [](Rank& rank) {
    const TeamPtr team = rank.team();
    for (int call = 0; call < late_calls(); ++call) {
      if (rank.rank == 5) be_late();
      add_up(team);
    }
    expect_named(rank, team, 5, late_calls() / 2);
  };
  on_processes(8, body);
  on_threads(8, body);
}

// Each call takes milliseconds, and its pieces are waited for one after another.
TEST(SlowRank, TheTimeThatDataMovesIsNoWait) {
  if (!has_cores_for_eight()) GTEST_SKIP() << "ranks that share cores do wait for each other";
  on_processes(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const TestCase problem({TUTTI_ALLREDUCE, 16 << 20, TUTTI_INT32}, rank.rank, 2);
    rank.meet();
    const Clock::time_point start = Clock::now();
    for (int call = 0; call < 20; ++call)
      ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
    const double seconds = Seconds(Clock::now() - start).count();
    EXPECT_LT(costliest(stragglers_of(team)).at("waited_for").real(), seconds / 5);
    rank.meet();
  });
}

TEST(SlowRank, IsFoundThroughASubTeamThatItIsNotIn) {
  on_processes(4, [](Rank& rank) {
    const TeamPtr world = join_named(rank, "world");
    const TeamPtr tensor = split_off(world, rank.rank / 2, "tensor");
    const TeamPtr data = split_off(world, rank.rank % 2, "data");
    for (int step = 0; step < 16; ++step) {
      if (rank.rank == 3) sleep_ms(60);
      add_up(tensor);
      add_up(data);
    }
    rank.meet();
    if (rank.rank == 0) {
      const Json report = stragglers_of(data);
      EXPECT_GE(report.list("ranks")[1].at("last_arrivals").count(), 8U);
      EXPECT_EQ(costliest(report).at("rank").count(), 3U) << report.dump();
      EXPECT_EQ(costliest(report).text_or_empty("of_team"), "world");
    }
    rank.meet();
  });
}

TEST(SlowRank, IsFoundAtTheHeadOfAPipeline) {
  on_processes(4, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const Mail mail({{0, 1, 8}, {1, 2, 8}, {2, 3, 8}}, rank.rank);
    for (int batch = 0; batch < 16; ++batch) {
      if (rank.rank == 0) sleep_ms(60);
      for (const tutti_call_t& call : mail.calls())
        ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
    }
    expect_named(rank, team, 0, 8);
    const Json report = stragglers_of(team);
    EXPECT_LT(report.list("ranks")[2].at("cost").real(), costliest(report).at("cost").real() / 4);
    rank.meet();
  });
}

TEST(SlowRank, ARequestThatNobodyWaitsForCostsNothing) {
  on_processes(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_HOST));
    const Mail mail({{0, 1, 8}}, rank.rank);
    for (const tutti_call_t& call : {mail.calls()[0], tutti_call_of(TUTTI_BARRIER)}) {
      const RequestPtr request = prepare(team, call);
      if (rank.rank == 0) sleep_ms(300);
      ASSERT_OK(tutti_start(request.get(), kNoStream));
      rank.meet();
      ASSERT_OK(tutti_wait(request.get()));
    }
    rank.meet();
    EXPECT_LT(costliest(stragglers_of(team)).at("cost").real(), 0.15);
    rank.meet();
  });
}

// Nothing says which rank of the pair is which of the other team.
TEST(SlowRank, ThreadsOfUnrelatedTeamsAreNotTakenForEachOther) {
  on_threads(4, [](Rank& rank) {
    const TeamPtr world = rank.team();
    const tutti_team_options_t both[] = {rank.options(), rank.options()};
    tutti_team_options_t options = both[rank.rank / 2];
    options.rank %= 2;
    options.size = 2;
    const TeamPtr pair = Rank::join(options);
    for (int step = 0; step < 8; ++step) {
      if (rank.rank == 3) sleep_ms(60);
      add_up(pair);
      add_up(world);
    }
    rank.meet();
    EXPECT_GE(costliest(stragglers_of(world)).at("rank").count(), 2U);
    rank.meet();
  });
}

// Ranks 0 and 1 wait for rank 2 as much as that waits for rank 3.
TEST(SlowRank, DrawsOneWarningAndThoseThatPassItsDelayOnDrawNone) {
  const std::string errors = errors_of(4, [](Rank& rank) {
    const TeamPtr world = join_named(rank, "world");
    const TeamPtr pair = split_off(world, rank.rank / 2, "pair");
    const TeamPtr rest = split_off(world, rank.rank / 3, "rest");
    for (int step = 0; step < 100; ++step) {
      if (rank.rank == 3) sleep_ms(70);
      add_up(pair);
      add_up(rest);
    }
  });
  EXPECT_THAT(errors,
              testing::MatchesRegex(
                  "tutti: [a-z: ]*rank 3 of team \"world\" .[^\n]*, pid [0-9]+. is slow: it "
                  "costs the ranks that wait for it [0-9]+% of their time; [^\n]*\n"));
}

TEST(SlowRank, AMillionCallsWithNoRankLateDrawNoWarning) {
  if (!has_cores_for_eight()) GTEST_SKIP() << "ranks that share cores are late";
  const std::string errors = errors_of(8, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const TestCase problem({TUTTI_ALLREDUCE, 2000, TUTTI_INT32}, rank.rank, rank.size);
    for (int call = 0; call < 1'000'000; ++call)
      ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
  });
  EXPECT_EQ(errors, "");
}

// Rank 0 prints them, and is the one rank that has seen no wait itself.
TEST(SlowRank, StatisticsNameItAndLeaveRecordsForATrace) {
  const std::string folder = testing::TempDir() + "tutti waits " + std::to_string(getpid());
  const ScopedVariable statistics("TUTTI_STATS", "1");
  const ScopedVariable where("TUTTI_RECORD_DIR", folder);
  const std::string errors = errors_of(3, [](Rank& rank) {
    const TeamPtr team = rank.team();
    for (int call = 0; call < 16; ++call) {
      if (rank.rank == 0) sleep_ms(60);
      add_up(team);
    }
  });
  EXPECT_THAT(errors, ContainsRegex("rank 0 .*pid [0-9]+. is slow\n +rank +last to arrive"));
  const Outcome traced = run({tool_path("tutti_info"), "--records", folder, "--trace", "-"});
  std::filesystem::remove_all(folder);
  ASSERT_EQ(traced.status, 0) << traced.err;
  std::map<std::string, int> slices;
  const Json trace = Json::parse(traced.out);
  for (const Json& each : trace.list("traceevents")) {
    if (each.at("ph").text() == "X" && each.at("dur").real() > 5000)
      ++slices[fmt::format("{}: {:.16}", each.at("pid").count(), each.at("name").text())];
  }
  for (const char* each : {"1: late for allredu", "2: waits for rank 0", "3: waits for rank 0"})
    EXPECT_GE(slices[each], 8) << each;
}

class Watch : public testing::Test {
 protected:
  void SetUp() override {
    if (run({"unshare", "--net", "true"}).status != 0)
      GTEST_SKIP() << "this user may not make a network namespace, to keep other jobs out of sight";
  }
  static void on_own_host(int size, const Body& body) {
    on_processes(1, [&](Rank& /*only*/) {
      ASSERT_EQ(unshare(CLONE_NEWNET), 0);
      on_processes(size, body);
    });
  }

  static std::string once(const std::string& format) {
    const Outcome outcome = run({tool_path("tutti_info"), "--watch", "--once", "--format", format});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  }

  const std::string name = "watched";
};

TEST_F(Watch, ShowsARunningJobsRatesAndItsSlowRank) {
  on_own_host(3, [&](Rank& rank) {
    const TeamPtr team = join_named(rank, name);
    add_up(team);
    std::optional<Process> watcher;
    if (rank.rank == 0) watcher.emplace(std::vector<std::string>{tool_path("tutti_info"), "-w"});
    const std::string shown =
        name +
        "\" of [a-z_]*, 3 of 3 ranks here: running\n +allreduce +shm/[a-z]+ +[0-9]+ "
        "calls/s[^\n]*\n +rank 1 [^\n]* is slow";
    int32_t seen = 0;
    for (int call = 0; seen == 0 && call < 600; ++call) {
      if (rank.rank == 1) sleep_ms(50);
      add_up(team, watcher && testing::Value(watcher->out(), ContainsRegex(shown)) ? 1 : 0, &seen);
    }
    EXPECT_EQ(seen, 1) << (watcher ? watcher->out() : "");
  });
}

TEST_F(Watch, ShowsWhoWaitsForWhomInAStuckJob) {
  on_own_host(3, [&](Rank& rank) {
    const TeamPtr team = join_named(rank, name);
    add_up(team);
    if (rank.rank == 2) {
      sleep_ms(500);
      EXPECT_THAT(once("text"),
                  ContainsRegex(name + "[^\n]*: stuck\n +ranks 0-1 have waited [0-9]+ s for rank 2 "
                                       "[^\n]* in barrier .call 2.\n +rank 2 [^\n]* its last call "
                                       "was allreduce .call 1.\n"));
      const Json shown = Json::parse(once("JSON"));
      EXPECT_EQ(shown.list("teams")[0].list("here")[1].at("waiting").at("for_rank").count(), 2U);
      EXPECT_THAT(once("prometheus"),
                  HasSubstr("rank=\"1\",call=\"barrier (call 2)\",for_rank=\"2\"} "));
    }
    EXPECT_OK(tutti_barrier(team.get(), kNoStream));
  });
}

// Linux lets a user have no more descriptors in flight than it may have open.
TEST_F(Watch, LeavesNoDescriptorWithAProcessThatIsStopped) {
  on_own_host(2, [&](Rank& rank) {
    const TeamPtr team = rank.team();
    if (rank.rank == 1) setpgid(0, 0);  // for the reason that stop_this_process gives
    int32_t other = 0;
    add_up(team, rank.rank == 1 ? getpid() : 0, &other);
    if (rank.rank == 0) {
      kill(other, SIGSTOP);
      EXPECT_THAT(once("text"), HasSubstr("1 process has not answered"));
      const std::string folder = fmt::format("/proc/{}/fdinfo", other);
      for (const auto& each : std::filesystem::directory_iterator(folder)) {
        std::ifstream file(each.path());
        EXPECT_THAT(std::string(std::istreambuf_iterator<char>(file), {}),
                    testing::Not(ContainsRegex("scm_fds: [1-9]")));
      }
      kill(other, SIGCONT);
    }
    rank.meet();
  });
}

TEST_F(Watch, ShowsAnotherUserNothing) {
  const pid_t test = getpid();
  on_own_host(2, [&](Rank& rank) {
    tutti_team_options_t options = rank.options();
    options.name = name.c_str();
    options.size = 1;
    const TeamPtr team = rank.rank == 0 ? Rank::join(options) : TeamPtr(nullptr, nullptr);
    if (rank.rank == 1) become_user(test);
    rank.meet();
    const std::string shown = report_on(team, TUTTI_TOPIC_JOBS);
    EXPECT_EQ(shown.find(name) != std::string::npos, rank.rank == 0) << shown;
    rank.meet();
  });
}

}  // namespace
}  // namespace tutti::test
