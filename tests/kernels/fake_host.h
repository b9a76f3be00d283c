// Does for kernels on CPU threads what a team's host does: it answers a mismatch with the abort
// word.
#pragma once

#include <span>
#include <thread>

#include "tests/harness/ranks.h"
#include "tl/cuda/device/memory.h"

namespace tutti::cuda_tl {

inline std::jthread start_host(std::span<DeviceStatus> all) {
  return std::jthread([all](const std::stop_token& stop) {
    for (; !stop.stop_requested(); test::sleep_ms(1)) {
      for (DeviceStatus& each : all) {
        if (Shared(each.mismatched).load() != 0) Shared(each.abort).store(1);
      }
    }
  });
}

inline bool is_all_ones(const void* data, size_t bytes) {
  const std::span all(static_cast<const std::byte*>(data), bytes);
  return std::ranges::count(all, std::byte{0xff}) == std::ssize(all);
}

}  // namespace tutti::cuda_tl
