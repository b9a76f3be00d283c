// An InputScale on the CPU.
#include <algorithm>
#include <array>
#include <cstring>

#include "memory/input_scale.h"
#include "support/float_mode.h"

namespace tutti {
namespace {

[[gnu::noinline]] void scale_row(const InputScale& step, const std::byte* from, std::byte* to) {
  std::array<std::byte, 256> chunk{};
  for (size_t at = 0; at < step.row_bytes; at += chunk.size()) {
    const size_t bytes = std::min(chunk.size(), step.row_bytes - at);
    std::memcpy(chunk.data(), from + at, bytes);
    chunk = scale_elements(step.type, chunk, step.factor);
    std::memcpy(to + at, chunk.data(), bytes);
  }
}

}  // namespace

void host_scale(const InputScale& step) {
  const IeeeFloatMode ieee;
  InputScale known = step;
  if (step.on_device) std::memcpy(&known.factor, step.on_device, step.element_bytes);
  for (size_t row = 0; row < step.rows; ++row)
    scale_row(known, step.from + row * step.pitch, step.to + row * step.row_bytes);
}

}  // namespace tutti
