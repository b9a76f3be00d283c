// Runs any Exchange on device memory through a host channel, by way of pinned memory. No kernel
// is involved, so it needs no peer access and does not suffer on a time-sliced GPU.
#pragma once

#include "core/transport/transport.h"

namespace tutti {

// `open_inner` opens a HostChannel. The rounds lie in the process's PinnedSlots, and one travels
// while the one before is uploaded and the next downloaded.
Task open_staging_for_network(OpenChannel open_inner, const TeamView& team,
                              std::unique_ptr<Channel>& channel);
Channel& staged_over(Channel& channel);
// Over the platform's host channel, with pinned memory of the team's own.
Task open_staging(const TeamView& team, std::unique_ptr<Channel>& channel);

// Runs one round on the inner channel. All ranks take as many, unless the call is open-ended.
using RunOnHost = Task (*)(Channel& inner, const Exchange&);
Task run_any(Channel& inner, const Exchange& exchange);

Task run_staged_by(RunOnHost run, Channel& channel, const Exchange& exchange);
void enqueue_staged_by(RunOnHost run, Channel& channel, const Exchange& exchange,
                       const Launch& launch);

// For one rank alone, whose peers run the call on `inner` from host memory. No extent is longer
// than `staged_at_once`.
std::unique_ptr<Channel> make_lone_stage(const TeamView& team);
Task run_on_lone_stage(Channel& stage, RunOnHost run, Channel& inner, const Exchange& exchange);
size_t staged_at_once(int ranks);

template <RunOnHost kRun = run_any>
Task run_staged(Channel& channel, const Exchange& exchange) {
  return run_staged_by(kRun, channel, exchange);
}

template <RunOnHost kRun = run_any>
void enqueue_staged(Channel& channel, const Exchange& exchange, const Launch& launch) {
  enqueue_staged_by(kRun, channel, exchange, launch);
}

}  // namespace tutti
