// The local steps that turn a reduction which only NCCL has into one of Tutti's. They run as a
// kernel, and in the tests on the CPU.
#pragma once

#include <nccl.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

namespace tutti::drop_in {

// A PreMulSum's factor, which has the type of the data.
struct Scalar {
  uint64_t bits = 0;
  const void* on_device = nullptr;  // in place of those; it is read as the step runs
};

struct Step {
  enum Kind { scale, divide, widen, narrow } kind;  // the last two are to and from float32
  ncclDataType_t type;
  const void* from;
  void* to;
  size_t count;  // in a row
  Scalar scalar;
  int divisor = 1;
  size_t rows = 1;   // which `to` gets without gaps
  size_t pitch = 0;  // elements from one row of `from` to the next
};

template <class T>
__host__ __device__ T product(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
  } else if constexpr (std::is_floating_point_v<T>) {
    return a * b;
  } else {
    return T(static_cast<float>(a) * static_cast<float>(b));
  }
}

// One thread's part of a row: every `stride`th element from `first`.
struct Share {
  size_t row;
  size_t first;
  size_t stride;
};

template <class To, class From, class Change>
__host__ __device__ void transform(const Step& step, Share share, Change change) {
  const From* const from = static_cast<const From*>(step.from) + share.row * step.pitch;
  To* const to = static_cast<To*>(step.to) + share.row * step.count;
  for (size_t i = share.first; i < step.count; i += share.stride) to[i] = change(from[i]);
}

template <class T>
__host__ __device__ void apply_as(const Step& step, Share share) {
  if (step.kind == Step::scale) {
    T factor;
    memcpy(static_cast<void*>(&factor),
           step.scalar.on_device ? step.scalar.on_device : &step.scalar.bits, sizeof factor);
    transform<T, T>(step, share, [=](T each) { return product(each, factor); });
  } else if constexpr (std::is_integral_v<T>) {
    using Wide = std::common_type_t<T, int>;
    const auto divisor = static_cast<Wide>(step.divisor);
    transform<T, T>(step, share, [=](T each) { return static_cast<T>(each / divisor); });
  } else if constexpr (sizeof(T) == 1) {
    step.kind == Step::widen
        ? transform<float, T>(step, share, [](T each) { return static_cast<float>(each); })
        : transform<T, float>(step, share, [](float each) { return T(each); });
  }
}

__host__ __device__ inline void apply(const Step& step, Share share) {
  switch (step.type) {
    case ncclInt8: return apply_as<int8_t>(step, share);
    case ncclUint8: return apply_as<uint8_t>(step, share);
    case ncclInt32: return apply_as<int32_t>(step, share);
    case ncclUint32: return apply_as<uint32_t>(step, share);
    case ncclInt64: return apply_as<int64_t>(step, share);
    case ncclUint64: return apply_as<uint64_t>(step, share);
    case ncclFloat16: return apply_as<__half>(step, share);
    case ncclFloat32: return apply_as<float>(step, share);
    case ncclFloat64: return apply_as<double>(step, share);
    case ncclBfloat16: return apply_as<__nv_bfloat16>(step, share);
    case ncclFloat8e4m3: return apply_as<__nv_fp8_e4m3>(step, share);
    default: return apply_as<__nv_fp8_e5m2>(step, share);
  }
}

}  // namespace tutti::drop_in
