// What the warp that waits for the peers tells the host: who came last, and how many calls graphs
// have replayed. A call in which no peer is late touches no memory for it.
#pragma once

#include "core/transport/epilogue_body.h"
#include "tl/cuda/device/memory.h"

namespace tutti::cuda_tl {

// For all lanes of a warp.
TUTTI_DEVICE uint32_t warp_max(uint32_t mine) {
#ifdef __CUDA_ARCH__
  return __reduce_max_sync(~0U, mine);
#else
  for (uint32_t step = 1; step < kLanes; step *= 2)
    mine = std::max(mine, from_lane(thread_index() ^ step, mine));
  return mine;
#endif
}

TUTTI_DEVICE bool any_lane(bool mine) {
#ifdef __CUDA_ARCH__
  return __any_sync(~0U, mine) != 0;
#else
  return warp_max(mine ? 1 : 0) != 0;
#endif
}

// Kernels have no registers to spare, so they keep times in 32 bits, of this many nanoseconds each.
inline constexpr uint32_t kTick = 1024;
TUTTI_DEVICE uint32_t ticks() { return static_cast<uint32_t>(nanoseconds() / kTick); }

// That clock is slow to read, so a wait's start goes by the SM's. Its rate varies, but these two
// agree within a microsecond from 1.4 to 2 GHz.
inline constexpr uint32_t kUntimedCycles = 8192;
inline constexpr uint32_t kUntimedTicks = 5;
TUTTI_DEVICE uint32_t cycles() {
#ifdef __CUDA_ARCH__
  return static_cast<uint32_t>(clock());
#else
  return static_cast<uint32_t>(nanoseconds() * kUntimedCycles / (kUntimedTicks * kTick));
#endif
}

// For one thread. `longest` is a wait's ticks times kLanes, plus its peer.
TUTTI_DEVICE void report_last(const TeamArgs& team, const KernelArgs& args, uint32_t longest,
                              uint32_t kernels) {
  constexpr uint64_t kReplayed = DeviceStatus::kReplayed;
  report_arrival(*team.device_status, static_cast<int>(longest % kLanes),
                 args.number < kReplayed ? args.number : kReplayed + kernels + 1,
                 called_collective(args.signature), nanoseconds(),
                 uint64_t{longest / kLanes} * kTick);
}

// Times one lane's wait for its peer, from its first poll in vain to its last. So the clock, which
// is slow to read, is not read once the peer has come.
class ArrivalClock {
 public:
  // The wait may have lasted some `earlier` ticks already.
  TUTTI_DEVICE explicit ArrivalClock(uint32_t earlier = 0) : earlier_(earlier) {}

  // Gives `has_come`.
  TUTTI_DEVICE bool note_poll(bool has_come) {
    if (has_come) return true;
    polled_at_ = ticks();
    if (since_ == 0) since_ = polled_at_ - earlier_;
    return false;
  }

  // For all lanes. The one that has waited longest reports it. `kernels` is the same on all ranks.
  TUTTI_DEVICE void account(const TeamArgs& team, const KernelArgs& args, uint32_t peer,
                            uint32_t kernels) const {
    constexpr uint32_t kShortest = divide_up(DeviceStatus::Wait::kShortest, kTick);
    const uint32_t mine = least(polled_at_ - since_, UINT32_MAX / kLanes) * kLanes + peer;
    if (warp_max(mine) == mine && mine >= kShortest * kLanes) [[unlikely]]
      report_last(team, args, mine, kernels);
  }

 private:
  uint32_t earlier_;
  uint32_t since_ = 0;
  uint32_t polled_at_ = 0;
};

TUTTI_DEVICE bool is_sample(uint32_t kernels) {
  return (kernels + 1) * kGoldenRatio <= UINT32_MAX / DeviceStatus::kReplaysInASample;
}

// For one thread of such a kernel. The host's copy is only stored to.
TUTTI_DEVICE void count_replays(const TeamArgs& team, const KernelArgs& args) {
  if (args.number < DeviceStatus::kReplayed) return;
  constexpr uint64_t kCalls = DeviceStatus::kReplaysInASample;
  const uint64_t bytes = kCalls * (args.number - DeviceStatus::kReplayed);
  DeviceStatus::Replays& own = team.local->replays;
  DeviceStatus::Replays& shown = team.device_status->replays[team.on_host ? 1 : 0];
  const uint64_t calls_before = GpuAtomic(own.calls).fetch_add(kCalls, kRelaxed);
  const uint64_t bytes_before = GpuAtomic(own.bytes).fetch_add(bytes, kRelaxed);
  store_shared(shown.calls, calls_before + kCalls);
  store_shared(shown.bytes, bytes_before + bytes);
}

}  // namespace tutti::cuda_tl
