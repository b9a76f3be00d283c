// The work that a training step does beside or after a collective.
#pragma once

#include <tutti/tutti.h>

#include <functional>

#include "common/device.h"
#include "common/library.h"
#include "common/test_case.h"

namespace tutti::perftest {

enum class Pairing {
  matmul,  // alone
  beside,  // the call is on a second stream, and the matmul reads a copy of its output
  before,  // the call is on a second stream, as PyTorch has it, and the matmul waits for its output
};

using StreamCall = std::function<void(tutti_stream_t)>;

// Multiplies rows of float32 by a square matrix, in TF32, with cuBLAS.
class Matmul {
 public:
  static constexpr int kWidth = 1024;
  static constexpr int64_t kUsualCount = int64_t{32768} * kWidth;  // in one rank's block

  // Throws a UsageError unless the output of `spec` makes at least one row.
  static void require_rows(const CallSpec& spec, int32_t ranks);

  // Collective, and throws a UsageError if cuBLAS cannot be used.
  Matmul(World& world, Device& device);

  // Collective. From now on it multiplies as many whole rows as `output` has, and only reads them.
  void aim_at(const tutti_buffer_t& output);

  // The main stream ends up behind all of it.
  void queue(Pairing pairing, const StreamCall& call);

  // Collective. The matmul's own time beside the call over that alone, each on the slowest rank.
  double slowdown(const StreamCall& call);

 private:
  void multiply(const void* rows);

  World& world_;
  Device& device_;
  // The handle stays: destroying it waits for all kernels, and after a failure one may spin for
  // good.
  std::optional<SharedLibrary> cublas_;
  void* handle_ = nullptr;
  Allocation weights_{nullptr, nullptr};
  Allocation copy_{nullptr, nullptr};
  Allocation product_{nullptr, nullptr};
  const void* output_ = nullptr;
  int rows_ = 0;
};

}  // namespace tutti::perftest
