// The algorithm that runs any Exchange, and the cutting of long calls for the others.
#include <vector>

#include "support/arithmetic.h"
#include "tl/ucx/algorithms.h"

namespace tutti::ucx {
namespace {

// The most of one rank's block that is worked on at a time, so that it stays in the cache. A ring
// holds one block at a time, and the others may hold all.
size_t block_piece(Method method, int ranks) {
  if (method == ring) return 512 * kKiB;
  return std::max(32 * kKiB, round_down(2 * kMiB / ranks, kCacheLine));
}

}  // namespace

void list_pieces(Peers& peers, const Exchange& exchange, size_t at, size_t piece) {
  auto& [sends, receives, inputs] = peers.lists();
  sends.clear();
  receives.clear();
  for (int distance = 1; distance < peers.size(); ++distance) {
    const int to = peers.ahead(distance);
    const Extent out = exchange.sends[to];
    if (at < out.bytes || (at == 0 && exchange.has_message(peers.rank(), to)))
      sends.push_back({to, out.slice(at, piece), out.bytes});
    const int from = peers.behind(distance);
    const Extent in = exchange.receives[from];
    if (at < in.bytes || (at == 0 && exchange.has_message(from, peers.rank())))
      receives.push_back({from, in.slice(at, piece), in.bytes});
  }
}

// Each step swaps the next piece of every extent. A piece that is to be reduced, or whose place is
// still being sent from, lands in scratch memory first.
Task pairwise(Peers& peers, const Exchange& exchange) {
  const int rank = peers.rank();
  const size_t longest = exchange.longest();
  const size_t piece = std::min(longest, block_piece(pairwise, peers.size()));
  std::vector<Transfer>& receives = peers.lists().receives;
  std::vector<const std::byte*>& inputs = peers.lists().inputs;
  inputs.resize(peers.size());
  for (size_t at = 0; at == 0 || at < longest; at += std::max<size_t>(piece, 1)) {
    list_pieces(peers, exchange, at, piece);
    for (Transfer& each : receives) {
      if (exchange.reduction ||
          exchange.receives[each.peer].data == exchange.sends[each.peer].data) {
        const Extent room = peers.scratch(Peers::Scratch::incoming, peers.size() * piece);
        each.extent.data = room.data + each.peer * piece;
      }
    }
    co_await peers.step(peers.lists().sends, receives);

    const Extent own = exchange.receives[rank].slice(at, piece);
    const std::byte* const mine = exchange.sends[rank].slice(at, piece).data;
    if (!exchange.reduction) {
      copy(own, mine);
      for (const Transfer& each : receives) {
        copy(exchange.receives[each.peer].slice(at, piece), each.extent.data);
      }
    } else if (own.bytes > 0) {
      inputs[rank] = mine;
      for (const Transfer& each : receives) inputs[each.peer] = each.extent.data;
      host_reduce(*exchange.reduction, inputs, own.data, own.bytes);
    }
  }
}

namespace {

// In the collectives that other algorithms take, the longest extent is the same on all ranks.
Task run_in_pieces(Method method, Peers& peers, const Exchange& exchange, size_t piece) {
  Exchange part = exchange;
  for (size_t at = 0, longest = exchange.longest(); at < longest; at += piece) {
    for (int peer = 0; peer < peers.size(); ++peer) {
      part.sends[peer] = exchange.sends[peer].slice(at, piece);
      part.receives[peer] = exchange.receives[peer].slice(at, piece);
    }
    co_await method(peers, part);
  }
}

// Ranks that disagree on the root might all only send, or all only wait. Round the ring, some two
// neighbours differ.
Task compare_roots_and_run(Method method, Peers& peers, const Exchange& exchange) {
  co_await peers.swap(peers.ahead(1), Extent(), peers.behind(1), Extent());
  co_await run_bounded(method, peers, exchange);
}

}  // namespace

Task run_bounded(Method method, Peers& peers, const Exchange& exchange) {
  if (method == pairwise || peers.size() == 1) return pairwise(peers, exchange);
  const size_t piece = block_piece(method, peers.size()) *
                       (contains(kOneVector, exchange.signature.collective) ? peers.size() : 1);
  return exchange.longest() <= piece ? method(peers, exchange)
                                     : run_in_pieces(method, peers, exchange, piece);
}

Task solve(Method method, Peers& peers, const Exchange& exchange) {
  const bool compares =
      contains(kRooted, exchange.signature.collective) && !exchange.continues && peers.size() > 1;
  return (compares ? compare_roots_and_run : run_bounded)(method, peers, exchange);
}

}  // namespace tutti::ucx
