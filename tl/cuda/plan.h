// How a window is shared among blocks, and how a call is. The same on all ranks.
#pragma once

#include <span>

#include "core/transport/p2p_op.h"
#include "tl/cuda/p2p/buffers.h"
#include "tl/cuda/window.h"

namespace tutti::cuda_tl {

// All but the pointers. `ring` lists the ranks in the ring's order, and may be empty.
Peers plan_team(int rank, int size, int blocks, int ranks_on_gpu, std::span<const int> ring);

struct Grid {
  uint32_t blocks;
  uint32_t threads;
};

// Fills `work`, but for what concerns the launch and registration.
Grid plan_call(const Peers& peers, Protocol protocol, const Exchange& exchange, KernelArgs& work);

// For a v-collective.
Tables tables_of(const Exchange& exchange);

// Whether this rank's buffers, if they are registered, let its peers do without the stage.
bool can_zero_copy(int rank, Protocol protocol, const Exchange& exchange);

// What all ops to or from `peer` have in common.
KernelOp plan_op(int size, int peer, int stripes, P2pBuffers* theirs);

// Lists `ops` for a kernel, each by its peer's plan, and gives the most stripes that one has.
int plan_round(std::span<const P2pOp* const> ops, std::span<const KernelOp> plans, Round& round,
               KernelOp* listed, KernelMessage* messages);
// Deals those to at most `room` blocks, and gives their number. It exceeds `room` only so far that
// no op has more than one block to itself.
int deal_stripes(Round& round, int stripes, int room);

}  // namespace tutti::cuda_tl
