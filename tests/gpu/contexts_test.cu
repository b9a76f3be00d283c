// Green contexts, other contexts and conditional nodes.
#include <cuda.h>
#include <dlfcn.h>

#include "tests/device/words.h"
#include "tests/gpu/cuda_device.h"
#include "tests/harness/environment.h"

namespace tutti::test {
namespace {

using GpuContexts = DeviceTest;

__global__ void write_late(int32_t* words, int64_t count, int32_t value) {
  for (int i = 0; i < 100; ++i) __nanosleep(500'000);
  for (int64_t i = threadIdx.x; i < count; i += blockDim.x) words[i] = value;
}

// NCCL then launches on a thread of its own, whose default stream is another.
TEST_F(GpuContexts, NcclThatDoesNotBlockFollowsTheCallersOwnDefaultStream) {
  if (const std::string why = why_no_nccl(); !why.empty()) GTEST_SKIP() << why;
  const ScopedVariable blocking("NCCL_COMM_BLOCKING", "0");
  on_devices(2, [](Rank& rank) {
    const Words words(5000, 1);
    const tutti_call_t call = words.call();
    const TeamPtr team = rank.team("nccl=inf");
    for (const int32_t value : {10, 20}) {
      write_late<<<1, 256, 0, cudaStreamPerThread>>>(words.data(), words.count(), value);
      EXPECT_OK(tutti_call(team.get(), &call, cudaStreamPerThread));
      EXPECT_EQ(words.values(), Words::Values{2 * value});
    }
  });
}

#if CUDA_VERSION >= 12050

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define CU(name, ...)                                                               \
  ASSERT_EQ(reinterpret_cast<decltype(&name)>(                                      \
                dlsym(dlopen("libcuda.so.1", RTLD_NOW), QUOTE(name)))(__VA_ARGS__), \
            CUDA_SUCCESS)
#define QUOTE(name) #name

__global__ void count_down(cudaGraphConditionalHandle handle, int32_t* left) {
  cudaGraphSetConditional(handle, --*left > 0 ? 1 : 0);
}

void make_green(int sms, CUgreenCtx& green) {
  int device = 0;
  must(cudaGetDevice(&device));
  CUdevResource all{};
  CUdevResource part{};
  unsigned parts = 1;
  CUdevResourceDesc description = nullptr;
  CU(cuDeviceGetDevResource, device, &all, CU_DEV_RESOURCE_TYPE_SM);
  CU(cuDevSmResourceSplitByCount, &part, &parts, &all, nullptr, 0, sms);
  CU(cuDevResourceGenerateDesc, &description, &part, 1);
  CU(cuGreenCtxCreate, &green, description, device, CU_GREEN_CTX_DEFAULT_STREAM);
}

TEST_F(GpuContexts, TheNullStreamIsThatOfAGreenContextWhichIsCurrent) {
  on_devices(2, [](Rank& rank) {
    const Words words(5000, 1);
    const TeamPtr team = rank.team("nccl=0");
    CUgreenCtx green = nullptr;
    CUcontext context = nullptr;
    make_green(16, green);
    CU(cuCtxFromGreenCtx, &context, green);
    CU(cuCtxPushCurrent, context);
    for (const int32_t value : {10, 20}) {
      write_late<<<1, 256>>>(words.data(), words.count(), value);
      const tutti_call_t call = words.call();
      EXPECT_OK(tutti_call(team.get(), &call, nullptr));
      int32_t last = 0;
      must(
          cudaMemcpy(&last, words.data() + words.count() - 1, sizeof last, cudaMemcpyDeviceToHost));
      EXPECT_EQ(last, 2 * value);
    }
    CU(cuCtxPopCurrent, &context);
  });
}

TEST_F(GpuContexts, AGridFitsAGreenContext) {
  on_devices(4, [](Rank& rank) {
    const Words words(4 << 20, 1);
    const Words letter(4 << 20, rank.rank);
    const TeamPtr team = rank.team("nccl=0");
    CUgreenCtx green = nullptr;
    CUstream stream = nullptr;
    make_green(16, green);
    CU(cuGreenCtxStreamCreate, &stream, green, CU_STREAM_NON_BLOCKING, 0);
    for (int pass = 0; pass < 2; ++pass) {
      if (rank.rank == 0) sleep_ms(50);
      for (const tutti_call_t& call :
           {words.call(TUTTI_ALLREDUCE, 5), letter.message(rank.rank % 2 == 1, rank.rank ^ 1, 5)})
        EXPECT_OK(tutti_call(team.get(), &call, stream));
      must(cudaStreamSynchronize(stream));
    }
    EXPECT_EQ(words.values(), Words::Values{16});
    EXPECT_EQ(letter.values(), Words::Values{rank.rank | 1});
  });
}

TEST_F(GpuContexts, AStreamOfAnotherContextIsRefusedAndTheTeamGoesOn) {
  on_devices(2, [](Rank& rank) {
    const Words words(100, 1);
    const tutti_call_t call = words.call();
    const TeamPtr team = rank.team("nccl=0");
    const auto create = reinterpret_cast<CUresult (*)(CUcontext*, unsigned, CUdevice)>(
        dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxCreate_v2"));
    CUcontext context = nullptr;
    ASSERT_EQ(create(&context, 0, rank.rank % gpu_count()), CUDA_SUCCESS);
    EXPECT_ERROR(tutti_call(team.get(), &call, nullptr), TUTTI_ERROR_ARGUMENT, "cuCtxCreate");
    CU(cuCtxPopCurrent, &context);
    EXPECT_OK(tutti_call(team.get(), &call, kNoStream));
    EXPECT_EQ(words.values(), Words::Values{2});
  });
}

TEST_F(GpuContexts, AWhileNodeRunsKernelsAndRefusesTheHostsSteps) {
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    const Words words(100, 1);
    const Words left(1, 3);
    const TeamPtr team = prepared(rank.team("nccl=0;cuda=allgather:@bounce"));
    cudaGraph_t graph = nullptr;
    must(cudaGraphCreate(&graph, 0));
    cudaGraphNodeParams loop{cudaGraphNodeTypeConditional};
    must(cudaGraphConditionalHandleCreate(&loop.conditional.handle, graph, 1,
                                          cudaGraphCondAssignDefault));
    loop.conditional.type = cudaGraphCondTypeWhile;
    loop.conditional.size = 1;
    cudaGraphNode_t node = nullptr;
#if CUDART_VERSION >= 13000
    must(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &loop));
#else
    must(cudaGraphAddNode(&node, graph, nullptr, 0, &loop));
#endif
    cudaGraph_t body = loop.conditional.phGraph_out[0];
    must(cudaStreamBeginCaptureToGraph(stream->handle(), body, nullptr, nullptr, 0,
                                       cudaStreamCaptureModeGlobal));
    const tutti_call_t staged = words.call(TUTTI_ALLGATHER);
    EXPECT_ERROR(tutti_call(team.get(), &staged, stream->handle()), TUTTI_ERROR_ARGUMENT,
                 "conditional node .* cuda/bounce");
    issue(team, words.call(), *stream);
    count_down<<<1, 1, 0, stream->handle()>>>(loop.conditional.handle, left.data());
    must(cudaStreamEndCapture(stream->handle(), &body));
    cudaGraphExec_t executable = nullptr;
    must(cudaGraphInstantiate(&executable, graph, 0));
    must(cudaGraphLaunch(executable, stream->handle()));
    stream->finish();
    EXPECT_EQ(words.values(), Words::Values{8});
  });
}

#else

TEST_F(GpuContexts, AreTested) { GTEST_SKIP() << "it takes CUDA 12.5 or later"; }

#endif

}  // namespace
}  // namespace tutti::test
