// How a collective's kernel tells the watchdog of a long wait, and hears of a failure.
#pragma once

#include "core/transport/epilogue_body.h"
#include "tl/cuda/kernel_args.h"

namespace tutti::cuda_tl {

// What a kernel seldom does stays out of line, since a short call is bound by fetching its code.
// This is for one thread, and false if the team has failed.
TUTTI_DEVICE_CALL bool report_wait(const TeamArgs& team, const KernelArgs& args, int peer,
                                   float waited) {
  DeviceStatus& status = *team.device_status;
  if (GpuAtomic(team.local->failed).load(kRelaxed) != 0 || is_aborted(status)) {
    mark_failed(status);
    return false;
  }
  report_stall(status, peer, args.number < DeviceStatus::kReplayed ? args.number : 0,
               called_collective(args.signature), {waited, args.timeout});
  return true;
}

// The AbortCheck's Host. It tells the watchdog whom a kernel waits for.
struct TeamHost {
  const TeamArgs& team;
  const KernelArgs& args;

  TUTTI_DEVICE uint64_t& abort_word() const { return team.device_status->abort; }
  TUTTI_DEVICE uint64_t& failed_word() const { return team.local->failed; }
  TUTTI_DEVICE bool keep_waiting(int peer, float seconds) const {
    return report_wait(team, args, peer, seconds);
  }
};

}  // namespace tutti::cuda_tl
