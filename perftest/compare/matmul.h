// The work that follows a collective in a training step.
#pragma once

#include <tutti/tutti.h>

#include <memory>

#include "common/device.h"

namespace tutti::perftest::compare {

// Multiplies rows of float32 by a square matrix, in TF32, with cuBLAS.
class Matmul {
 public:
  static constexpr int kWidth = 1024;

  // Throws the reason if cuBLAS cannot be used.
  explicit Matmul(Device& device);
  ~Matmul();

  // Queues it on the main stream, for as many whole rows as `rows` has. They are only read.
  void queue(const tutti_buffer_t& rows);

 private:
  struct Cublas;

  Device& device_;
  std::unique_ptr<Cublas> cublas_;
  Allocation weights_;
  Allocation product_{nullptr, nullptr};
  int64_t product_rows_ = 0;
};

}  // namespace tutti::perftest::compare
