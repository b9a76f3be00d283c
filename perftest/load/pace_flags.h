// The flags that set a pace, in both programs.
#pragma once

#include <optional>
#include <vector>

#include "common/flags.h"
#include "load/schedule.h"

namespace tutti::perftest {

class PaceFlags {
 public:
  // They write to this object.
  void add_to(std::vector<Flag>& flags);
  // Empty if none was given. Throws a UsageError if they contradict each other.
  std::optional<Pace> pace() const;

 private:
  Pace pace_;
  Words given_;
};

}  // namespace tutti::perftest
