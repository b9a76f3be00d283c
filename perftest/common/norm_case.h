// What a fused call adds to a TestCase: the norm's arguments, and the check of its output.
#pragma once

#include <tutti/tutti.h>

#include <string>

#include "common/device.h"
#include "common/pattern.h"

namespace tutti::perftest {

// The residual is one more operand of the pattern's sum, so the new residual is exact, and is
// checked as any reduction's output is. The norm's output is held to a reference in double.
class NormCase {
 public:
  // Turns `call`, a plain reduction, into a fused one that writes `output`, of `output_type`. What
  // was the call's output becomes its new residual.
  NormCase(tutti_call_t& call, int64_t row_length, Bytes output, tutti_type_t output_type,
           Device& device);
  // The call points into this object.
  NormCase(const NormCase&) = delete;
  NormCase& operator=(const NormCase&) = delete;

  // This rank's rows begin at `position` of the reduction.
  void load(const Pattern& pattern, int64_t position);
  std::string find_fault(const Pattern& pattern, int64_t position) const;

 private:
  Device& device_;
  int64_t count_;
  Bytes output_;
  tutti_type_t output_type_;
  Allocation residual_;
  Allocation weight_;
  Allocation scale_;
  tutti_norm_t norm_;
};

}  // namespace tutti::perftest
