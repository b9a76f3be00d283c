// A team's ranks on the simulator, each with a GPU, and what their hosts do for the kernels.
#pragma once

#include <gmock/gmock.h>

#include "tests/kernels/simulator.h"
#include "tl/cuda/kernels.h"

namespace tutti::cuda_tl {

// Launches a kernel of kernels.h, which for a CPU is a function.
template <class... Parameters>
void launch_on_cpu(const void* kernel, Grid grid, const Parameters&... parameters) {
  const auto function = reinterpret_cast<void (*)(const Parameters&...)>(const_cast<void*>(kernel));
  test::Simulator::launch(grid.blocks, grid.threads, [=] { function(parameters...); });
}

inline bool is_all_ones(test::Memory& memory, const void* data, size_t bytes) {
  std::vector<std::byte> all(bytes);
  memory.copy(all.data(), data, bytes);
  return all == std::vector(bytes, std::byte{0xff});
}

class Machine : public test::Simulator {
 public:
  Machine(int size, uint32_t seed) : Simulator(seed), size(size), mismatches(size) {
    for (int rank = 0; rank < size; ++rank) statuses_.push_back(&make<DeviceStatus>());
  }

  DeviceStatus& status(int rank) { return *statuses_[rank]; }
  void abort(int rank) { SystemAtomic(status(rank).abort).store(1, std::memory_order_release); }

  // Runs `body(rank)` on each rank's host, beside any that have been spawned and a watchdog.
  template <class Body>
  void on_ranks(Body body) {
    for (int rank = 0; rank < size; ++rank) spawn(rank, [=] { body(rank); });
    spawn(0, [this] {
      for (; running_hosts() > 1; sleep(20'000)) {
        for (int rank = 0; rank < size; ++rank) answer_mismatch(rank);
      }
    });
    EXPECT_TRUE(run());
  }

  const int size;
  std::vector<DeviceStatus::Mismatch> mismatches;  // by rank: the first that its watchdog has read

 private:
  void answer_mismatch(int rank) {
    const uint64_t why = SystemAtomic(status(rank).mismatched).load(std::memory_order_acquire);
    if (why == 0 || status(rank).abort != 0) return;
    if (why <= kMaxGpuRanks) mismatches[rank] = read(status(rank).mismatches[why - 1]);
    abort(rank);
  }

  std::vector<DeviceStatus*> statuses_;
};

}  // namespace tutti::cuda_tl
