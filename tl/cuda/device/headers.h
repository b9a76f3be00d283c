// The wait for the peers' headers, which one warp of each collective's kernel compares with its
// own.
#pragma once

#include <bit>

#include "tl/cuda/device/arrivals.h"
#include "tl/cuda/device/team_host.h"

namespace tutti::cuda_tl {

// Neither word is zero: the second holds the protocol. A bit_cast would load each field apart.
TUTTI_DEVICE Packets signature_packets(const KernelArgs& args) {
  const auto* const words = reinterpret_cast<const uint64_t*>(&args.signature);
  return {words[0] + 1, words[1]};
}

// What follows a signature, where that is not enough. No digest is all ones.
TUTTI_DEVICE Packets detail_packets(const KernelArgs& args, uint64_t uneven_bytes) {
  return {uneven_bytes + 1, args.signature.digest + 1};
}

// One lane's wait for a peer's header.
struct HeaderWait {
  Packets* slots;   // null once it has come, and matches
  Packets details;  // those that are to follow the signature; zeros for none

  // Both slots are read together, but only a signature that matches says that details will come.
  TUTTI_DEVICE void poll(const KernelArgs& args, Packets& theirs, Packets& their_details) {
    theirs = peek(slots[0]);
    their_details = details.first != 0 ? peek(slots[1]) : details;
    if (theirs != signature_packets(args) || their_details != details) return;
    clear(slots[0]);
    if (details.first != 0) clear(slots[1]);
    slots = nullptr;
  }
};

// The rest of a swap of headers in which a peer is late or differs, or which is a sample of the
// replays. For the whole warp, with a lane for each peer. False in a lane that has failed.
TUTTI_DEVICE_CALL bool finish_headers(const TeamArgs& team, const KernelArgs& args, HeaderWait wait,
                                      uint32_t kernels) {
  const int peer = static_cast<int>(thread_index() % kLanes);
  if (peer == 0 && is_sample(kernels)) count_replays(team, args);
  AbortCheck<TeamHost> abort{{team, args}};
  ArrivalClock clock(kUntimedTicks);
  Packets theirs{};
  Packets sent{};
  const auto has_come = [&] {
    wait.poll(args, theirs, sent);
    return clock.note_poll(
        !wait.slots || (arrived(theirs) && (theirs != signature_packets(args) || arrived(sent))));
  };
  if (wait.slots && abort.wait(peer, has_come) && wait.slots) {
    const Packets expected = wait.details.first != 0 ? wait.details : detail_packets(args, 0);
    if (theirs != signature_packets(args)) sent = expected;
    const SignatureWords words{theirs.first - 1, theirs.second, sent.second - 1};
    team.device_status->mismatches[peer] = {{args.signature, expected.first - 1},
                                            {std::bit_cast<Signature>(words), sent.first - 1}};
    report_failure(*team.device_status, peer + 1);
  }
  clock.account(team, args, peer, kernels);
  return !wait.slots;
}

}  // namespace tutti::cuda_tl
