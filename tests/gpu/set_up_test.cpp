// However ranks meet their GPUs, they agree on something that works.
#include <csignal>

#include "memory/cuda_driver.h"
#include "support/vocabulary.h"
#include "tests/gpu/cuda_device.h"
#include "tests/harness/environment.h"
#include "tests/harness/mail.h"
#include "tests/harness/paths.h"
#include "tests/ucx/ucx.h"

namespace tutti::test {
namespace {

using testing::HasSubstr;

using GpuSetUp = DeviceTest;

std::string score_map(const TeamPtr& team) {
  tutti_query_t query = tutti_query_of(TUTTI_TOPIC_SCORE_MAP);
  query.team = team.get();
  const char* text = "";
  EXPECT_OK(tutti_report(&query, &text));
  return text;
}

void expect_letters_among_all(const TeamPtr& team, int64_t bytes) {
  const int size = tutti_team_size(team.get());
  std::vector<Letter> letters;
  letters.reserve(size * size);
  for (int pair = 0; pair < size * size; ++pair)
    letters.push_back({pair / size, pair % size, bytes});
  const Mail mail(letters, tutti_team_rank(team.get()), device_memory());
  const auto stream = new_stream();
  ASSERT_OK(tutti_start(prepare_all(team, mail.calls()).get(), stream->handle()));
  stream->finish();
  EXPECT_TRUE(mail.delivered());
}

TEST_F(GpuSetUp, SixteenRanksRunEveryAlgorithm) {
  on_devices(16, [](Rank& rank) {
    for_each_algorithm(rank, [&](tutti_team_options_t options, const std::string& algorithm) {
      const TeamPtr team = Rank::join(options);
      expect_gather(team, 65'536, "cuda/" + algorithm);
      if (algorithm != "packet") expect_gather(team, 1'000'003, "cuda/" + algorithm);
      if (algorithm == "direct" || algorithm == "host_window")
        expect_letters_among_all(team, 900'001);
    });
  });
}

TEST_F(GpuSetUp, TheGpuMayBeChosenAfterTheTeamIsMadeAndEachRankMaySeeOnlyItsOwn) {
  on_processes_under_mps(2, [](Rank& rank) {
    const ScopedVariable visible("CUDA_VISIBLE_DEVICES", std::to_string(rank.rank % gpu_count()));
    const TeamPtr team = rank.team();
    expect_gather(team, 100, "shm/pairwise", host_memory());
    int count = 0;
    EXPECT_EQ(driver().cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED);
    must(cudaSetDevice(0));
    expect_gather(team, 100, "cuda/packet");
  });
}

// Freeing waits for the whole GPU, so no thread frees while another's kernel may wait for it.
TEST_F(GpuSetUp, RanksMayBeThreads) {
  if (launches_block()) GTEST_SKIP() << "one thread's blocked launch holds up the others'";
  // Streams that wait for each other must not share a hardware queue.
  const ScopedVariable queues("CUDA_DEVICE_MAX_CONNECTIONS", "32");
  on_processes_under_mps(1, [](Rank& /*process*/) {
    on_threads(3, [](Rank& rank) {
      use_gpu_of(rank);
      const auto stream = new_stream();
      for_each_algorithm(rank, [&](tutti_team_options_t options, const std::string& algorithm) {
        const TeamPtr team = Rank::join(options);
        TestCase problem({.count = 50'001}, rank.rank, rank.size, device_memory());
        for (tutti_stream_t each : {kNoStream, stream->handle()}) {
          problem.refill();
          rank.meet();
          EXPECT_OK(tutti_call(team.get(), &problem.call(), each));
          stream->finish();
          rank.meet();
          EXPECT_TRUE(problem.solved());
        }
        EXPECT_EQ(tutti_team_last_choice(team.get()), "cuda/" + algorithm);
      });
    });
  });
}

TEST_F(GpuSetUp, TheDefaultStreamsTakeCalls) {
  on_devices(2, [](Rank& rank) {
    for_each_algorithm(rank, [&](tutti_team_options_t options, const std::string& /*algorithm*/) {
      const TeamPtr team = Rank::join(options);
      TestCase problem({.count = 999}, rank.rank, rank.size, device_memory());
      for (cudaStream_t stream : {cudaStream_t{}, cudaStreamLegacy, cudaStreamPerThread}) {
        problem.refill();
        ASSERT_OK(tutti_call(team.get(), &problem.call(), stream));
        must(cudaStreamSynchronize(stream));
        EXPECT_TRUE(problem.solved());
      }
    });
  });
}

// The second call gathers the first one's output, on a branch that only the team's order joins.
TEST_F(GpuSetUp, CallsOnTwoBranchesOfOneGraphKeepTheirOrder) {
  on_devices(2, [](Rank& rank) {
    const auto trunk = new_stream();
    const auto branch = new_stream();
    const TeamPtr team = rank.team();
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    std::vector<int32_t> values(7, 10 + rank.rank);
    const auto memory = device_memory().allocate(7 * 4);
    auto* const at = reinterpret_cast<int32_t*>(memory.get());
    device_memory().copy(at, values.data(), 7 * 4);
    cudaEvent_t event = nullptr;
    must(cudaEventCreate(&event));
    trunk->capture([&] {
      must(cudaEventRecord(event, trunk->handle()));
      must(cudaStreamWaitEvent(branch->handle(), event));
      trunk->delay(50);
      EXPECT_OK(tutti_allgather(team.get(), at, at + 1, 1, TUTTI_INT32, trunk->handle()));
      EXPECT_OK(tutti_allgather(team.get(), at + 1, at + 3, 2, TUTTI_INT32, branch->handle()));
      must(cudaEventRecord(event, branch->handle()));
      must(cudaStreamWaitEvent(trunk->handle(), event));
    })();
    trunk->finish();
    device_memory().copy(values.data(), at, 7 * 4);
    EXPECT_THAT(values, testing::ElementsAre(10 + rank.rank, 10, 11, 10, 11, 10, 11));
  });
}

TEST_F(GpuSetUp, ACappedTeamAgreesOnTheSmallestGrid) {
  on_devices(3, [](Rank& rank) {
    tutti_team_options_t options = rank.options();
    options.max_sms = rank.rank;
    const TeamPtr team = Rank::join(options);
    expect_gather(team, 60'000, "cuda/packet");
    expect_gather(team, 3'000'000, "cuda/direct");
  });
}

// The model's choices, grids and rings, with calls that go from one kind of window to the other.
TEST_F(GpuSetUp, TheDefaultsOfEachSampleMachineSolveRandomCalls) {
  for (const auto& [machine, size] : {std::pair("nvswitch8", 8),
                                      {"dgx1", 8},
                                      {"dgx1", 4},
                                      {"bridged_pairs", 4},
                                      {"pcie4", 4},
                                      {"no_peer_access", 3}}) {
    SCOPED_TRACE(machine);
    const ScopedVariable file("TUTTI_TOPOLOGY_FILE",
                              data_path(fmt::format("topologies/{}.json", machine)));
    on_devices(size, [](Rank& rank) {
      const TeamPtr team = rank.team("nccl=0");
      const auto stream = new_stream();
      std::mt19937 random(rank.size);
      for (size_t round = 0; round < 3 * kCollectiveCount && !HasFailure(); ++round) {
        const auto collective = static_cast<tutti_collective_t>(round % kCollectiveCount);
        const int64_t most =
            (contains(kOneVector, collective) ? 8'000'000 : 1'000'000) >> (round % 3 * 5);
        const TestCase problem(random_spec(random, collective, rank.rank, rank.size, most),
                               rank.rank, rank.size, device_memory());
        ASSERT_OK(tutti_call(team.get(), &problem.call(), stream->handle()));
        stream->finish();
        EXPECT_TRUE(problem.solved()) << tutti_team_last_choice(team.get());
        EXPECT_STRNE(tutti_team_last_choice(team.get()), "cuda/bounce");
      }
    });
  }
}

// Only the cube mesh's links are mapped, so a kernel that used another would fault.
TEST_F(GpuSetUp, ALoadedCubeMeshRunsTheRing) {
  const ScopedVariable file("TUTTI_TOPOLOGY_FILE", data_path("topologies/dgx1.json"));
  on_devices(8, [](Rank& rank) {
    const TeamPtr team = rank.team();
    expect_gather(team, 16, "cuda/host_window");
    expect_gather(team, 2'000'003, "cuda/ring");
    // Half of the pairs have no link, so one request has legs on both routes.
    expect_letters_among_all(team, 1'000'000);
    for (const auto& [distance, choice] : {std::pair(1, "cuda/direct"), {5, "cuda/host_window"}}) {
      const int peer = rank.rank ^ distance;
      run_apart(team,
                Mail({{rank.rank, peer}, {peer, rank.rank}}, rank.rank, device_memory()).calls());
      EXPECT_STREQ(tutti_team_last_choice(team.get()), choice);
    }
  });
}

TEST_F(GpuSetUp, TeamsThatUseIpcHandlesMayBeDestroyedInAnyOrder) {
  on_devices(2, [](Rank& rank) {
    driver().cuMemImportFromShareableHandle = [](auto...) { return CUDA_ERROR_NOT_SUPPORTED; };
    std::vector<TeamPtr> teams;
    for (int i = 0; i < 2; ++i) {
      tutti_team_options_t options = rank.options();
      options.timeout = 4;
      expect_gather(teams.emplace_back(Rank::join(options)), 100, "cuda/packet");
    }
    for (const int i : {rank.rank, 1 - rank.rank})
      EXPECT_OK(tutti_team_destroy(teams[i].release()));
  });
}

TEST_F(GpuSetUp, WhereOneRankCannotImportAllUseIpcHandlesOrElseHostMemory) {
  on_devices(3, [](Rank& rank) {
    if (rank.rank == 1) {
      driver().cuMemImportFromShareableHandle = [](auto...) { return CUDA_ERROR_NOT_SUPPORTED; };
    }
    TeamPtr team = rank.team();
    expect_gather(team, 100, "cuda/packet");
    expect_gather(team, 1'000'000, "cuda/direct");
    const Mail mail({{0, 1, 100'000}}, rank.rank, device_memory());
    run_apart(team, mail.calls());
    EXPECT_TRUE(mail.delivered());
    if (rank.rank < 2) EXPECT_STREQ(tutti_team_last_choice(team.get()), "cuda/host_window");
    ASSERT_OK(tutti_team_destroy(team.release()));

    if (rank.rank == 1)
      driver().cuIpcOpenMemHandle = [](auto...) { return CUDA_ERROR_INVALID_DEVICE; };
    testing::internal::CaptureStderr();
    team = rank.team();
    expect_gather(team, 100, "cuda/host_window");
    expect_gather(team, 1'000'000, "cuda/host_window");
    const std::string said = testing::internal::GetCapturedStderr();
    EXPECT_EQ(std::ranges::count(said, '\n'), rank.rank == 0 ? 1 : 0) << said;
    EXPECT_THAT(rank.rank == 0 ? said : score_map(team), HasSubstr("--gpus-per-node"));
  });
}

// Rank 1 maps memory of its own where it thinks that it maps its peers'.
TEST_F(GpuSetUp, WhereWritesNeverArriveAllUseHostMemoryAndSaySo) {
  on_devices(3, [](Rank& rank) {
    static size_t window_bytes = 0;
    static CUmemAllocationProp window_properties;
    static const auto create = driver().cuMemCreate;
    if (rank.rank == 1) {
      driver().cuMemCreate = [](auto handle, size_t bytes, auto properties, auto flags) {
        window_bytes = bytes;
        window_properties = *properties;
        return create(handle, bytes, properties, flags);
      };
      driver().cuMemImportFromShareableHandle = [](auto handle, auto...) {
        return create(handle, window_bytes, &window_properties, 0);
      };
      driver().cuIpcOpenMemHandle = [](auto...) { return CUDA_ERROR_INVALID_DEVICE; };
    }
    const TeamPtr team = rank.team();
    expect_gather(team, 100, "cuda/host_window");
    EXPECT_THAT(score_map(team), HasSubstr("data does not arrive"));
    expect_letters_among_all(team, 100);
  });
}

// A UCX that knows CUDA would free GPU memory in its first send, for which the stream is waiting.
TEST_F(GpuSetUp, AFirstCallThroughUcxEndsWhileTheCallerWaitsForTheWholeGpu) {
  if (!TUTTI_BUILT_WITH_UCX || !ucx_loads()) GTEST_SKIP() << "there is no UCX";
  const ScopedVariable transports("TUTTI_TLS", "ucx");
  on_processes_without_mps(2, [](Rank& rank) {
    use_gpu_of(rank);
    const auto stream = new_stream();
    for (const int64_t count : {16, 4'000'000}) {
      const TestCase problem({.count = count}, rank.rank, rank.size, device_memory());
      const TeamPtr team = rank.team();
      stream->delay(100);
      ASSERT_OK(tutti_call(team.get(), &problem.call(), stream->handle()));
      must(cudaDeviceSynchronize());
      EXPECT_TRUE(problem.solved());
    }
  });
}

TEST_F(GpuSetUp, RanksThatTakeTurnsOnAGpuBounceAndAreWarned) {
  on_processes_without_mps(3, [](Rank& rank) {
    must(cudaSetDevice(0));
    testing::internal::CaptureStderr();
    const TeamPtr team = rank.team();
    for (const int64_t bytes : {1, 17, 3'000'000}) expect_gather(team, bytes, "cuda/bounce");
    const std::string said = testing::internal::GetCapturedStderr();
    EXPECT_THAT(rank.rank == 0 ? said : score_map(team), HasSubstr("take turns on one GPU"));
  });
}

TEST_F(GpuSetUp, AMixedTeamThatTakesTurnsOnAGpuStopsVotingOnShortCalls) {
  on_processes_without_mps(3, [](Rank& rank) {
    must(cudaSetDevice(0));
    tutti_team_options_t options = rank.options();
    options.flags = TUTTI_TEAM_MIXED_MEMORY;
    const TeamPtr team = Rank::join(options);
    for (int call = 0; call < 2; ++call) expect_gather(team, 1'000'000, "cuda/bounce");
    expect_gather(team, 100, "shm/pairwise");
    expect_gather(team, 100, "shm/pairwise", rank.rank == 1 ? host_memory() : device_memory());
  });
}

// Never under MPS, where a death can cost the survivors their context.
TEST_F(GpuSetUp, TheSurvivorsOfAKilledRankNameItAndCanStillUseTheGpu) {
  constexpr int kKilled = 1;
  const auto body = [](Rank& rank) {
    use_gpu_of(rank);
    const auto stream = new_stream();
    const TeamPtr teams[] = {rank.team("cuda=@direct"), rank.team("cuda=@bounce")};
    const TestCase problem({.count = 1'000'000}, rank.rank, rank.size, device_memory());
    for (const TeamPtr& team : teams) ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
    rank.meet();
    if (rank.rank == kKilled) raise(SIGKILL);
    for (const TeamPtr& team : teams) {
      const tutti_status_t queued = tutti_call(team.get(), &problem.call(), stream->handle());
      EXPECT_TRUE(queued == TUTTI_OK || launches_block());
      stream->finish();
      EXPECT_ERROR(tutti_team_status(team.get()), TUTTI_ERROR_PEER,
                   "needs rank 1 .*, which has died$");
    }
    const int32_t survivors[] = {0, 2};
    tutti_team_options_t options = tutti_team_defaults();
    options.parent = teams[0].get();
    options.members = survivors;
    options.size = 2;
    options.tune = "cuda=@packet";
    expect_gather(Rank::join(options), 100, "cuda/packet");
  };
  on_processes_without_mps(3, body, kKilled);
}

}  // namespace
}  // namespace tutti::test
