// `packet`: each rank pushes its data to every peer as packets, so there is no fence and no
// barrier. In a reduction, every rank that has an output reduces all of it.
#pragma once

#include "tl/cuda/device/packet_exchange.h"
#include "tl/cuda/plan.h"

namespace tutti::cuda_tl {

struct PacketKernel {
  static constexpr Counter kCounter = &Counters::none;
  static constexpr bool kHasShortcuts = true;

  template <class Reducer, class Call>
  TUTTI_DEVICE static void run(Call& call) {
    const int rank = call.team.rank;
    send_packets<!kReduces<Reducer>>(call);
    // In place, other threads have been reading what this one will write.
    const bool in_place = call.extents.send(rank).data == call.extents.receive(rank).data;
    if (kReduces<Reducer> && call.args.one_input && in_place) sync_block();
    call.swap_header();  // a mismatch fails the team, which ends the waits for packets too
    if constexpr (kReduces<Reducer>) {
      reduce_packets<Reducer>(call, {0, call.team.size}, call.extents.receive(rank).bytes);
    } else {
      receive_packets(call, 0);
    }
  }
};

}  // namespace tutti::cuda_tl
