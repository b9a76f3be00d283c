// Fills the parameter of the send/recv kernel. Pure functions, for the thread that launches it.
#pragma once

#include <span>

#include "core/transport/p2p_op.h"
#include "tl/cuda/p2p/buffers.h"
#include "topo/layout.h"

namespace tutti::cuda_tl {

// The fewest stripes that fill `link` both ways. With no peer access, that is PCIe to the host.
int stripes_for(Link link);
// The size of each slot, for a FIFO that has `bytes` in all.
uint16_t slot_tiles_for(size_t bytes, int stripes);

// Lists `ops` for a kernel, each by its peer's plan, and gives the most stripes that one has.
int list_ops(std::span<const P2pOp* const> ops, std::span<const KernelOp> plans, P2pArgs& args,
             KernelOp* listed, KernelMessage* messages);
// Deals those to at most `room` blocks, and gives their number. It exceeds `room` only so far that
// no op has more than one block to itself.
int deal_stripes(P2pArgs& args, int stripes, int room);
// Whether `ops` end sooner in `wide` blocks behind a gate than in `narrow` ones.
bool repays_gate(std::span<const P2pOp* const> ops, int narrow, int wide);

}  // namespace tutti::cuda_tl
