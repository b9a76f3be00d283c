// Collectives made of messages, for any number of ranks. docs/reference/ucx.md gives their costs.
#pragma once

#include "tl/ucx/peers.h"

namespace tutti::ucx {

inline constexpr EnumSet kOutOfRoot = set_of(TUTTI_BCAST, TUTTI_SCATTER, TUTTI_SCATTERV);
inline constexpr EnumSet kIntoRoot = set_of(TUTTI_GATHER, TUTTI_GATHERV, TUTTI_REDUCE);

using Method = Task (*)(Peers&, const Exchange&);

// Lists in `peers` the messages that carry the piece from `at` on of every extent.
void list_pieces(Peers& peers, const Exchange& exchange, size_t at, size_t piece);

// Runs any Exchange, and reduces in rank order.
Task pairwise(Peers& peers, const Exchange& exchange);

// These take the collectives that their rows in the table list, by way of `solve`.
Task knomial(Peers& peers, const Exchange& exchange);
Task recursive_doubling(Peers& peers, const Exchange& exchange);
Task recursive_halving(Peers& peers, const Exchange& exchange);
Task bruck(Peers& peers, const Exchange& exchange);
Task ring(Peers& peers, const Exchange& exchange);
Task scatter_allgather(Peers& peers, const Exchange& exchange);
Task split(Peers& peers, const Exchange& exchange);

// Runs a call by `method`, with bounded scratch memory.
Task solve(Method method, Peers& peers, const Exchange& exchange);

}  // namespace tutti::ucx
