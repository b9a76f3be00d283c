// Registered buffers, and counts in device memory.
#include "support/arithmetic.h"
#include "support/vocabulary.h"
#include "tests/gpu/cuda_device.h"
#include "tests/kernels/user_kernel.cuh"

namespace tutti::test {
namespace {

using GpuRegistered = DeviceTest;
using GpuCounts = DeviceTest;

// Hands out parts of one block, from its start again after `reset`.
class Arena final : public Memory {
 public:
  static constexpr size_t kBytes = 48 * kMiB;
  // So that the registered range begins inside its allocation.
  static constexpr size_t kSkipped = 4096;

  explicit Arena(bool own_allocator) {
    void* data = nullptr;
    if (own_allocator) EXPECT_OK(tutti_alloc(-1, kSkipped + kBytes, &data));
    block_ = own_allocator ? std::shared_ptr<std::byte>(static_cast<std::byte*>(data), tutti_free)
                           : device_memory().allocate(kSkipped + kBytes);
  }

  std::byte* data() const { return block_.get() + kSkipped; }
  void reset() { used_ = 0; }
  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    return {block_, data() + std::exchange(used_, used_ + round_up(bytes, 256))};
  }
  void copy(void* to, const void* from, size_t bytes) override {
    device_memory().copy(to, from, bytes);
  }

 private:
  std::shared_ptr<std::byte> block_;
  size_t used_ = 0;
};

// The ranks' allocators differ, and in every fourth call one rank passes other buffers.
TEST_F(GpuRegistered, EveryCollectiveIsRightWhetherAllOrSomeUseTheirRegisteredBuffers) {
  for (const int size : {2, 5}) {
    on_devices(size, [](Rank& rank) {
      Arena arena(rank.rank % 2 == 0);
      for (const char* tune :
           {"cuda=@direct", "cuda=@direct#allreduce,reduce:@split",
            "cuda=@direct_push#allreduce,reduce:@split_push#bcast:@scatter_allgather",
            "cuda=allgather:@copy_engine"}) {
        const TeamPtr team = rank.team(tune);
        tutti_registration_t* registration = nullptr;
        ASSERT_OK(tutti_register(team.get(), arena.data(), Arena::kBytes, &registration));
        std::mt19937 random(rank.size);
        for (size_t round = 0; round < 5 * kCollectiveCount; ++round) {
          const auto collective = static_cast<tutti_collective_t>(
              round % 5 == 0 ? size_t{TUTTI_ALLREDUCE} : round % kCollectiveCount);
          Spec spec = random_spec(random, collective, rank.rank, rank.size, 600'000);
          if (round % 3 != 0) {
            spec.count -= spec.count % 16;
            spec.input_offset = 0;
          }
          arena.reset();
          const TestCase problem(spec, rank.rank, rank.size,
                                 round % 4 == 3 && rank.rank == 1 ? device_memory() : arena);
          tutti_call_t call = problem.call();
          call.output.memory = call.input.memory = TUTTI_MEMORY_CUDA;
          ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
          ASSERT_TRUE(problem.solved()) << tune;
        }
        if (rank.size == 2) ASSERT_OK(tutti_deregister(team.get(), registration));
      }
    });
  }
}

// More rounds than a team has registrations. Rank 0 ends each ahead of a call for which the others
// still have theirs, and every other time uses a second one in it.
TEST_F(GpuRegistered, RanksEndARegistrationEachAtItsOwnTime) {
  on_devices(3, [](Rank& rank) {
    const TeamPtr team = rank.team("cuda=@direct");
    Arena lasting(true);
    Arena plain(rank.rank != 1);
    tutti_registration_t* registration = nullptr;
    ASSERT_OK(tutti_register(team.get(), lasting.data(), Arena::kBytes, &registration));
    ASSERT_OK(tutti_register(team.get(), plain.data(), Arena::kBytes, &registration));
    EXPECT_ERROR(tutti_deregister_local(team.get(), registration), TUTTI_ERROR_UNSUPPORTED,
                 "not from tutti_alloc");
    ASSERT_OK(tutti_deregister(team.get(), registration));
    for (int round = 0; round < 260 && !HasFailure(); ++round) {
      Arena arena(true);
      ASSERT_OK(tutti_register(team.get(), arena.data(), Arena::kBytes, &registration));
      if (rank.rank == 0) ASSERT_OK(tutti_deregister_local(team.get(), registration));
      lasting.reset();
      if (round % 32 < 2)
        expect_gather(team, 100'000, "cuda/direct", rank.rank + round % 2 == 0 ? lasting : arena);
      if (rank.rank != 0) ASSERT_OK(tutti_deregister_local(team.get(), registration));
    }
  });
}

// The last rank's memory is the test: the others have left Tutti before it ends its part.
TEST_F(GpuRegistered, TheGpuHasTheMemoryBackOnceAllRanksHaveEndedTheirPart) {
  constexpr size_t kBytes = 4096 * kMiB;
  on_devices(3, [](Rank& rank) {
    const TeamPtr team = rank.team();
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    const size_t before = free_gpu_memory();
    rank.meet();
    void* data = nullptr;
    tutti_registration_t* registration = nullptr;
    ASSERT_OK(tutti_alloc(-1, kBytes, &data));
    ASSERT_OK(tutti_register(team.get(), data, kBytes, &registration));
    for (int turn = 0; turn < rank.size; rank.meet(), ++turn) {
      if (turn != rank.rank) continue;
      EXPECT_OK(tutti_deregister_local(team.get(), registration));
      EXPECT_OK(tutti_free(data));
    }
    const auto is_back = [&] { return free_gpu_memory() + kBytes / 2 > before; };
    for (int waited = 0; !is_back() && waited < 2000; ++waited) sleep_ms(1);
    EXPECT_TRUE(is_back());
    rank.meet();
  });
}

TEST_F(GpuRegistered, APeersPointerLeadsToItsRange) {
  on_devices(3, [](Rank& rank) {
    const Arena arena(rank.rank == 1);
    const TeamPtr team = rank.team();
    const int32_t mine = 10 + rank.rank;
    device_memory().copy(arena.data(), &mine, sizeof mine);
    tutti_registration_t* registrations[2] = {};
    for (auto& each : registrations)
      ASSERT_OK(tutti_register(team.get(), arena.data(), 100, &each));
    ASSERT_OK(tutti_deregister(team.get(), registrations[0]));
    for (int peer = 0; peer < rank.size; ++peer) {
      int32_t theirs = 0;
      device_memory().copy(&theirs, tutti_peer_pointer(registrations[1], peer), sizeof theirs);
      EXPECT_EQ(theirs, 10 + peer);
    }
    EXPECT_EQ(tutti_peer_pointer(registrations[1], 3), nullptr);
  });
}

TEST_F(GpuRegistered, AUsersKernelRunsThePrimitivesOnThePeersPointers) {
  constexpr int kSize = 3;
  on_devices(kSize, [](Rank& rank) {
    struct Words {
      uint64_t abort;  // never set, so it need not be in pinned memory
      uint64_t failed;
      uint64_t epoch;
      uint64_t sums[3];
      void* windows[kSize];
    } words{};
    const Arena arena(true);
    must(cudaMemset(arena.data(), 0, user::window_bytes(kSize)));
    must(cudaDeviceSynchronize());
    const TeamPtr team = rank.team();
    tutti_registration_t* registration = nullptr;
    ASSERT_OK(tutti_register(team.get(), arena.data(), user::window_bytes(kSize), &registration));
    for (int peer = 0; peer < kSize; ++peer)
      words.windows[peer] = tutti_peer_pointer(registration, peer);
    const auto memory = device_memory().allocate(sizeof words);
    device_memory().copy(memory.get(), &words, sizeof words);
    auto& there = *reinterpret_cast<Words*>(memory.get());
    for (uint64_t pass = 0; pass < 20; ++pass) {
      user::Arguments args{rank.rank,     kSize,
                           there.windows, {&there.abort, &there.failed},
                           &there.epoch,  pass << (16 * rank.rank),
                           there.sums};
      void* argument = &args;
      must(cudaLaunchKernel(user::sum_kernel(), 1, 64, &argument, 0, nullptr));
      must(cudaDeviceSynchronize());
      device_memory().copy(&words, &there, sizeof words);
      EXPECT_THAT(words.sums, testing::Each(pass * 0x1'0001'0001));
    }
  });
}

TEST_F(GpuRegistered, AllLearnWhereOneCannotRegisterAndCallsStillWork) {
  on_devices(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const auto plain = device_memory().allocate(kMiB);
    void* managed = nullptr;
    must(cudaMallocManaged(&managed, kMiB));
    tutti_registration_t* registration = nullptr;
    EXPECT_ERROR(
        tutti_register(team.get(), rank.rank == 1 ? managed : plain.get(), kMiB, &registration),
        TUTTI_ERROR_UNSUPPORTED, "rank 1: .*not from cudaMalloc");
    EXPECT_ERROR(
        tutti_register(team.get(), plain.get(), rank.rank == 0 ? 900 * kMiB : kMiB, &registration),
        TUTTI_ERROR_UNSUPPORTED, "rank 0: .*past the end");
    EXPECT_ERROR(tutti_register(rank.team("cuda=@bounce").get(), plain.get(), kMiB, &registration),
                 TUTTI_ERROR_UNSUPPORTED, "cuda/bounce has no use");
    EXPECT_EQ(registration, nullptr);
    EXPECT_ERROR(tutti_free(plain.get()), TUTTI_ERROR_ARGUMENT, "not from tutti_alloc");
    expect_gather(team, 1'000'000, "cuda/direct");
  });
}

// Rank r sends pass + r + p elements of 100 * r + p to rank p.
TEST_F(GpuCounts, AGraphTakesNewCountsAtEachReplayAndRefusesThoseThatDoNotFit) {
  on_devices(3, [](Rank& rank) {
    constexpr int64_t kRoom = 400'000;
    const auto stream = new_stream();
    const TeamPtr team = rank.team();
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    const auto counts = device_memory().allocate(3 * sizeof(int64_t));
    const auto input = device_memory().allocate(kRoom * 4);
    const auto output = device_memory().allocate(kRoom * 4);
    tutti_call_t call = tutti_call_of(TUTTI_ALLTOALLV);
    call.flags = TUTTI_CALL_DEVICE_COUNTS;
    call.input = {input.get(), kRoom, reinterpret_cast<int64_t*>(counts.get()), nullptr,
                  TUTTI_INT32};
    call.output = call.input;
    call.output.data = output.get();
    EXPECT_ERROR(tutti_call(rank.team("cuda=@bounce").get(), &call, kNoStream),
                 TUTTI_ERROR_UNSUPPORTED, "cuda/bounce lacks counts in device memory");
    const auto replay =
        stream->capture([&] { ASSERT_OK(tutti_call(team.get(), &call, stream->handle())); });
    for (const int64_t pass : {0, 100'000, 7, 200'000}) {
      std::vector<int64_t> numbers;
      std::vector<int32_t> sent;
      std::vector<int32_t> expected;
      for (int peer = 0; peer < rank.size; ++peer) {
        numbers.push_back(pass + rank.rank + peer);
        sent.insert(sent.end(), numbers.back(), 100 * rank.rank + peer);
        expected.insert(expected.end(), numbers.back(), 100 * peer + rank.rank);
      }
      device_memory().copy(counts.get(), numbers.data(), 3 * sizeof(int64_t));
      device_memory().copy(input.get(), sent.data(), std::min<size_t>(sent.size(), kRoom) * 4);
      rank.meet();
      replay();
      stream->finish();
      if (sent.size() > kRoom) break;
      ASSERT_OK(tutti_team_status(team.get()));
      device_memory().copy(sent.data(), output.get(), sent.size() * 4);
      EXPECT_TRUE(sent == expected) << pass;
    }
    EXPECT_LE(tutti_team_status(team.get()), TUTTI_ERROR_TIMEOUT);
    EXPECT_THAT(tutti_last_error(), testing::HasSubstr("reaches past its buffer's count"));
  });
}

TEST_F(GpuCounts, ADisplacementPast4GiBIsRight) {
  on_devices(2, [](Rank& rank) {
    constexpr int64_t kFar = (int64_t{1} << 32) + 3;
    const auto memory = device_memory().allocate(2 * kFar + 100);
    const int64_t counts[] = {5, 5};
    const int64_t sends[] = {kFar, 0};
    const int64_t receives[] = {2 * kFar, kFar + 10};
    for (int peer = 0; peer < 2; ++peer)
      must(cudaMemset(memory.get() + sends[peer], 10 * rank.rank + peer + 1, 5));
    must(cudaDeviceSynchronize());
    ASSERT_OK(tutti_alltoallv(rank.team().get(), memory.get(), counts, sends, memory.get(), counts,
                              receives, TUTTI_UINT8, kNoStream));
    for (int peer = 0; peer < 2; ++peer) {
      std::vector<uint8_t> got(5);
      device_memory().copy(got.data(), memory.get() + receives[peer], 5);
      EXPECT_THAT(got, testing::Each(10 * peer + rank.rank + 1));
    }
  });
}

}  // namespace
}  // namespace tutti::test
