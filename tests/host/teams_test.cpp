// How teams form, what they tell, and how they fall back.
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <cmath>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "core/transport/transport.h"
#include "support/settings.h"
#include "support/sparse_segment.h"
#include "tests/harness/environment.h"
#include "tests/harness/ranks.h"
#include "tests/harness/test_case.h"

namespace tutti::test {
namespace {

using testing::HasSubstr;

void expect_gather(const TeamPtr& team, int64_t count = 1000) {
  const TestCase problem({.count = count}, tutti_team_rank(team.get()),
                         tutti_team_size(team.get()));
  ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
  EXPECT_TRUE(problem.solved());
}

TEST(Teams, FormFromEachLaunchersVariables) {
  const std::vector<std::array<const char*, 3>> launchers = {
      {"RANK", "WORLD_SIZE", "MASTER_PORT"},
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE"},
      {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_JOB_ID"}};
  for (const auto& names : launchers) {
    const ScopedVariable size(names[1], " 3\r\n");
    const ScopedVariable job(names[2], std::to_string(getpid()));
    on_processes(3, [&](Rank& rank) {
      const ScopedVariable own(names[0], std::to_string(rank.rank));
      const TeamPtr first = Rank::join(tutti_team_defaults());
      const TeamPtr second = Rank::join(tutti_team_defaults());
      EXPECT_EQ(tutti_team_rank(second.get()), rank.rank);
      EXPECT_EQ(tutti_team_size(second.get()), 3);
      expect_gather(second);
      expect_gather(first);
    });
  }
}

TEST(Teams, AJobOnSeveralHostsNeedsAMasterAndNoJobIsATeamOfOne) {
  EXPECT_EQ(tutti_team_size(Rank::join(tutti_team_defaults()).get()), 1);
  const ScopedVariable variables[] = {{"RANK", "0"},
                                      {"WORLD_SIZE", "4"},
                                      {"LOCAL_WORLD_SIZE", "2"},
                                      {"MASTER_PORT", "29500"},
                                      {"MASTER_ADDR", ""}};
  tutti_team_t* team = nullptr;
  EXPECT_ERROR(tutti_team_create(nullptr, &team), TUTTI_ERROR_SETTING,
               "several hosts; set MASTER_ADDR");
}

TEST(Teams, MpichsRanksAreNotTakenForTheTasksOfItsSrun) {
  const ScopedVariable rank("SLURM_PROCID", "0");
  const ScopedVariable tasks("SLURM_STEP_NUM_TASKS", "1");
  tutti_team_t* team = nullptr;
  {
    const ScopedVariable ranks("PMI_SIZE", "4");
    EXPECT_ERROR(tutti_team_create(nullptr, &team), TUTTI_ERROR_SETTING, "PMI_SIZE is 4");
  }
  const ScopedVariable sruns_own("PMI_SIZE", "1");
  ASSERT_OK(tutti_team_create(nullptr, &team));
  EXPECT_OK(tutti_team_destroy(team));
}

// One thread drives both ranks, which it could not if anything but a wait waited.
TEST(Teams, FormWithoutBlockingThroughTheCallersAllgatherOnTheCallersThread) {
  struct Side {
    const Side* sides;
    void* all;
    std::string sent;
  } sides[2] = {{sides}, {sides}};
  static const auto caller = std::this_thread::get_id();
  const auto start = [](void* context, const void* mine, void* all, size_t bytes) {
    auto& side = *static_cast<Side*>(context);
    side.sent.assign(static_cast<const char*>(mine), bytes);
    side.all = all;
    return TUTTI_OK;
  };
  const auto test = [](void* context) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    const auto& side = *static_cast<Side*>(context);
    if (side.sides[0].sent.empty() || side.sides[1].sent.empty()) return TUTTI_IN_PROGRESS;
    (side.sides[0].sent + side.sides[1].sent).copy(static_cast<char*>(side.all), std::string::npos);
    return TUTTI_OK;
  };
  std::vector<TeamPtr> teams;
  std::vector<RequestPtr> requests;
  const TestCase problems[] = {{{}, 0, 2}, {{}, 1, 2}};
  for (int rank = 0; rank < 2; ++rank) {
    tutti_team_options_t options = tutti_team_defaults();
    options.bootstrap = {start, test, &sides[rank]};
    options.rank = rank;
    options.size = 2;
    tutti_team_t* team = nullptr;
    tutti_request_t* formed = nullptr;
    ASSERT_OK(tutti_team_create_async(&options, &team, &formed));
    teams.emplace_back(team, tutti_team_destroy);
    requests.emplace_back(formed, tutti_request_free);
    requests.push_back(prepare(teams.back(), problems[rank].call()));
    ASSERT_OK(tutti_start(requests.back().get(), kNoStream));
    sleep_ms(10);
  }
  for (const RequestPtr& each : requests) ASSERT_OK(tutti_wait(each.get()));
  for (const TestCase& each : problems) EXPECT_TRUE(each.solved());
}

TEST(Teams, FormFromAListWithNoOtherRankInvolved) {
  on_threads(4, [](Rank& rank) {
    const TeamPtr world = rank.team();
    const int32_t members[] = {3, 0, 2};
    tutti_team_options_t options = tutti_team_defaults();
    options.parent = world.get();
    options.members = members;
    options.size = 3;
    tutti_team_t* none = nullptr;
    if (rank.rank == 1) {
      EXPECT_ERROR(tutti_team_create(&options, &none), TUTTI_ERROR_ARGUMENT, "lacks this rank");
      return;
    }
    const TeamPtr first = Rank::join(options);
    const TeamPtr second = Rank::join(options);
    EXPECT_EQ(members[tutti_team_rank(first.get())], rank.rank);
    expect_gather(first);
    expect_gather(second);
  });
}

// As when each rank of a job runs one program after another: rank 1 is still in the first.
TEST(Teams, FormUnderAKeyThatAPeerHasYetToLetGo) {
  on_threads(2, [](Rank& rank) {
    const tutti_team_options_t options = rank.options();
    TeamPtr team = Rank::join(options);
    rank.meet();
    if (rank.rank == 1) sleep_ms(100);
    team.reset();
    expect_gather(Rank::join(options));
  });
}

TEST(Teams, SplitByColorInTheOrderOfKeys) {
  on_threads(5, [](Rank& rank) {
    const TeamPtr world = rank.team();
    tutti_team_t* part = nullptr;
    ASSERT_OK(tutti_team_split(world.get(), rank.rank == 2 ? -1 : rank.rank % 2, -rank.rank,
                               nullptr, &part));
    const TeamPtr team(part, tutti_team_destroy);
    ASSERT_EQ(part == nullptr, rank.rank == 2);
    if (!part) return;
    std::vector<int32_t> members(2);
    ASSERT_OK(tutti_allgather(part, &rank.rank, members.data(), 1, TUTTI_INT32, kNoStream));
    EXPECT_EQ(members, rank.rank % 2 == 0 ? (std::vector{4, 0}) : (std::vector{3, 1}));
  });
}

// Rank 1 starts only once rank 0's progress function has been called.
TEST(Teams, AWaitCallsTheHostsProgressFunction) {
  std::atomic<bool> called = false;
  on_threads(2, [&](Rank& rank) {
    tutti_team_options_t options = rank.options();
    options.progress = [](void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; };
    options.progress_context = &called;
    for (int waited = 0; rank.rank == 1 && !called && waited < 10'000; ++waited) sleep_ms(1);
    EXPECT_TRUE(rank.rank == 0 || called);
    expect_gather(Rank::join(options));
  });
}

// Rank 0 waits on one team while its request on the other has to move.
TEST(Teams, AreIndependent) {
  on_threads(2, [](Rank& rank) {
    const TeamPtr first = rank.team();
    const TeamPtr second = rank.team();
    const TestCase large({.count = 2'000'000}, rank.rank, rank.size);
    const RequestPtr request = prepare(first, large.call());
    ASSERT_OK(tutti_start(request.get(), kNoStream));
    if (rank.rank == 1) ASSERT_OK(tutti_wait(request.get()));
    expect_gather(second);
    ASSERT_OK(tutti_wait(request.get()));
    EXPECT_TRUE(large.solved());
  });
}

TEST(Teams, LeaveNoDescriptorsOrSegments) {
  on_processes(2, [](Rank& rank) {
    const auto descriptors = [] {
      return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
    };
    const auto before = descriptors();
    for (int i = 0; i < 20; ++i) expect_gather(rank.team());
    EXPECT_EQ(descriptors(), before);
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);)
      EXPECT_THAT(line, Not(HasSubstr("memfd:tutti")));
  });
}

bool may_make_namespaces() {
  const pid_t child = fork();
  if (child == 0) _exit(unshare(CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNS) == 0 ? 0 : 1);
  int status = 0;
  return waitpid(child, &status, 0) == child && status == 0;
}

// The bytes of memory that each of Tutti's segments in this process holds.
std::vector<int64_t> segment_sizes() {
  std::vector<int64_t> sizes;
  for (const auto& each : std::filesystem::directory_iterator("/proc/self/map_files")) {
    struct stat facts{};
    if (link_target(each.path()).starts_with("/memfd:tutti") &&
        stat(each.path().c_str(), &facts) == 0)
      sizes.push_back(512 * facts.st_blocks);
  }
  return sizes;
}

bool may_measure_segments() {
  const Mapping page = map_segment(create_segment(1), 1);
  return !segment_sizes().empty();
}

TEST(Teams, OfShortCallsHoldTwoSegmentsAndFewPages) {
  if (!may_measure_segments()) GTEST_SKIP() << "this user may not follow /proc/self/map_files";
  if (kernel_may_refuse_pages()) GTEST_SKIP() << "overcommit is strict here";
  on_processes(4, [](Rank& rank) {
    const TeamPtr team = rank.team();
    for (int i = 0; i < 20; ++i) expect_gather(team, 2);
    const auto is_small = testing::Le(64 * getpagesize());
    EXPECT_THAT(segment_sizes(), testing::ElementsAre(is_small, is_small));
  });
}

// Only the ranks' own view of the setting changes.
TEST(Teams, ReserveTheirPagesUnderStrictOvercommit) {
  if (!may_make_namespaces() || !may_measure_segments()) GTEST_SKIP() << "it needs root";
  on_processes(2, [](Rank& rank) {
    ASSERT_EQ(unshare(CLONE_NEWNS), 0);
    ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    ASSERT_EQ(mount("tmpfs", "/proc/sys/vm", "tmpfs", 0, nullptr), 0);
    std::ofstream("/proc/sys/vm/overcommit_memory") << "2\n";
    const TeamPtr team = rank.team();
    expect_gather(team, 2);
    EXPECT_THAT(segment_sizes(), testing::Contains(testing::Ge(4 << 20)));
  });
}

TEST(Teams, WorkAcrossPidIpcAndMountNamespacesWithNoRoomInDevShm) {
  if (!may_make_namespaces()) GTEST_SKIP() << "this user may not make namespaces";
  on_processes(8, [](Rank& rank) {
    ASSERT_EQ(unshare(CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNS), 0);
    ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    ASSERT_EQ(mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=4k"), 0);
    on_processes(1, [&](Rank& /*inside*/) { expect_gather(rank.team(), 300'000); });
  });
}

TEST(Fallback, ARankThatCannotReserveSharedMemoryGivesAllTheSameError) {
  const ScopedVariable transports("TUTTI_TLS", "^ucx");
  on_processes(3, [](Rank& rank) {
    const TeamPtr team = rank.team();
    std::signal(SIGXFSZ, SIG_IGN);
    rlimit limit{};
    getrlimit(RLIMIT_FSIZE, &limit);
    const rlimit small{4096, limit.rlim_max};
    if (rank.rank == 0) setrlimit(RLIMIT_FSIZE, &small);
    const tutti_status_t status = tutti_barrier(team.get(), kNoStream);
    setrlimit(RLIMIT_FSIZE, &limit);
    EXPECT_ERROR(status, TUTTI_ERROR_UNSUPPORTED,
                 "rank 0: cannot reserve [0-9]+ bytes of shared memory");
    EXPECT_OK(tutti_team_status(team.get()));
  });
}

Task open_on_even_ranks(const TeamView& team, std::unique_ptr<Channel>& channel) {
  const OobMessage mine = attempt([&] {
    if (team.info.rank % 2 == 1) fail(TUTTI_ERROR_SYSTEM, "no handle here");
    channel = std::make_unique<Channel>();
  });
  co_await team.oob.agree("the flaky transport", mine);
}

constexpr Algorithm kFlaky[] = {{.traits = {.name = "any",
                                            .collectives = kAllCollectives,
                                            .memories = kHostMemory,
                                            .tune = "99"},
                                 .open = open_on_even_ranks}};

TEST(Fallback, AllRanksDropATransportThatOneCannotOpenAndKeepTheReason) {
  on_processes(3, [](Rank& rank) {
    default_platform().transports.push_back({.name = "flaky", .algorithms = kFlaky});
    const TeamPtr team = rank.team();
    expect_gather(team);
    EXPECT_STREQ(tutti_team_last_choice(team.get()), "shm/pairwise");
    tutti_query_t query = tutti_query_of(TUTTI_TOPIC_SCORE_MAP);
    query.team = team.get();
    const char* text = nullptr;
    ASSERT_OK(tutti_report(&query, &text));
    EXPECT_THAT(text, HasSubstr("rank 1: no handle here"));
  });
}

TEST(Selection, ASharedEdgeGoesToTheUpperRange) {
  on_threads(2, [](Rank& rank) {
    const TeamPtr team = rank.team("shm=allreduce:0-4k:@pairwise#allreduce:4k-inf:@split");
    for (const int64_t count : {4095, 4096, 4097}) {
      const TestCase problem({TUTTI_ALLREDUCE, count}, rank.rank, rank.size);
      ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
      EXPECT_STREQ(tutti_team_last_choice(team.get()), count < 4096 ? "shm/pairwise" : "shm/split");
    }
  });
}

TEST(Selection, ACallThatNothingMayRunSaysWhyAndTheTeamGoesOn) {
  const ScopedVariable transports("TUTTI_TLS", " ^ SHM , ucx");
  on_threads(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    EXPECT_ERROR(tutti_barrier(team.get(), kNoStream), TUTTI_ERROR_UNSUPPORTED,
                 "nothing can run barrier.*TUTTI_TLS");
    EXPECT_OK(tutti_team_status(team.get()));
  });
}

TEST(Settings, ReadAsPeopleTypeThem) {
  for (const auto& [text, seconds] :
       std::vector<std::pair<const char*, double>>{{"30", 30},
                                                   {" 500 MS\r\n", 0.5},
                                                   {"2min", 120},
                                                   {"1.5s", 1.5},
                                                   {"Off", INFINITY},
                                                   {"0", INFINITY},
                                                   {" ", 600}}) {
    const ScopedVariable timeout("TUTTI_TIMEOUT", text);
    EXPECT_EQ(read_settings().timeout, seconds) << text;
  }
  const ScopedVariable theirs("UCC_LOG_LEVEL", "DIAG");
  EXPECT_EQ(read_settings().log_level, LogLevel::info);
  const ScopedVariable ours("TUTTI_LOG_LEVEL", "Error");
  EXPECT_EQ(read_settings().log_level, LogLevel::error);
}

TEST(Settings, StatisticsAndTheTraceNameEachCollectiveAndAlgorithm) {
  const ScopedVariable variables[] = {{"TUTTI_STATS", " Yes"}, {"UCC_COLL_TRACE", "info"}};
  testing::internal::CaptureStderr();
  on_threads(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    for (int i = 0; i < 3; ++i) expect_gather(team, 50);
  });
  const std::string printed = testing::internal::GetCapturedStderr();
  EXPECT_THAT(printed, testing::ContainsRegex("allgather +shm/pairwise +3 calls +300 bytes"));
  EXPECT_THAT(printed, HasSubstr("call 3: allgather of 100 B on host memory by shm/pairwise"));
}

TEST(ManyTeams, AreNotBoundByTheSoftLimitOnDescriptors) {
  on_processes(2, [](Rank& rank) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = 40;
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    std::vector<TeamPtr> teams;
    while (teams.size() < 50) {
      teams.push_back(rank.team());
      ASSERT_OK(tutti_barrier(teams.back().get(), kNoStream));
    }
  });
}

}  // namespace
}  // namespace tutti::test
