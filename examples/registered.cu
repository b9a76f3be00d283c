// A zero-copy allreduce between registered buffers.
//
//   tutti_run -n 2 example_registered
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

constexpr int kCount = 1 << 22;

__global__ void fill(float* data, int value) {
  data[blockIdx.x * blockDim.x + threadIdx.x] = static_cast<float>(value);
}

int main() {
  tutti_team_t* team = nullptr;
  check(tutti_team_create(nullptr, &team));
  const int rank = tutti_team_rank(team);
  int gpus = 0;
  check(cudaGetDeviceCount(&gpus));
  check(cudaSetDevice(rank % gpus));
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

  // One range holds the input and the output.
  const size_t bytes = sizeof(float) * 2 * kCount;
  void* memory = nullptr;
  check(tutti_alloc(/*device=*/-1, bytes, &memory));
  tutti_registration_t* registration = nullptr;
  const tutti_status_t status = tutti_register(team, memory, bytes, &registration);
  if (status != TUTTI_ERROR_UNSUPPORTED) check(status);  // the calls work without it too

  auto* input = static_cast<float*>(memory);
  float* output = input + kCount;
  fill<<<kCount / 256, 256, 0, stream>>>(input, rank + 1);
  check(cudaGetLastError());
  check(tutti_allreduce(team, input, output, kCount, TUTTI_FLOAT32, TUTTI_SUM, stream));
  check(cudaStreamSynchronize(stream));
  check(tutti_team_status(team));

  float last = 0;
  check(cudaMemcpy(&last, output + kCount - 1, sizeof last, cudaMemcpyDeviceToHost));
  if (rank == 0) printf("the last sum is %g\n", last);

  check(tutti_deregister(team, registration));
  check(tutti_free(memory));
  check(tutti_team_destroy(team));
  check(cudaStreamDestroy(stream));
}
