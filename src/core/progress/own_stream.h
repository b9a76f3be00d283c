// Waiting for what a task has queued on the team's own stream.
#pragma once

#include <thread>

#include "bootstrap/oob.h"
#include "memory/gpu.h"
#include "support/clock.h"
#include "support/task.h"

namespace tutti {

// A failed call's kernels and copies end within milliseconds, unless other work keeps them from
// starting.
inline constexpr std::chrono::seconds kDrainTime{2};

// A failure destroys a task where it waits, and then the memory that the GPU is still using may be
// freed. So this wait first lets the stream drain.
inline Task until_idle(const Gpu& gpu) {
  struct Drain {
    const Gpu& gpu;
    bool is_done = false;

    ~Drain() {
      if (is_done) return;
      attempt([&] {
        const Clock::time_point end = Clock::now() + kDrainTime;
        while (!gpu.idle() && Clock::now() < end) std::this_thread::yield();
      });
    }
  } drain{gpu};
  co_await until(kOwnWork, [&] { return gpu.idle(); });
  drain.is_done = true;
}

}  // namespace tutti
