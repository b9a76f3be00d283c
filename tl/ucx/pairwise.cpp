// The algorithm that runs any Exchange, and the cutting of long calls for the others.
#include <vector>

#include "support/arithmetic.h"
#include "tl/ucx/algorithms.h"

namespace tutti::ucx {
namespace {

// The most of one rank's block that is worked on at a time, so that it stays in the cache. A ring
// holds one block at a time, and the others may hold all.
size_t block_piece(Method method, const Exchange& exchange, int ranks) {
  if (method == ring) return exchange.reduction ? 512 * kKiB : kMiB;
  return std::max(32 * kKiB, round_down(2 * kMiB / ranks, kCacheLine));
}

// A piece that is to be reduced, or whose place is still being sent from, lands in scratch memory
// first.
inline void divert_receives(Peers& peers, size_t piece, bool reduces, const auto& is_in_place) {
  for (Transfer& each : peers.lists().receives) {
    if (!reduces && !is_in_place(each.peer)) continue;
    const Extent room = peers.scratch(Peers::Scratch::incoming, peers.size() * piece);
    each.extent.data = room.data + each.peer * piece;
  }
}

// After a step: `mine` is this rank's piece for itself, and `place_of` a rank's in the output.
inline void finish_piece(Peers& peers, const std::optional<ReduceSpec>& reduction,
                         const std::byte* mine, const auto& place_of) {
  auto& [sends, receives, inputs] = peers.lists();
  const Extent own = place_of(peers.rank());
  if (!reduction) {
    copy(own, mine);
    for (const Transfer& each : receives) copy(place_of(each.peer), each.extent.data);
  } else if (own.bytes > 0) {
    inputs.resize(peers.size());
    inputs[peers.rank()] = mine;
    for (const Transfer& each : receives) inputs[each.peer] = each.extent.data;
    host_reduce(*reduction, inputs, own.data, own.bytes);
  }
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

// Each step swaps the next piece of every extent.
Task pairwise(Peers& peers, const Exchange& exchange) {
  const size_t longest = exchange.longest();
  const size_t piece = std::min(longest, block_piece(pairwise, exchange, peers.size()));
  for (size_t at = 0; at == 0 || at < longest; at += std::max<size_t>(piece, 1)) {
    list_pieces(peers, exchange, at, piece);
    divert_receives(peers, piece, exchange.reduction.has_value(), [&](int peer) {
      return exchange.receives[peer].data == exchange.sends[peer].data;
    });
    co_await peers.step(peers.lists().sends, peers.lists().receives);
    finish_piece(peers, exchange.reduction, exchange.sends[peers.rank()].slice(at, piece).data,
                 [&](int peer) { return exchange.receives[peer].slice(at, piece); });
  }
}

void list_whole_call(Peers& peers, const EvenCall& call) {
  auto& [sends, receives, inputs] = peers.lists();
  sends.resize(peers.size() - 1);
  receives.resize(peers.size() - 1);
  for (int distance = 1; distance < peers.size(); ++distance) {
    sends[distance - 1] = {peers.ahead(distance), call.send(peers.ahead(distance))};
    receives[distance - 1] = {peers.behind(distance), call.receive(peers.behind(distance))};
  }
  divert_receives(peers, call.longest, call.key.reduction.has_value(),
                  [&](int peer) { return call.receive(peer).data == call.send(peer).data; });
}

void finish_whole_call(Peers& peers, const EvenCall& call) {
  finish_piece(peers, call.key.reduction, call.send(peers.rank()).data,
               [&](int peer) { return call.receive(peer); });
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
  const size_t piece = block_piece(method, exchange, peers.size()) *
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
