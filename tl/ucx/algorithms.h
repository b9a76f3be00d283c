// Collectives made of messages, for any number of ranks. docs/reference/ucx.md gives their costs.
#pragma once

#include "core/ops/even_call.h"
#include "tl/ucx/peers.h"

namespace tutti::ucx {

using Method = Task (*)(Peers&, const Exchange&);

// Lists in `peers` the messages that carry the piece from `at` on of every extent.
void list_pieces(Peers& peers, const Exchange& exchange, size_t at, size_t piece);

// Runs any Exchange, and reduces in rank order.
Task pairwise(Peers& peers, const Exchange& exchange);
// What it does before and after its step, for a call of one piece that has no root.
void list_whole_call(Peers& peers, const EvenCall& call);
void finish_whole_call(Peers& peers, const EvenCall& call);

// These take the collectives that their rows in the table list, by way of `solve`.
Task knomial(Peers& peers, const Exchange& exchange);
Task recursive_doubling(Peers& peers, const Exchange& exchange);
Task recursive_halving(Peers& peers, const Exchange& exchange);
Task bruck(Peers& peers, const Exchange& exchange);
Task ring(Peers& peers, const Exchange& exchange);
Task scatter_allgather(Peers& peers, const Exchange& exchange);
Task split(Peers& peers, const Exchange& exchange);

// The rank from which this one gets a bcast by `knomial`; -1 for the root.
int knomial_parent(const Peers& peers, int root);

// Runs a call by `method`, with bounded scratch memory. In the second, a rooted call sends nothing
// but its data.
Task solve(Method method, Peers& peers, const Exchange& exchange);
Task run_bounded(Method method, Peers& peers, const Exchange& exchange);

}  // namespace tutti::ucx
