#include "load/matmul.h"

#include <fmt/core.h>

#include <vector>

namespace tutti::perftest {
namespace {

// Declared here, so that a build needs no more than the CUDA runtime.
constexpr int kTensorFloat32 = 3;  // CUBLAS_TF32_TENSOR_OP_MATH
constexpr int kAsItIs = 0;         // CUBLAS_OP_N

}  // namespace

void Matmul::require_rows(const CallSpec& spec, int32_t ranks) {
  const int64_t blocks = spec.collective->output.blocks(ranks);
  if (blocks > 0 && spec.count >= (kWidth + blocks - 1) / blocks) return;
  throw UsageError(fmt::format("the matmul needs a row of {} floats, and this {} gives {}", kWidth,
                               spec.collective->name, spec.count * blocks));
}

Matmul::Matmul(World& world, Device& device) : world_(world), device_(device) {
  const std::string error = world.attempt([&] {
    constexpr size_t kBytes = sizeof(float) * kWidth * kWidth;
    weights_ = device.allocate(kBytes);
    // Zeros would take less power, and so less time.
    std::vector<float> tile(kWidth + 7);
    for (size_t i = 0; i < tile.size(); ++i) tile[i] = 1 / (static_cast<float>(i) - 500.3F);
    device.fill({weights_.get(), kBytes}, std::as_bytes(std::span(tile)));
    cublas_ = load_library("libcublas.so." TUTTI_CUDA_MAJOR);
    call_in(*cublas_, "cublasCreate_v2", &handle_);
    call_in(*cublas_, "cublasSetStream_v2", handle_, device.gpu()->stream());
    call_in(*cublas_, "cublasSetMathMode", handle_, kTensorFloat32);
  });
  if (!error.empty()) throw UsageError("the matmul needs cuBLAS: " + error);
}

void Matmul::aim_at(const tutti_buffer_t& output) {
  output_ = output.data;
  rows_ = output.data ? static_cast<int>(output.count / kWidth) : 0;
  world_.require([&] {
    if (rows_ == 0) return;
    const size_t bytes = sizeof(float) * kWidth * rows_;
    for (Allocation* each : {&copy_, &product_}) {
      each->reset();
      *each = device_.allocate(bytes);
    }
    const tutti_piece_t piece{copy_.get(), output_, bytes};
    check(tutti_copy(&piece, 1));
    // Loading its kernel may wait for other kernels, so that is done while no call is under way.
    multiply(copy_.get());
    device_.gpu()->synchronize();
  });
}

void Matmul::queue(Pairing pairing, const StreamCall& call) {
  if (pairing == Pairing::matmul) return multiply(copy_.get());
  device_.gpu()->aside(call, [&] {
    if (pairing == Pairing::beside) multiply(copy_.get());
  });
  if (pairing == Pairing::before) multiply(output_);
}

// One at a time, since queued matmuls of ranks that share a GPU drift apart.
double Matmul::slowdown(const StreamCall& call) {
  Gpu& gpu = *device_.gpu();
  const auto time_beside = [&](const StreamCall& other) {
    std::function<double()> microseconds;
    world_.barrier();
    gpu.aside(other, [&] { microseconds = gpu.timed([&] { multiply(copy_.get()); }); });
    gpu.synchronize();
    return world_.slowest(microseconds());
  };
  const double alone = time_beside([](tutti_stream_t) {});
  return time_beside(call) / alone;
}

void Matmul::multiply(const void* rows) {
  if (rows_ == 0) return;
  const float one = 1;
  const float zero = 0;
  // cuBLAS reads by columns, so the factors change places.
  call_in(*cublas_, "cublasSgemm_v2", handle_, kAsItIs, kAsItIs, kWidth, rows_, kWidth, &one,
          weights_.get(), kWidth, rows, kWidth, &zero, product_.get(), kWidth);
}

}  // namespace tutti::perftest
