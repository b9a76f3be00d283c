// Waiting for what a task has queued on the team's own stream.
#pragma once

#include "memory/gpu.h"
#include "support/clock.h"
#include "support/error.h"
#include "support/task.h"

namespace tutti {

// A failed call's kernels and copies end within milliseconds, unless other work keeps them from
// starting.
inline constexpr std::chrono::seconds kDrainTime{2};

inline Task drain_stream(const Gpu& gpu, Clock::time_point limit) {
  co_await until(kOwnWork, [&] {
    try {
      return gpu.idle() || Clock::now() > limit;
    } catch (const Error&) {  // a GPU that has faulted runs nothing any more
      return true;
    }
  });
}

inline Task wait_for_stream(const Gpu& gpu) {
  co_await until(kOwnWork, [&] { return gpu.idle(); });
}

// Once a failed task has ended, the memory that the GPU is using may be freed. So this then lets
// the stream drain first.
inline Task draining(const Gpu& gpu, Task task) {
  return with_cleanup(std::move(task),
                      [&gpu] { return drain_stream(gpu, Clock::now() + kDrainTime); });
}

inline Task until_idle(const Gpu& gpu) { return draining(gpu, wait_for_stream(gpu)); }

}  // namespace tutti
