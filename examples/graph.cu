// The tutorial's second program: a kernel and an allreduce of its result, first on a stream and
// then replayed from a CUDA graph.
//
//   tutti_run -n 2 example_graph
#include <cuda_runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <tutti/tutti.h>

static void fail(const char* message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}
static void check(cudaError_t error) {
  if (error != cudaSuccess) fail(cudaGetErrorString(error));
}
static void check(tutti_status_t status) {
  if (status != TUTTI_OK) fail(tutti_last_error());
}

constexpr int kCount = 1024;

__global__ void add(float* data, int value) { data[threadIdx.x] += static_cast<float>(value); }

// Queues one step, and waits for none of it.
static void step(tutti_team_t* team, float* mine, float* sum, cudaStream_t stream) {
  add<<<1, kCount, 0, stream>>>(mine, tutti_team_rank(team) + 1);
  check(cudaGetLastError());
  check(tutti_allreduce(team, mine, sum, kCount, TUTTI_FLOAT32, TUTTI_SUM, stream));
}

static void show(const char* what, tutti_team_t* team, const float* sum, cudaStream_t stream) {
  check(cudaStreamSynchronize(stream));
  check(tutti_team_status(team));  // a call on a stream can fail after it has returned
  float result[kCount];
  check(cudaMemcpy(result, sum, sizeof result, cudaMemcpyDeviceToHost));
  if (tutti_team_rank(team) == 0)
    printf("%s: first %g, last %g\n", what, result[0], result[kCount - 1]);
}

int main() {
  tutti_team_t* team = nullptr;
  check(tutti_team_create(nullptr, &team));
  int gpus = 0;
  check(cudaGetDeviceCount(&gpus));
  check(cudaSetDevice(tutti_team_rank(team) % gpus));
  check(tutti_team_prepare(team, TUTTI_MEMORY_CUDA));

  cudaStream_t stream = nullptr;
  float* mine = nullptr;
  float* sum = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  check(cudaMalloc(&mine, kCount * sizeof(float)));
  check(cudaMalloc(&sum, kCount * sizeof(float)));
  check(cudaMemsetAsync(mine, 0, kCount * sizeof(float), stream));

  step(team, mine, sum, stream);
  show("on a stream", team, sum, stream);

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  step(team, mine, sum, stream);
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&replay, graph));
  for (int i = 0; i < 3; ++i) {
    check(cudaGraphLaunch(replay, stream));
    show("from the graph", team, sum, stream);
  }

  check(cudaGraphExecDestroy(replay));
  check(cudaGraphDestroy(graph));
  check(tutti_team_destroy(team));
  check(cudaFree(sum));
  check(cudaFree(mine));
  check(cudaStreamDestroy(stream));
}
