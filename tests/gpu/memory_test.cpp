// Buffers from any allocator and of any size work, and a team's own memory is bounded.
#include <thread>

#include "memory/cuda_driver.h"
#include "support/arithmetic.h"
#include "tests/gpu/cuda_device.h"
#include "tests/harness/allocations.h"

namespace tutti::test {
namespace {

using GpuMemory = DeviceTest;

enum class Allocator { plain, pool, two_pieces, managed, pinned, end };

class AllocatorMemory final : public Memory {
 public:
  explicit AllocatorMemory(Allocator kind) : kind_(kind) {}

  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    if (kind_ == Allocator::plain) return device_memory().allocate(bytes);
    if (kind_ == Allocator::pinned) return pinned_memory().allocate(bytes);
    if (kind_ == Allocator::two_pieces) return across_two_pieces(bytes);
    void* data = nullptr;
    must(kind_ == Allocator::pool ? cudaMallocAsync(&data, bytes, cudaStreamPerThread)
                                  : cudaMallocManaged(&data, bytes));
    return {static_cast<std::byte*>(data), cudaFree};
  }
  void copy(void* to, const void* from, size_t bytes) override {
    device_memory().copy(to, from, bytes);
  }

 private:
  static std::shared_ptr<std::byte> across_two_pieces(size_t bytes) {
    constexpr size_t kPiece = 2 * kMiB;
    int device = 0;
    must(cudaGetDevice(&device));
    const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                         .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
    CUdeviceptr address = 0;
    check(driver().cuMemAddressReserve(&address, 2 * kPiece, 0, 0, 0), "reserve");
    for (const size_t at : {size_t{0}, kPiece}) {
      CUmemGenericAllocationHandle handle = 0;
      check(driver().cuMemCreate(&handle, kPiece, &properties, 0), "create");
      check(driver().cuMemMap(address + at, kPiece, 0, handle, 0), "map");
      check(driver().cuMemRelease(handle), "release");
    }
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    check(driver().cuMemSetAccess(address, 2 * kPiece, &access, 1), "allow");
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return {reinterpret_cast<std::byte*>(address + kPiece - bytes / 2), [address](std::byte*) {
              driver().cuMemUnmap(address, 2 * kPiece);
              driver().cuMemAddressFree(address, 2 * kPiece);
            }};
  }

  Allocator kind_;
};

// Pinned memory is the host's unless a hint says otherwise, so beside the GPU's it needs that hint
// or a team that may mix them.
TEST_F(GpuMemory, EveryPairOfAllocatorsGathers) {
  on_devices(2, [](Rank& rank) {
    tutti_team_options_t mixing = rank.options();
    mixing.flags = TUTTI_TEAM_MIXED_MEMORY;
    const TeamPtr teams[] = {rank.team(), rank.team("cuda=@bounce"), Rank::join(mixing)};
    constexpr int kKinds = static_cast<int>(Allocator::end);
    for (int pair = 0; pair < kKinds * kKinds; ++pair) {
      const auto kind = static_cast<Allocator>(rank.rank == 0 ? pair / kKinds : pair % kKinds);
      AllocatorMemory memory(kind);
      for (const int64_t count : {1001, 700'001}) {
        TestCase problem({.count = count}, rank.rank, rank.size, memory);
        for (const TeamPtr& team : teams) {
          tutti_call_t call = problem.call();
          if (kind == Allocator::pinned && team != teams[2]) {
            call.input.memory = call.output.memory = TUTTI_MEMORY_CUDA;
          }
          problem.refill();
          ASSERT_OK(tutti_call(team.get(), &call, kNoStream)) << "pair " << pair;
          ASSERT_TRUE(problem.solved()) << "pair " << pair;
        }
      }
    }
  });
}

TEST_F(GpuMemory, ATeamHoldsNothingUntilUsedThenAtMost64MiBARankAndGivesItBack) {
  on_devices(2, [](Rank& rank) {
    const auto settled = [&] {
      rank.meet();
      const auto free = static_cast<int64_t>(free_gpu_memory());
      rank.meet();
      return free;
    };
    const int64_t sharing = gpu_count() == 1 ? 2 : 1;
    const int64_t at_first = settled();
    TeamPtr team = rank.team();
    ASSERT_OK(tutti_barrier(team.get(), kNoStream));
    EXPECT_EQ(settled(), at_first);

    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    const int64_t prepared = settled();
    EXPECT_LE(at_first - prepared, sharing * 64 * int64_t{kMiB});
    if (rank.rank == 0)
      std::printf("a team holds %.1f MiB a rank\n", 1.0 * (at_first - prepared) / sharing / kMiB);
    for (int round = 0; round < 500; ++round) {
      const auto buffer = device_memory().allocate(80 * kMiB);
      ASSERT_OK(
          tutti_allgather(team.get(), kInPlace, buffer.get(), 40 * kMiB, TUTTI_UINT8, kNoStream));
    }
    EXPECT_EQ(settled(), prepared);

    ASSERT_OK(tutti_team_destroy(team.release()));
    const int64_t after_one = settled();
    EXPECT_GT(after_one, prepared);
    for (int round = 0; round < 5; ++round)
      ASSERT_OK(tutti_team_prepare(rank.team().get(), TUTTI_MEMORY_CUDA));
    EXPECT_EQ(settled(), after_one);
  });
}

TEST_F(GpuMemory, AWarmCallAllocatesNothingOnTheHost) {
  if (!kCountsAllocations) GTEST_SKIP() << "allocations are not counted under a sanitizer";
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    for_each_algorithm(rank, [&](tutti_team_options_t options, const std::string& /*algorithm*/) {
      const TeamPtr team = Rank::join(options);
      const TestCase problem({.count = 5000}, rank.rank, rank.size, device_memory());
      uint64_t before = 0;
      for (int round = 0; round < 400; ++round) {
        if (round == 200) before = allocations();
        ASSERT_OK(tutti_call(team.get(), &problem.call(), stream->handle()));
        ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
      }
      EXPECT_EQ(allocations(), before);
    });
  });
}

TEST_F(GpuMemory, BuffersPast2GiBAreRightOnBothSidesOfEachBoundary) {
  on_devices(2, [](Rank& rank) {
    constexpr int64_t kBytes = (int64_t{1} << 31) + 5;
    const auto input = device_memory().allocate(kBytes);
    const auto output = device_memory().allocate(2 * kBytes + 1);
    const auto marks = {int64_t{0}, kBytes - 11, kBytes - 10, kBytes - 6, kBytes - 5, kBytes - 1};
    const auto byte_at = [&](int64_t at) {
      uint8_t value = 0;
      device_memory().copy(&value, output.get() + at, 1);
      return value;
    };
    for (const int64_t at : marks)
      must(cudaMemset(input.get() + at, int(1 + rank.rank + at % 100), 1));
    for_each_algorithm(rank, [&](tutti_team_options_t options, const std::string& /*algorithm*/) {
      must(cudaMemset(output.get(), 0xff, 2 * kBytes + 1));
      must(cudaDeviceSynchronize());
      ASSERT_OK(tutti_allgather(Rank::join(options).get(), input.get(), output.get(), kBytes,
                                TUTTI_UINT8, kNoStream));
      for (const int64_t at : marks) {
        EXPECT_EQ(byte_at(at), 1 + at % 100);
        EXPECT_EQ(byte_at(kBytes + at), 2 + at % 100);
      }
      EXPECT_EQ(byte_at(2 * kBytes), 0xff);
    });
  });
}

TEST_F(GpuMemory, AMessagePast2GiBIsRightOnBothSidesOfTheBoundary) {
  on_devices(2, [](Rank& rank) {
    constexpr int64_t kBytes = (int64_t{1} << 31) + 5;
    const auto buffer = device_memory().allocate(kBytes);
    std::byte* const tail = buffer.get() + kBytes - 10;
    must(cudaMemset(tail, 0, 10));
    const std::string sent = "0123456789";
    if (rank.rank == 0) device_memory().copy(tail, sent.data(), 10);
    must(cudaDeviceSynchronize());
    const TeamPtr team = rank.team();
    ASSERT_OK(rank.rank == 0
                  ? tutti_send(team.get(), buffer.get(), kBytes, TUTTI_UINT8, 1, 0, kNoStream)
                  : tutti_recv(team.get(), buffer.get(), kBytes, TUTTI_UINT8, 0, 0, kNoStream));
    std::string found(10, ' ');
    device_memory().copy(found.data(), tail, 10);
    EXPECT_EQ(found, sent);
    EXPECT_STREQ(tutti_team_last_choice(team.get()), "cuda/direct");
  });
}

TEST_F(GpuMemory, CallsGoOnWhileAnotherThreadAllocatesAndFrees) {
  on_devices(3, [](Rank& rank) {
    const auto stream = new_stream();
    const std::jthread churn([&](const std::stop_token& stop) {
      use_gpu_of(rank);
      // With no pause, the driver's unfair lock starves other threads' pointer queries and
      // launches.
      for (; !stop.stop_requested(); sleep_ms(1)) device_memory().allocate(4 * kMiB);
    });
    for_each_algorithm(rank, [&](tutti_team_options_t options, const std::string& /*algorithm*/) {
      const TeamPtr team = Rank::join(options);
      const TestCase problem({.count = 50'000}, rank.rank, rank.size, device_memory());
      for (int round = 0; round < 100; ++round) {
        ASSERT_OK(
            tutti_call(team.get(), &problem.call(), round % 4 == 3 ? kNoStream : stream->handle()));
      }
      EXPECT_TRUE(problem.solved());
    });
  });
}

}  // namespace
}  // namespace tutti::test
