// Tests that need kernels of their own.
#include "tests/gpu/cuda_device.h"
#include "tests/harness/environment.h"
#include "tests/harness/process.h"

namespace tutti::test {
namespace {

using GpuSoak = DeviceTest;

__device__ uint32_t value_of(uint32_t call, uint32_t rank, uint32_t index) {
  return (call * 2654435761U + rank * 40503U + index) * 2246822519U;
}

// As inference engines' kernels do. Tutti's then starts before its input is written.
__device__ void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Checks the call before, now and then dawdles, and writes this call's input.
__global__ void check_and_fill(uint32_t* input, const uint32_t* output, uint32_t* wrong,
                               uint32_t call, uint32_t rank, uint32_t size, uint32_t count_before,
                               uint32_t count) {
  admit_next_kernel();
  for (uint32_t i = threadIdx.x; i < count_before * size; i += blockDim.x) {
    if (output[i] != value_of(call - 1, i / count_before, i % count_before)) atomicAdd(wrong, 1);
  }
  if (value_of(call, rank, 0) >> 26 == 0) __nanosleep(20'000);
  for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) input[i] = value_of(call, rank, i);
}

struct Sums {
  static constexpr int kCount = 32;
  uint32_t values[kCount];
  uint32_t calls;
  uint32_t wrong;
};

__global__ void check_sum_and_fill(Sums& sums, uint32_t rank, uint32_t size) {
  admit_next_kernel();
  const uint32_t call = sums.calls;
  uint32_t expected = 0;
  for (uint32_t each = 0; call > 0 && each < size; ++each)
    expected += value_of(call - 1, each, threadIdx.x);
  if (sums.values[threadIdx.x] != expected) atomicAdd(&sums.wrong, 1);
  if (value_of(call, rank, 0) >> 26 == 0) __nanosleep(10'000);
  sums.values[threadIdx.x] = value_of(call, rank, threadIdx.x);
  __syncthreads();
  sums.calls = call + 1;
}

__global__ void never_used_before(uint32_t* word) { *word = 1; }

// It ends only once all its blocks are resident together.
__global__ void __launch_bounds__(1024, 1) fill_the_gpu(uint32_t* arrived) {
  if (threadIdx.x == 0) {
    atomicAdd(arrived, 1);
    while (atomicAdd(arrived, 0) < gridDim.x) __nanosleep(1000);
  }
  __syncthreads();
}

TEST_F(GpuSoak, WhileTheCopyEngineWaitsForAPeerEverySmIsFree) {
  if (launches_block()) GTEST_SKIP() << "CUDA_LAUNCH_BLOCKING makes every launch wait";
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    const auto beside = new_stream();
    const TeamPtr team = rank.team("cuda=@copy_engine");
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    const TestCase problem({.count = 1'000'000}, rank.rank, rank.size, device_memory());
    const auto arrived = device_memory().allocate(4);
    int sms = 0;
    int on_each = 0;
    must(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
    must(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&on_each, fill_the_gpu, 1024, 0));
    must(cudaMemsetAsync(arrived.get(), 0, 4, beside->handle()));
    rank.meet();
    if (rank.rank == 1) rank.meet();
    ASSERT_OK(tutti_call(team.get(), &problem.call(), stream->handle()));
    if (rank.rank == 0) {
      sleep_ms(20);
      fill_the_gpu<<<sms * on_each, 1024, 0, beside->handle()>>>(
          reinterpret_cast<uint32_t*>(arrived.get()));
      beside->finish();
      rank.meet();
    }
    stream->finish();
    EXPECT_OK(tutti_team_status(team.get()));
    EXPECT_TRUE(problem.solved());
  });
}

TEST_F(GpuSoak, QueuedCallsWithNewDataAndRandomDelaysAreAllExact) {
  on_devices(4, [](Rank& rank) {
    constexpr uint32_t kCalls = 100'000;
    constexpr uint32_t kMaxCount = 4096;
    const auto stream = new_stream();
    const TeamPtr team =
        rank.team("cuda=0-16k:@packet#16k-32k:@direct#32k-48k:@direct_push#48k-inf:@ring");
    const auto memory = device_memory().allocate((1 + kMaxCount * (1 + rank.size)) * 4);
    auto* const wrong = reinterpret_cast<uint32_t*>(memory.get());
    uint32_t* const input = wrong + 1;
    uint32_t* const output = input + kMaxCount;
    must(cudaMemsetAsync(wrong, 0, 4, stream->handle()));
    std::mt19937 random(1);
    for (uint32_t call = 0, before = 0; call <= kCalls; ++call) {
      const uint32_t most = random() % 4 == 0 ? kMaxCount : 64;
      const uint32_t count = 1 + random() % most;
      check_and_fill<<<1, 512, 0, stream->handle()>>>(input, output, wrong, call, rank.rank,
                                                      rank.size, before, count);
      ASSERT_OK(tutti_allgather(team.get(), input, output, count, TUTTI_UINT32, stream->handle()));
      before = count;
    }
    stream->finish();
    uint32_t found = 1;
    device_memory().copy(&found, wrong, 4);
    EXPECT_EQ(found, 0);
  });
}

TEST_F(GpuSoak, AMillionSmallAllreducesWithNewDataAndRandomDelaysAreAllExact) {
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    const TeamPtr team = rank.team();
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    const auto memory = device_memory().allocate(sizeof(Sums));
    auto* const sums = reinterpret_cast<Sums*>(memory.get());
    must(cudaMemsetAsync(sums, 0, sizeof(Sums), stream->handle()));
    const auto replay = stream->capture([&] {
      for (int call = 0; call < 200; ++call) {
        check_sum_and_fill<<<1, Sums::kCount, 0, stream->handle()>>>(*sums, rank.rank, rank.size);
        ASSERT_OK(tutti_allreduce(team.get(), kInPlace, sums->values, Sums::kCount, TUTTI_UINT32,
                                  TUTTI_SUM, stream->handle()));
      }
    });
    for (int round = 0; round < 5000; ++round) replay();
    stream->finish();
    Sums found{};
    device_memory().copy(&found, sums, sizeof found);
    EXPECT_EQ(found.calls, 1'000'000);
    EXPECT_EQ(found.wrong, 0);
  });
}

TEST_F(GpuSoak, AKernelLoadsLazilyWhileACallWaitsForALatePeer) {
  const ScopedVariable lazy("CUDA_MODULE_LOADING", "LAZY");
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    const TeamPtr team = rank.team();
    const TestCase small({.count = 10}, rank.rank, rank.size, device_memory());
    const TestCase large({.count = 1'000'000}, rank.rank, rank.size, device_memory());
    const auto word = device_memory().allocate(4);
    for (const TestCase* each : {&small, &large}) {
      if (rank.rank == 1) sleep_ms(each == &small ? 1000 : 300);
      ASSERT_OK(tutti_call(team.get(), &each->call(), stream->handle()));
    }
    never_used_before<<<1, 1>>>(reinterpret_cast<uint32_t*>(word.get()));
    must(cudaDeviceSynchronize());
    EXPECT_TRUE(small.solved());
    EXPECT_TRUE(large.solved());
  });
}

// Rank 1 comes in the end, so that a deadline that is held up fails the test and does not hang it.
TEST_F(GpuSoak, NcclsDeadlinesHoldWhileTheCallerWaitsInsideCuda) {
  if (const std::string why = why_no_nccl(); !why.empty()) GTEST_SKIP() << why;
  const ScopedVariable lazy("CUDA_MODULE_LOADING", "LAZY");
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    const TestCase problem({.count = 10}, rank.rank, rank.size, device_memory());
    for (const std::string inside : {"a first launch", "cudaFree", "cudaFree after a replay"}) {
      const TeamPtr team = rank.team("nccl=inf#send:0");
      auto word = device_memory().allocate(4);
      tutti_call_t call = problem.call();
      ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
      call.timeout = 0.3;
      const auto issue = [&] { tutti_call(team.get(), &call, stream->handle()); };
      const std::function<void()> run = inside.ends_with("replay") ? stream->capture(issue) : issue;
      rank.meet();
      const auto has_failed = [&] { return tutti_team_status(team.get()) != TUTTI_OK; };
      if (rank.rank == 0 || !eventually(has_failed, std::chrono::seconds(4))) run();
      if (inside == "a first launch")
        never_used_before<<<1, 1>>>(reinterpret_cast<uint32_t*>(word.get()));
      word.reset();
      stream->finish();
      EXPECT_EQ(tutti_team_status(team.get()), TUTTI_ERROR_TIMEOUT) << inside;
      rank.meet();
    }
  });
}

}  // namespace
}  // namespace tutti::test
