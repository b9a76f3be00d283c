#include "common/cuda_device.h"

#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <exception>

#include "common/errors.h"
#include "common/kernels.h"

// The runtime has these, but their header comes in a package of its own.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();
// NOLINTEND(readability-identifier-naming)

namespace tutti::perftest {
namespace {

void check_cuda(cudaError_t error, const char* what) {
  if (error != cudaSuccess) throw Failure(fmt::format("{}: {}", what, cudaGetErrorString(error)));
}

Allocation allocate_on_gpu(size_t bytes, bool managed) {
  void* data = nullptr;
  check_cuda(managed ? cudaMallocManaged(&data, bytes) : cudaMalloc(&data, bytes),
             fmt::format("cannot allocate {} bytes of GPU memory", bytes).c_str());
  return {static_cast<std::byte*>(data), [](std::byte* owned) {
            // cudaFree waits for all kernels, and after a failure one may spin for good.
            if (std::uncaught_exceptions() == 0) cudaFree(owned);
          }};
}

Tiling tiling_of(Bytes bytes, Bytes tile) {
  return {.data = reinterpret_cast<unsigned char*>(bytes.data()),
          .bytes = bytes.size(),
          .tile = reinterpret_cast<const unsigned char*>(tile.data()),
          .period = tile.size()};
}

class CudaDevice final : public Device, public Gpu {
 public:
  CudaDevice(tutti_memory_t memory, int ordinal)
      : memory_(memory),
        ordinal_(ordinal),
        tile_(allocate_on_gpu(kMaxTileBytes, false)),
        verdict_(allocate_on_gpu(sizeof(Offset), false)) {
    for (cudaStream_t* stream : {&stream_, &side_stream_}) {
      check_cuda(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking), "creating a stream");
    }
    check_cuda(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "creating an event");
  }
  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;
  ~CudaDevice() override {
    cudaEventDestroy(event_);
    cudaStreamDestroy(side_stream_);
    cudaStreamDestroy(stream_);
  }

  tutti_memory_t memory() const override { return memory_; }
  Gpu* gpu() override { return this; }

  Allocation allocate(size_t bytes) override {
    return allocate_on_gpu(bytes, memory_ == TUTTI_MEMORY_CUDA_MANAGED);
  }

  void fill(Bytes bytes, Tile tile) override {
    if (bytes.empty()) return;
    check_cuda(launch_fill(upload(bytes, tile), stream_), "filling a buffer");
    synchronize();
  }

  size_t first_difference(Bytes bytes, Tile tile) override {
    if (bytes.empty()) return 0;
    auto* const verdict = reinterpret_cast<Offset*>(verdict_.get());
    check_cuda(cudaMemsetAsync(verdict, 0xff, sizeof(Offset), stream_), "checking a buffer");
    check_cuda(launch_compare(upload(bytes, tile), verdict, stream_), "checking a buffer");
    Offset first = 0;
    read({verdict_.get(), sizeof first}, &first);
    return std::min<size_t>(first, bytes.size());
  }

  void read(Bytes bytes, void* to_host) override {
    check_cuda(cudaMemcpyAsync(to_host, bytes.data(), bytes.size(), cudaMemcpyDefault, stream_),
               "reading a buffer");
    synchronize();
  }

  GpuFacts facts() const override {
    cudaDeviceProp properties{};
    check_cuda(cudaGetDeviceProperties(&properties, ordinal_), "reading the GPU's properties");
    int mps = 0;
    // Drivers that do not know the attribute leave an error behind, which is not a launch's.
    if (cudaDeviceGetAttribute(&mps, cudaDevAttrMpsEnabled, ordinal_) != cudaSuccess) {
      cudaGetLastError();
    }
    GpuFacts facts{.mps = mps != 0};
    std::memcpy(facts.uuid.data(), properties.uuid.bytes, facts.uuid.size());
    std::memcpy(facts.name.data(), properties.name, facts.name.size() - 1);
    return facts;
  }

  void use_on_this_thread() const override {
    check_cuda(cudaSetDevice(ordinal_), "choosing a GPU");
  }
  tutti_stream_t stream() const override { return stream_; }

  void synchronize() override {
    check_cuda(cudaStreamSynchronize(stream_), "waiting for the stream");
  }

  std::function<void()> capture(const std::function<void()>& work) override {
    // Thread-local, so that the libraries' own threads may go on calling CUDA.
    check_cuda(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal),
               "beginning a capture");
    cudaGraph_t graph = nullptr;
    try {
      work();
    } catch (...) {
      if (cudaStreamEndCapture(stream_, &graph) == cudaSuccess) cudaGraphDestroy(graph);
      throw;
    }
    check_cuda(cudaStreamEndCapture(stream_, &graph), "ending a capture");
    const std::shared_ptr<CUgraph_st> recorded(graph, cudaGraphDestroy);
    cudaGraphExec_t executable = nullptr;
    check_cuda(cudaGraphInstantiate(&executable, graph, 0), "instantiating a graph");
    const std::shared_ptr<CUgraphExec_st> replay(executable, cudaGraphExecDestroy);
    // Otherwise the first launch, which is timed, would pay for the upload.
    check_cuda(cudaGraphUpload(executable, stream_), "uploading a graph");
    synchronize();
    return [recorded, replay, stream = stream_] {
      check_cuda(cudaGraphLaunch(replay.get(), stream), "launching a graph");
    };
  }

  void launch_empty_kernel() override {
    check_cuda(launch_nothing(stream_), "launching an empty kernel");
  }

  void launch_write(Bytes bytes, Bytes vectors, unsigned first) override {
    check_cuda(launch_write_vectors(tiling_of(bytes, vectors), first, stream_), "writing an input");
  }

  void launch_norm(const tutti_call_t& call) override {
    check_cuda(launch_add_and_norm(call, stream_), "launching a norm");
  }

  void aside(const std::function<void(tutti_stream_t)>& work,
             const std::function<void()>& meanwhile) override {
    follow(side_stream_, stream_);
    work(side_stream_);
    meanwhile();
    follow(stream_, side_stream_);
  }

  std::function<double()> timed(const std::function<void()>& work) override {
    const auto start = mark();
    work();
    return [start, end = mark()] {
      float milliseconds = 0;
      check_cuda(cudaEventSynchronize(end.get()), "waiting for an event");
      check_cuda(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "reading an event");
      return milliseconds * 1e3;
    };
  }

  void profile(const std::function<void()>& work) override {
    check_cuda(cudaProfilerStart(), "starting the profiler");
    work();
    check_cuda(cudaProfilerStop(), "stopping the profiler");
  }

 private:
  std::shared_ptr<CUevent_st> mark() {
    cudaEvent_t event = nullptr;
    check_cuda(cudaEventCreate(&event), "creating an event");
    std::shared_ptr<CUevent_st> owned(event, cudaEventDestroy);
    check_cuda(cudaEventRecord(event, stream_), "recording an event");
    return owned;
  }

  void follow(cudaStream_t later, cudaStream_t earlier) {
    check_cuda(cudaEventRecord(event_, earlier), "recording an event");
    check_cuda(cudaStreamWaitEvent(later, event_), "waiting for an event");
  }

  Tiling upload(Bytes bytes, Tile tile) {
    check_cuda(
        cudaMemcpyAsync(tile_.get(), tile.data(), tile.size(), cudaMemcpyHostToDevice, stream_),
        "uploading a pattern");
    return tiling_of(bytes, {tile_.get(), tile.size()});
  }

  tutti_memory_t memory_;
  int ordinal_;
  Allocation tile_;
  Allocation verdict_;
  cudaStream_t stream_ = nullptr;
  cudaStream_t side_stream_ = nullptr;
  cudaEvent_t event_ = nullptr;
};

}  // namespace

std::unique_ptr<Device> open_cuda_device(tutti_memory_t memory, int local_rank) {
  int gpus = 0;
  const cudaError_t error = cudaGetDeviceCount(&gpus);
  if (error != cudaSuccess || gpus == 0) {
    throw UsageError(
        fmt::format("no usable GPU ({}), so only -m host can run", cudaGetErrorString(error)));
  }
  check_cuda(cudaSetDevice(local_rank % gpus), "choosing a GPU");
  return std::make_unique<CudaDevice>(memory, local_rank % gpus);
}

}  // namespace tutti::perftest
