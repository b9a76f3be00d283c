// A Block on one CPU thread.
#pragma once

#include <chrono>
#include <thread>

#include "tl/cuda/device/memory.h"
#include "tl/cuda/plan.h"

namespace tutti::cuda_tl {

// Between two barriers, a block's threads run one after another. The last go first: they compare
// the headers, and a mismatch is what ends the others' waits.
struct CpuBlock {
  uint32_t place;
  Grid grid;

  uint32_t index() const { return place; }
  uint32_t count() const { return grid.blocks; }
  uint32_t threads() const { return grid.threads; }
  template <class Body>
  void each(Body work) const {
    for (uint32_t thread = grid.threads; thread-- > 0;) work(thread);
  }
  template <class Body>
  uint32_t join(Body work) const {
    uint32_t news = 0;
    each([&](uint32_t thread) { news |= work(thread); });
    return news;
  }
  template <class T>
  T& shared() const {
    thread_local T one;
    return one;
  }
  SharedMem& shared_mem() const { return shared<SharedMem>(); }
  void sync() const {}
  void admit_next() const {}
  // A report is due after thousands of spins, and a yield can take a whole time slice.
  void pause() const {
    thread_local unsigned spins = 0;
    if (++spins % 64 == 0) std::this_thread::yield();
  }
  uint64_t nanoseconds() const {
    return std::chrono::steady_clock::now().time_since_epoch().count();
  }
};

}  // namespace tutti::cuda_tl
