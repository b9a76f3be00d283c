#include "memory/cuda_streams.h"

#include <map>
#include <vector>

#include "support/error.h"
#include "support/lock.h"

namespace tutti {
namespace {

bool is_default(CUstream stream) {
  return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

// Of the current context.
void* green_context() {
  void* green = nullptr;
  if (driver().cuStreamGetGreenCtx) driver().cuStreamGetGreenCtx(nullptr, &green);
  return green;
}

// The driver's CUdevResource, which older toolkits lack, has room for what any version adds.
int count_sms(CUcontext context) {
  constexpr int kSms = 1;
  struct {
    int type;
    char internal[92];
    int sms;
    char rest[412];
  } resource{};
  check(driver().cuCtxGetDevResource(context, &resource, kSms), "ask about the green context");
  return resource.sms;
}

StreamInfo describe(CUcontext context, uint64_t id) {
  const ContextScope scope(context);
  StreamInfo info;
  check(driver().cuCtxGetDevice(&info.ordinal), "use the stream");
  if (green_context()) return {info.ordinal, id, count_sms(context)};
  info.foreign = PrimaryContext(info.ordinal).get() != context;
  return info;
}

StreamInfo context_of(CUstream stream) {
  thread_local unsigned long long known_id = 0;
  thread_local StreamInfo known;
  CUcontext context = nullptr;
  unsigned long long id = 0;
  if (driver().cuStreamGetCtx(is_default(stream) ? nullptr : stream, &context) != CUDA_SUCCESS ||
      driver().cuCtxGetId(context, &id) != CUDA_SUCCESS) {
    return {};
  }
  if (id != known_id || known.ordinal < 0) {
    known = describe(context, id);
    known_id = id;
  }
  return is_default(stream) && known.green_sms == 0 && !known.foreign ? StreamInfo{} : known;
}

bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = driver().cuStreamIsCapturing(stream, &status);
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
      status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) {
    refuse(
        "the stream cannot take work: its capture has failed, or it is the default stream and "
        "another one is being captured");
  }
  return status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

class StreamPool {
 public:
  explicit StreamPool(int ordinal) : context_(ordinal) {}
  StreamPool(StreamPool&&) = delete;
  ~StreamPool() {
    const auto scope = context_.enter();
    for (cudaStream_t each : spare_) cudaStreamDestroy(each);
  }

  cudaStream_t take() {
    const std::scoped_lock lock(mutex_);
    if (spare_.empty()) add_one();
    cudaStream_t stream = spare_.back();
    spare_.pop_back();
    return stream;
  }

  void fill_to(size_t spares) {
    const std::scoped_lock lock(mutex_);
    while (spare_.size() < spares) add_one();
  }

  void give_back(cudaStream_t stream) {
    const std::scoped_lock lock(mutex_);
    const auto scope = context_.enter();
    if (cudaStreamQuery(stream) == cudaSuccess) return spare_.push_back(stream);
    cudaStreamDestroy(stream);
  }

 private:
  void add_one() {
    const auto scope = context_.enter();
    cudaStream_t made = nullptr;
    check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking), "create a stream");
    spare_.push_back(made);
  }

  PrimaryContext context_;
  std::mutex mutex_;
  std::vector<cudaStream_t> spare_;
};

std::shared_ptr<StreamPool> pool_of(int ordinal) {
  static auto* const all = new Guarded<std::map<int, std::weak_ptr<StreamPool>>>;  // never freed
  const auto pools = all->lock();
  std::shared_ptr<StreamPool> pool = (*pools)[ordinal].lock();
  if (!pool) (*pools)[ordinal] = pool = std::make_shared<StreamPool>(ordinal);
  return pool;
}

}  // namespace

// A stream's id is never reused, so one question tells whether it is the thread's last one again.
StreamInfo stream_info(CUstream stream) {
  thread_local StreamInfo known;
  const bool capturing = is_capturing(stream);
  unsigned long long id = 0;
  if (capturing || is_default(stream) || driver().cuStreamGetId(stream, &id) != CUDA_SUCCESS) {
    StreamInfo info = context_of(stream);
    info.capturing = capturing;
    return info;
  }
  if (id != known.id || known.ordinal < 0) known = context_of(stream);
  known.id = id;
  return known;
}

std::shared_ptr<CUstream_st> fork_from_default(CUstream stream) {
  if (!is_default(stream)) return nullptr;
  if (stream == CU_STREAM_PER_THREAD || !driver().cuGreenCtxStreamCreate) {
    refuse("this default stream of a green context takes no calls; use cuGreenCtxStreamCreate");
  }
  constexpr std::string_view kAction = "use the green context's default stream";
  cudaEvent_t made = nullptr;
  check(cudaEventCreateWithFlags(&made, cudaEventDisableTiming), kAction);
  const std::shared_ptr<CUevent_st> event(made, cudaEventDestroy);
  const auto order = [event](CUstream earlier, CUstream later) {
    const CUresult recorded = driver().cuEventRecord(event.get(), earlier);
    return recorded != CUDA_SUCCESS ? recorded : driver().cuStreamWaitEvent(later, event.get(), 0);
  };
  CUstream fork = nullptr;
  check(driver().cuGreenCtxStreamCreate(&fork, green_context(), CU_STREAM_NON_BLOCKING, 0),
        kAction);
  std::shared_ptr<CUstream_st> joined(fork, [order, stream](CUstream ended) {
    order(ended, stream);
    cudaStreamDestroy(ended);
  });
  check(order(stream, fork), kAction);
  return joined;
}

std::shared_ptr<CUstream_st> take_stream(int ordinal) {
  const std::shared_ptr<StreamPool> pool = pool_of(ordinal);
  return {pool->take(), [pool](cudaStream_t stream) { pool->give_back(stream); }};
}

// As many as are in use, each of which holds the pool, and at least enough for three more teams.
void make_spare_streams(int ordinal) {
  const std::shared_ptr<StreamPool> pool = pool_of(ordinal);
  pool->fill_to(std::max<size_t>(7, pool.use_count()));
}

}  // namespace tutti
