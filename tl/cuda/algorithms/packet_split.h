// `packet_split`: a reduce-scatter and then an allgather or gather, both by packets. In a bcast the
// first step scatters the root's input.
#pragma once

#include "tl/cuda/device/packet_exchange.h"
#include "tl/cuda/plan.h"

namespace tutti::cuda_tl {

inline Grid plan_packet_split(const TeamArgs& team, KernelArgs& args) {
  split_into_shares(team, args);
  return plan_packet_steps(team, args, 2);
}

struct PacketSplitKernel {
  static constexpr Counter kCounter = &Counters::none;

  template <class Reducer, class Call>
  TUTTI_DEVICE static void run(Call& call) {
    send_packets<false>(call);
    call.swap_header();
    const Ranks root{call.args.signature.root, 1};
    const Ranks all{0, call.team.size};
    const int rank = call.team.rank;
    const Extent share = kReduces<Reducer> ? call.extents.send(rank) : call.extents.receive(rank);
    reduce_packets<Reducer>(call, kReduces<Reducer> ? all : root, share.bytes,
                            call.args.signature.collective == TUTTI_REDUCE ? root : all);
    receive_packets(call, call.args.chunk);
  }
};

}  // namespace tutti::cuda_tl
