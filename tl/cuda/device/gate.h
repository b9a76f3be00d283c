// A kernel of one warp that goes before a collective's, and ends once all peers have reached the
// call. So the collective's blocks hold no SMs that a late rank on the same GPU may need.
#pragma once

#include "tl/cuda/device/collective.h"

namespace tutti::cuda_tl {

// A peer that takes no gate shows itself by its header, so ranks need not agree on gates. Nothing
// is consumed here, and a failure is left to the collective's kernel.
TUTTI_DEVICE void run_gate(const TeamArgs& team, const KernelArgs& args) {
  AbortCheck<TeamHost> abort{{team, args}, args.polls_abort};
  const uint64_t calls_ended = GpuAtomic(team.local->ended).load(kRelaxed) / kMaxGrid;
  const int peer = static_cast<int>(thread_index());
  ArrivalClock clock;
  if (team.peers().is_peer(peer) && team.peers().is_linked(peer) && !abort.failed()) {
    SystemAtomic(team.window(peer).gates[team.rank]).store(calls_ended + 1, kRelaxed);
    abort.wait(peer, [&] {
      const uint64_t gate = SystemAtomic(team.own().gates[peer]).load(kRelaxed);
      const Packets header = peek(team.own().headers[calls_ended % 2][peer][0]);
      return clock.note_poll(arrived(header) || gate > calls_ended);
    });
  }
  sync_block();
  admit_next_kernel();
  clock.account(team, args, peer, static_cast<uint32_t>(calls_ended * kMaxGrid) / kMaxGrid);
}

}  // namespace tutti::cuda_tl
