// A team's collectives, and a pair's messages, through NCCL.
#pragma once

#include "tl/nccl/calls.h"

namespace tutti::nccl {

// Each method has a communicator of its own, as only the second connects all pairs.
Task open_channel_for(const Method& method, const TeamView& team,
                      std::unique_ptr<Channel>& channel);
void enqueue(Channel& channel, const Exchange& exchange, const Launch& launch);

std::unique_ptr<P2pTransport> make_p2p(const TeamView& team);

}  // namespace tutti::nccl
