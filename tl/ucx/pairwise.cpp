// The algorithm that runs any Exchange, and the cutting of long calls for the others.
#include <vector>

#include "support/arithmetic.h"
#include "tl/ucx/algorithms.h"

namespace tutti::ucx {
namespace {

// The most of one rank's block that is worked on at a time.
size_t block_piece(int ranks) {
  return std::max(32 * kKiB, round_down(2 * kMiB / ranks, kCacheLine));
}

// Whether the collective has a message from one rank to the other, even where that is empty.
bool has_message(const Exchange& exchange, int from, int to) {
  const Signature& call = exchange.signature;
  if (exchange.continues) return false;
  if (contains(kOutOfRoot, call.collective)) return from == call.root;
  return !contains(kIntoRoot, call.collective) || to == call.root;
}

}  // namespace

// Each step swaps the next piece of every extent. A piece that is to be reduced, or whose place is
// still being sent from, lands in scratch memory first.
Task pairwise(Peers& peers, const Exchange& exchange) {
  const int rank = peers.rank();
  const size_t longest = exchange.longest();
  const size_t piece = std::min(longest, block_piece(peers.size()));
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
  std::vector<const std::byte*> inputs(exchange.reduction ? peers.size() : 0);
  for (size_t at = 0; at == 0 || at < longest; at += std::max<size_t>(piece, 1)) {
    sends.clear();
    receives.clear();
    for (int distance = 1; distance < peers.size(); ++distance) {
      const int to = peers.ahead(distance);
      const Extent out = exchange.sends[to];
      if (at < out.bytes || (at == 0 && has_message(exchange, rank, to))) {
        sends.push_back({to, out.slice(at, piece), out.bytes});
      }
      const int from = peers.behind(distance);
      const Extent in = exchange.receives[from];
      if (at >= in.bytes && (at > 0 || !has_message(exchange, from, rank))) continue;
      Extent place = in.slice(at, piece);
      if (exchange.reduction || in.data == exchange.sends[from].data) {
        place.data =
            peers.scratch(Peers::Scratch::incoming, peers.size() * piece).data + from * piece;
      }
      receives.push_back({from, place, in.bytes});
    }
    co_await peers.step(sends, receives);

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

Task solve(Method method, Peers& peers, const Exchange& exchange) {
  const int collective = exchange.signature.collective;
  // Ranks that disagree on the root might all only send, or all only wait. Round the ring, some
  // two neighbours differ.
  if (contains(kOutOfRoot | kIntoRoot, collective) && !exchange.continues && peers.size() > 1) {
    co_await peers.swap(peers.ahead(1), Extent(), peers.behind(1), Extent());
  }
  if (method == pairwise || peers.size() == 1) {
    co_await pairwise(peers, exchange);
    co_return;
  }

  // In the collectives that come this far, the longest extent is the same on all ranks.
  const size_t longest = exchange.longest();
  const size_t piece =
      block_piece(peers.size()) * (contains(kOneVector, collective) ? peers.size() : 1);
  if (longest <= piece) {
    co_await method(peers, exchange);
    co_return;
  }
  Exchange part = exchange;
  for (size_t at = 0; at < longest; at += piece) {
    for (int peer = 0; peer < peers.size(); ++peer) {
      part.sends[peer] = exchange.sends[peer].slice(at, piece);
      part.receives[peer] = exchange.receives[peer].slice(at, piece);
    }
    co_await method(peers, part);
  }
}

}  // namespace tutti::ucx
