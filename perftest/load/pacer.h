// Makes calls on all ranks as a schedule says.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/team.h"
#include "load/latency.h"

namespace tutti::perftest {

struct PacedRun {
  Latencies latencies;
  std::vector<std::string> caveats;
};

// Throws a UsageError if so many ranks cannot run this.
void require_feasible(const Pace& pace, int64_t calls, int32_t ranks);

// Collective. `call` has ended when it returns. All ranks get the same result.
PacedRun run_paced(World& world, const Pace& pace, int64_t calls,
                   const std::function<void(int64_t index)>& call);

}  // namespace tutti::perftest
