// A reduction in stages. Partial results stay in the type that `host_reduce` accumulates in, so
// they are scaled, divided and rounded once, however many ranks they pass through.
#pragma once

#include "core/ops/exchange.h"

namespace tutti::ucx {

class Partials {
 public:
  Partials(const ReduceSpec& reduction, int ranks);

  // Whether elements serve as partial results, and those as results.
  bool are_elements() const { return widen_ == nullptr; }
  // The size of the partial results for so many bytes of elements.
  size_t widened(size_t bytes) const {
    return bytes / kTypeSizes[reduction_.type] * kTypeSizes[sum_.type];
  }

  // One rank's elements as partial results: in `room`, unless they are that already.
  Extent widen(Extent elements, std::byte* room) const;
  // `result` may be either of the two.
  void combine(const std::byte* first, const std::byte* second, Extent result) const;
  void finish(const std::byte* partials, Extent elements) const;

 private:
  template <tutti_type_t kType, tutti_op_t kOp>
  void convert_if_chosen();

  ReduceSpec reduction_;
  ReduceSpec sum_;  // combines partial results
  int ranks_;
  // Null where elements serve as partial results.
  void (*widen_)(Extent elements, std::byte* partials, double scale) = nullptr;
  void (*finish_)(const std::byte* partials, Extent elements, int ranks) = nullptr;
};

}  // namespace tutti::ucx
