#include "load/pacer.h"

#include <fmt/core.h>
#include <sys/prctl.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "common/errors.h"

namespace tutti::perftest {
namespace {

constexpr int64_t kMaxStamps = int64_t{1} << 23;
constexpr size_t kBarriers = 20;
// For all ranks to learn when the schedule starts.
constexpr Nanoseconds kLead = 5'000'000;

// Rank 0's CLOCK_MONOTONIC, as well as this rank can tell it.
class SharedClock {
 public:
  SharedClock(World& world, bool spin) : spin_(spin) {
    std::array<Bracket, kBarriers> mine{};
    for (Bracket& bracket : mine) {
      bracket.before = now();
      world.barrier();
      bracket.after = now();
    }
    offset_ = clock_offset(mine, world.allgather(mine).front());
    // Linux would add up to 50 us to each sleep.
    prctl(PR_SET_TIMERSLACK, 1UL);
  }
  SharedClock(const SharedClock&) = delete;
  SharedClock& operator=(const SharedClock&) = delete;
  ~SharedClock() { prctl(PR_SET_TIMERSLACK, 0UL); }

  Nanoseconds error() const { return offset_.error; }

  Nanoseconds now() const {
    const std::chrono::nanoseconds time = std::chrono::steady_clock::now().time_since_epoch();
    return time.count() - offset_.ahead;
  }

  void wait_until(Nanoseconds time) const {
    for (Nanoseconds left = time - now(); left > 0; left = time - now()) {
      if (!spin_) std::this_thread::sleep_for(std::chrono::nanoseconds(left));
    }
  }

 private:
  bool spin_;
  ClockOffset offset_;
};

}  // namespace

void require_feasible(const Pace& pace, int64_t calls, int32_t ranks) {
  if (pace.skew > 0 && ranks == 1) throw UsageError("--skew needs more than one rank");
  if (pace.late >= ranks)
    throw UsageError(fmt::format("--late is {}, and the ranks are 0 to {}", *pace.late, ranks - 1));
  if (calls <= kMaxStamps / ranks) return;
  throw UsageError(fmt::format("{} paced calls are too many; {} ranks can keep the times of {}",
                               calls, ranks, kMaxStamps / ranks));
}

PacedRun run_paced(World& world, const Pace& pace, int64_t calls,
                   const std::function<void(int64_t)>& call) {
  const std::vector<Arrival> arrivals = schedule(pace, calls, world.rank(), world.size());
  std::vector<Stamp> stamps(calls);
  const SharedClock clock(world, pace.spin);
  const Nanoseconds start = std::ranges::max(world.allgather(clock.now())) + kLead;
  follow(pace, arrivals, start, clock, call, stamps);

  PacedRun run{.latencies = split_latencies(world.concatenate(stamps), world.size())};
  run.caveats = caveats(pace, run.latencies);
  if (const Nanoseconds error = std::ranges::max(world.allgather(clock.error())); error > 0) {
    run.caveats.push_back(fmt::format(
        "the ranks' clocks differ, and each is matched to rank 0's within {:.1f} us", error / 1e3));
  }
  return run;
}

}  // namespace tutti::perftest
