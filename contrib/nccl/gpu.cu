#include <algorithm>
#include <map>
#include <mutex>

#include "gpu.h"
#include "status.h"

namespace tutti::drop_in::gpu {
namespace {

// NOLINTNEXTLINE(performance-unnecessary-value-param)
__global__ void tutti_elementwise(Step step) {
  apply(step, {blockIdx.y, size_t{blockIdx.x} * blockDim.x + threadIdx.x,
               size_t{gridDim.x} * blockDim.x});
}

void check_cuda(cudaError_t result, const char* action) {
  if (result == cudaSuccess) return;
  cudaGetLastError();
  fail(ncclUnhandledCudaError, "cannot ", action, ": ", cudaGetErrorString(result));
}

// Makes a GPU current, and keeps what is done meanwhile from ending a capture. Errors are left to
// the calls within, which can say what failed.
class Scope {
 public:
  explicit Scope(int device) : device_(device) {
    cudaGetDevice(&outer_);
    if (outer_ != device_) cudaSetDevice(device_);
    cudaThreadExchangeStreamCaptureMode(&mode_);
  }
  Scope(Scope&&) = delete;
  ~Scope() {
    cudaThreadExchangeStreamCaptureMode(&mode_);
    if (outer_ != device_) cudaSetDevice(outer_);
  }

 private:
  int device_;
  int outer_ = 0;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

// The default pool is the program's. It may also make one stream wait for another's free, which may
// be behind a call that waits for a peer.
cudaMemPool_t pool_of(int device) {
  static std::mutex mutex;
  static auto* const pools = new std::map<int, cudaMemPool_t>;
  const std::scoped_lock lock(mutex);
  cudaMemPool_t& pool = (*pools)[device];
  if (pool) return pool;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = device;
  check_cuda(cudaMemPoolCreate(&pool, &properties), "make a memory pool");
  int may_wait = 0;
  uint64_t kept = 2 * kScratchBytes;
  check_cuda(cudaMemPoolSetAttribute(pool, cudaMemPoolReuseAllowInternalDependencies, &may_wait),
             "make a memory pool");
  check_cuda(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept),
             "make a memory pool");
  return pool;
}

}  // namespace

int current() {
  int device = 0;
  check_cuda(cudaGetDevice(&device), "find the current GPU");
  return device;
}

int count() {
  int devices = 0;
  check_cuda(cudaGetDeviceCount(&devices), "count the GPUs");
  return devices;
}

void make_current(int device) {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaSetDevice(device);
  cudaThreadExchangeStreamCaptureMode(&mode);
}

void prepare(int device) {
  const Scope scope(device);
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, tutti_elementwise), "load a kernel");
}

void order(int device, cudaStream_t earlier, cudaStream_t later) {
  const Scope scope(device);
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  const std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)> owned(event, cudaEventDestroy);
  check_cuda(cudaEventRecord(event, earlier), "order the group's streams");
  check_cuda(cudaStreamWaitEvent(later, event), "order the group's streams");
}

void record(int device, cudaEvent_t event, cudaStream_t stream) {
  const Scope scope(device);
  check_cuda(cudaEventRecord(event, stream), "record the config's event");
}

std::shared_ptr<std::byte> scratch(int device, size_t bytes, cudaStream_t stream) {
  const Scope scope(device);
  void* data = nullptr;
  check_cuda(cudaMallocFromPoolAsync(&data, bytes, pool_of(device), stream),
             "allocate scratch memory");
  return {static_cast<std::byte*>(data), [device, stream](std::byte* each) {
            const Scope inside(device);
            cudaFreeAsync(each, stream);
          }};
}

void copy(int device, void* to, const void* from, size_t bytes, cudaStream_t stream) {
  const Scope scope(device);
  check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy a buffer");
}

void run(int device, const Step& step, cudaStream_t stream) {
  constexpr size_t kThreads = 512;
  constexpr size_t kMaxBlocks = 1024;
  const Scope scope(device);
  const dim3 blocks(std::min(step.count / kThreads, kMaxBlocks / step.rows) + 1, step.rows);
  void* argument = const_cast<Step*>(&step);
  check_cuda(cudaLaunchKernel(tutti_elementwise, blocks, kThreads, &argument, 0, stream),
             "launch a kernel on the stream");
}

}  // namespace tutti::drop_in::gpu
