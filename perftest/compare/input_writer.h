// Writes a call's input on the GPU just before the call, as a program's previous kernel does.
#pragma once

#include "common/device.h"
#include "common/test_case.h"

namespace tutti::perftest::compare {

class InputWriter {
 public:
  explicit InputWriter(Device& device)
      : device_(device), vectors_(device.allocate(Pattern::kPeriod * kVectorBytes)) {}

  // After each load of `test_case`.
  void aim_at(const TestCase& test_case) {
    input_ = test_case.input();
    if (!input_.empty()) device_.fill(vectors(), test_case.input_tile());
  }

  // The last call of a loop gets the case's own data, and the call before it other data. So a call
  // that reads its input too early or too late fails the check.
  void queue(int calls_after) {
    Gpu& gpu = *device_.gpu();
    input_.empty() ? gpu.launch_empty_kernel()
                   : gpu.launch_write(input_, vectors(), calls_after % 2);
  }

 private:
  // Whole periods of the pattern, whatever the type.
  Bytes vectors() const { return {vectors_.get(), Pattern::kPeriod * kVectorBytes}; }

  Device& device_;
  Allocation vectors_;
  Bytes input_;
};

}  // namespace tutti::perftest::compare
