#include "compare/matmul.h"

#include <fmt/core.h>

#include <vector>

#include "compare/library.h"

namespace tutti::perftest::compare {

// The few functions are declared here, so that a build needs no more than the CUDA runtime.
struct Matmul::Cublas {
  static constexpr int kTensorFloat32 = 3;  // CUBLAS_TF32_TENSOR_OP_MATH

  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    const int status = reinterpret_cast<int (*)(Arguments...)>(library.get(name))(arguments...);
    if (status != 0) throw Failure(fmt::format("{} gave status {}", name, status));
  }

  Library library{"libcublas.so." TUTTI_CUDA_MAJOR};
  void* handle = nullptr;
};

Matmul::Matmul(Device& device)
    : device_(device),
      cublas_(std::make_unique<Cublas>()),
      weights_(device.allocate(sizeof(float) * kWidth * kWidth)) {
  // Zeros would take less power, and so less time.
  std::vector<float> tile(kWidth + 7);
  for (size_t i = 0; i < tile.size(); ++i) tile[i] = 1 / (static_cast<float>(i) - 500.3F);
  device.fill({weights_.get(), sizeof(float) * kWidth * kWidth}, std::as_bytes(std::span(tile)));
  cublas_->call("cublasCreate_v2", &cublas_->handle);
  cublas_->call("cublasSetStream_v2", cublas_->handle, device.gpu()->stream());
  cublas_->call("cublasSetMathMode", cublas_->handle, Cublas::kTensorFloat32);
}

// The handle stays: destroying it waits for all kernels, and after a failure one may spin for good.
Matmul::~Matmul() = default;

void Matmul::queue(const tutti_buffer_t& rows) {
  const int64_t count = rows.data ? rows.count / kWidth : 0;
  if (count == 0) return;
  if (count > product_rows_) {
    device_.gpu()->synchronize();
    product_ = device_.allocate(sizeof(float) * kWidth * count);
    product_rows_ = count;
  }
  constexpr int kAsItIs = 0;  // CUBLAS_OP_N
  const float one = 1;
  const float zero = 0;
  // cuBLAS reads by columns, so the factors change places.
  cublas_->call("cublasSgemm_v2", cublas_->handle, kAsItIs, kAsItIs, kWidth,
                static_cast<int>(count), kWidth, &one, weights_.get(), kWidth, rows.data, kWidth,
                &zero, product_.get(), kWidth);
}

}  // namespace tutti::perftest::compare
