#include <array>
#include <utility>

#include "memory/cuda_driver.h"
#include "memory/cuda_graphs.h"
#include "memory/cuda_sharing.h"
#include "memory/cuda_streams.h"
#include "memory/gpu.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace tutti {
namespace {

// As NVML and nvidia-smi spell it.
std::string uuid_of(CUdevice device) {
  CUuuid uuid{};
  check(driver().cuDeviceGetUuid(&uuid, device), "read a GPU's UUID");
  std::string text = "GPU";
  for (size_t i = 0; i < sizeof uuid.bytes; ++i) {
    const bool dash = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
    text += fmt::format("{}{:02x}", dash ? "-" : "", static_cast<unsigned char>(uuid.bytes[i]));
  }
  return text;
}

bool has_ended(cudaError_t query) {
  if (query != cudaErrorNotReady) check(query, "finish the work on the GPU");
  return query == cudaSuccess;
}

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(int ordinal) : context_(ordinal) {
    const auto scope = context_.enter();
    check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "create an event");
  }
  ~CudaEvent() override {
    const auto scope = context_.enter();
    cudaEventDestroy(event_);
  }

  void record(tutti_stream_t stream) override {
    const auto scope = context_.enter();
    check(driver().cuEventRecord(event_, stream), "record an event");
  }
  void record_in_replays(tutti_stream_t stream) override {
    const auto scope = context_.enter();
    trailing_.move_to(stream, event_);
  }
  bool reached() const override {
    const auto scope = context_.enter();
    return has_ended(cudaEventQuery(event_));
  }
  void make_wait(tutti_stream_t stream) const override {
    const auto scope = context_.enter();
    check(driver().cuStreamWaitEvent(stream, event_, 0), "order two streams");
  }
  void make_replays_wait(tutti_stream_t stream) const override {
    const auto scope = context_.enter();
    check(cudaStreamWaitEvent(stream, event_, cudaEventWaitExternal), "capture an event");
  }

 private:
  PrimaryContext context_;
  cudaEvent_t event_ = nullptr;
  TrailingRecord trailing_;
};

class CudaGpu final : public Gpu {
 public:
  explicit CudaGpu(int ordinal)
      : ordinal_(ordinal), context_(ordinal), stream_(take_stream(ordinal)) {}

  int ordinal() const override { return ordinal_; }
  std::string uuid() const override { return uuid_of(context_.device()); }
  bool under_mps() const override { return context_.attribute(CU_DEVICE_ATTRIBUTE_MPS_ENABLED); }
  bool has_multicast() const override {
    return context_.attribute(CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED) != 0;
  }

  std::optional<bool> can_access(const std::string& other_uuid) const override {
    int count = 0;
    check(driver().cuDeviceGetCount(&count), "count the GPUs");
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      CUdevice other = 0;
      check(driver().cuDeviceGet(&other, ordinal), "list the GPUs");
      if (uuid_of(other) != other_uuid) continue;
      int can = 0;
      check(driver().cuDeviceCanAccessPeer(&can, context_.device(), other), "ask for peer access");
      return can != 0;
    }
    return std::nullopt;
  }

  uint64_t context_id() const override {
    const auto scope = context_.enter();
    unsigned long long id = 0;
    check(driver().cuCtxGetId(nullptr, &id), "identify a context");
    return id;
  }

  void with_current(const std::function<void()>& work) const override {
    const auto scope = context_.enter();
    work();
  }

  tutti_stream_t stream() const override { return stream_.get(); }

  void make_spare_streams() override { tutti::make_spare_streams(ordinal_); }

  bool idle() const override {
    const auto scope = context_.enter();
    return has_ended(cudaStreamQuery(stream()));
  }

  void finish_all() override {
    const auto scope = context_.enter();
    check(cudaDeviceSynchronize(), "finish the work on the GPU");
  }

  uint64_t stream_id(tutti_stream_t stream) const override {
    const auto scope = context_.enter();
    unsigned long long id = 0;
    check(driver().cuStreamGetId(stream, &id), "use the stream");
    return id;
  }

  std::unique_ptr<Event> event() override { return std::make_unique<CudaEvent>(ordinal_); }

  HostRegistration pin(void* data, size_t bytes) override {
    const auto scope = context_.enter();
    check(cudaHostRegister(data, bytes, cudaHostRegisterMapped),
          fmt::format("pin {} bytes of host memory", bytes));
    void* address = nullptr;
    check(cudaHostGetDevicePointer(&address, data, 0), "map pinned memory");
    return {address,
            [context = std::make_shared<PrimaryContext>(ordinal_), data](void* /*address*/) {
              const auto inside = context->enter();
              cudaHostUnregister(data);
            }};
  }

  void copy(tutti_stream_t stream, void* to, const void* from, size_t bytes) override {
    const auto scope = context_.enter();
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy a buffer");
  }

  // Seen on driver 580: a small flat upload runs on the compute engine, and so costs a context
  // switch on a time-sliced GPU. One of two rows goes to a copy engine.
  void upload(tutti_stream_t stream, void* to, const void* from, size_t bytes) override {
    if (bytes < 2 || bytes >= 128 * kKiB) return copy(stream, to, from, bytes);
    const auto scope = context_.enter();
    const auto two_rows = [&](size_t at, size_t row) {
      check(cudaMemcpy2DAsync(static_cast<char*>(to) + at, row, static_cast<const char*>(from) + at,
                              row, row, 2, cudaMemcpyDefault, stream),
            "copy a buffer to the GPU");
    };
    two_rows(0, bytes / 2);
    if (bytes % 2 != 0) two_rows(bytes - 2, 1);
  }

  void signal(tutti_stream_t stream, std::span<const StreamMemOp> ops) override {
    const auto scope = context_.enter();
    std::array<CUstreamBatchMemOpParams, kMaxOps> batch{};
    unsigned count = 0;
    for (const StreamMemOp& op : ops) {
      const auto fill = [&](auto& fields, CUstreamBatchMemOpType type, unsigned flags) {
        fields.operation = type;
        fields.address = reinterpret_cast<CUdeviceptr>(op.word);
        fields.value64 = op.value;
        fields.flags = flags;
      };
      CUstreamBatchMemOpParams& each = batch.at(count++);
      if (op.kind == StreamMemOp::write) {
        fill(each.writeValue, CU_STREAM_MEM_OP_WRITE_VALUE_64, CU_STREAM_WRITE_VALUE_DEFAULT);
      } else {
        fill(each.waitValue, CU_STREAM_MEM_OP_WAIT_VALUE_64,
             op.kind == StreamMemOp::wait ? CU_STREAM_WAIT_VALUE_GEQ : CU_STREAM_WAIT_VALUE_EQ);
      }
    }
    check(driver().cuStreamBatchMemOp(stream, count, batch.data(), 0), "signal on the stream");
  }

  Capture capture_of(tutti_stream_t stream) override {
    thread_local std::optional<Capture> known;
    const auto scope = context_.enter();
    const CaptureState state(stream);
    if (!known || known->id != state.id) {
      const bool conditional = state.is_conditional();
      known = {state.id, conditional, !conditional};
    }
    return *known;
  }

 private:
  int ordinal_;
  PrimaryContext context_;
  std::shared_ptr<CUstream_st> stream_;
};

class CudaRuntime final : public GpuRuntime {
 public:
  Place locate(const void* data) override {
    std::array names = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned type = 0;
    unsigned managed = 0;
    int ordinal = -1;
    std::array<void*, 3> values = {&type, &managed, &ordinal};
    // It fails in a process that has not started CUDA, and that has only host memory.
    const CUresult result = driver_.cuPointerGetAttributes(
        names.size(), names.data(), values.data(), reinterpret_cast<CUdeviceptr>(data));
    if (result != CUDA_SUCCESS || type == 0) return {};
    if (managed != 0) return {Place::managed};
    return type == CU_MEMORYTYPE_HOST ? Place{Place::pinned} : Place{Place::device, ordinal};
  }

  int current_ordinal() override {
    CUdevice device = 0;
    return driver_.cuCtxGetDevice(&device) == CUDA_SUCCESS ? device : 0;
  }

  StreamInfo info_of(tutti_stream_t stream) override { return stream_info(stream); }

  std::shared_ptr<CUstream_st> fork_default_stream(tutti_stream_t stream) override {
    return fork_from_default(stream);
  }

  std::unique_ptr<Gpu> open(int ordinal) override { return std::make_unique<CudaGpu>(ordinal); }

  // UCX sets this flag in place of all others, whenever it meets a new buffer.
  GuestScope guest_scope(int ordinal) override {
    return [context = std::make_shared<PrimaryContext>(ordinal)](const auto& work) {
      const auto scope = context->enter();
      const auto flags = [] {
        unsigned now = 0;
        driver().cuCtxGetFlags(&now);
        return now;
      };
      const unsigned before = flags();
      work();
      if ((flags() & ~before & CU_CTX_SYNC_MEMOPS) != 0) driver().cuCtxSetFlags(before);
    };
  }

  std::shared_ptr<void> allocate(int ordinal, size_t bytes) override {
    return allocate_by(Sharing::descriptor, ordinal, bytes);
  }

  std::shared_ptr<void> allocate_plain(int ordinal, size_t bytes) override {
    return allocate_by(Sharing::ipc_handle, ordinal, bytes);
  }

  // Not every driver has the first kind, and cudaFree waits for the whole GPU.
  std::shared_ptr<void> allocate_scratch(int ordinal, size_t bytes) override try {
    return allocate(ordinal, bytes);
  } catch (const Error&) {
    return allocate_plain(ordinal, bytes);
  }

 private:
  static std::shared_ptr<void> allocate_by(Sharing how, int ordinal, size_t bytes) {
    const auto context = std::make_shared<PrimaryContext>(ordinal);
    const auto scope = context->enter();
    DeviceMemory memory = allocate_shareable(how, context->device(), bytes);
    const auto free = memory.get_deleter();
    return {memory.release(), [context, free](void* data) {
              const auto inside = context->enter();
              free(data);
            }};
  }

  const Driver& driver_ = driver();
};

std::unique_ptr<GpuRuntime> find_runtime() {
  try {
    return std::make_unique<CudaRuntime>();
  } catch (const Error& error) {
    return absent_gpu_runtime(error.what());
  }
}

}  // namespace

GpuRuntime& system_gpu_runtime() {
  // Never freed: a team may outlive static destructors.
  static GpuRuntime* const runtime = find_runtime().release();
  return *runtime;
}

}  // namespace tutti
