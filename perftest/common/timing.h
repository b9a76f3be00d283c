// The one timing loop, under the sweep, the comparison and the tuner.
#pragma once

#include "common/device.h"
#include "support/clock.h"

namespace tutti::perftest {

class Stopwatch {
 public:
  double microseconds() const { return Seconds(Clock::now() - start_).count() * 1e6; }

 private:
  Clock::time_point start_ = Clock::now();
};

// Collective. After a barrier, runs `work` `repeats` times and then, with a `gpu`, waits for its
// stream. Returns this rank's microseconds for one. A failed team's streams drain too, so the
// caller has yet to check the team.
double time_loop(World& world, Gpu* gpu, int64_t repeats, const auto& work) {
  world.barrier();
  const Stopwatch watch;
  for (int64_t i = 0; i < repeats; ++i) work();
  if (gpu) gpu->synchronize();
  return watch.microseconds() / static_cast<double>(repeats);
}

}  // namespace tutti::perftest
