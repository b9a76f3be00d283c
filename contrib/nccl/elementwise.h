// The local steps that turn a reduction which only NCCL has into one of Tutti's. They run as a
// kernel, and in the tests on the CPU.
#pragma once

#include <nccl.h>

#include <cstdint>
#include <type_traits>

namespace tutti::drop_in {

// NCCL's average of integers divides their sum once that has wrapped. A product of float8 is taken
// in float32.
struct Step {
  enum Kind { divide, widen, narrow } kind;
  ncclDataType_t type;
  const void* from;
  void* to;
  size_t count;  // in a row
  int divisor = 1;
  size_t rows = 1;   // which `to` gets without gaps
  size_t pitch = 0;  // elements from one row of `from` to the next
};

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
  if constexpr (std::is_integral_v<T>) {
    using Wide = std::common_type_t<T, int>;
    const auto divisor = static_cast<Wide>(step.divisor);
    transform<T, T>(step, share, [=](T each) { return static_cast<T>(each / divisor); });
  } else {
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
    case ncclFloat8e4m3: return apply_as<__nv_fp8_e4m3>(step, share);
    default: return apply_as<__nv_fp8_e5m2>(step, share);
  }
}

}  // namespace tutti::drop_in
