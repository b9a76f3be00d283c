// The drop-in's own use of CUDA, on the model of tests/device.
#include "contrib/nccl/gpu.h"
#include "core/transport/transport.h"
#include "tests/device/device.h"
#include "tests/device/model.h"

namespace tutti::drop_in::gpu {

int current() { return default_platform().runtime->current_ordinal(); }
int count() { return test::gpu_count(); }
void make_current(int device) { test::make_current(device); }
void prepare(int /*device*/) {}

void order(int device, cudaStream_t earlier, cudaStream_t later) {
  const std::unique_ptr<Event> event = default_platform().runtime->open(device)->event();
  event->record(earlier);
  event->make_wait(later);
}

void record(int /*device*/, cudaEvent_t event, cudaStream_t stream) {
  reinterpret_cast<Event*>(event)->record(stream);
}

// The stream, or the graph, frees it.
std::shared_ptr<std::byte> scratch(int device, size_t bytes, cudaStream_t stream) {
  const int outer = current();
  make_current(device);
  const std::shared_ptr<std::byte> memory = test::device_memory().allocate(bytes);
  make_current(outer);
  return {memory.get(), [=](std::byte* /*same*/) { test::queue_work(stream, [memory] {}); }};
}

void copy(int /*device*/, void* to, const void* from, size_t bytes, cudaStream_t stream) {
  test::queue_work(stream, [=] { std::memcpy(to, from, bytes); });
}

void run(int /*device*/, const Step& step, cudaStream_t stream) {
  test::queue_work(stream, [step] {
    for (size_t row = 0; row < step.rows; ++row) apply(step, {row, 0, 1});
  });
}

}  // namespace tutti::drop_in::gpu
