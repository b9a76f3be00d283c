// Bcast, reduce, gather and scatter along a tree.
#include <vector>

#include "tl/ucx/algorithms.h"
#include "tl/ucx/partial.h"

namespace tutti::ucx {
namespace {

constexpr int kRadix = 4;

// A rank's place in a k-nomial tree. A subtree is a run of ranks round the ring, from its own root.
struct Tree {
  struct Child {
    int distance;
    int ranks;  // in its subtree
  };

  Tree(const Peers& peers, int root) {
    const int place = peers.behind(root);
    int span = 1;
    while (span < peers.size() && place % (span * kRadix) == 0) span *= kRadix;
    ranks = std::min(span, peers.size() - place);
    if (place > 0) parent = peers.behind(place % (span * kRadix));
    for (int stride = span / kRadix; stride > 0; stride /= kRadix) {
      for (int distance = (kRadix - 1) * stride; distance > 0; distance -= stride) {
        if (distance < ranks) children.push_back({distance, std::min(stride, ranks - distance)});
      }
    }
  }

  int ranks;  // in this rank's subtree
  int parent = -1;
  std::vector<Child> children;  // the deepest subtrees first
};

Task tree_bcast(Peers& peers, const Tree& tree, const Exchange& exchange) {
  const Extent vector = exchange.receives[exchange.signature.root];
  if (tree.parent >= 0) {
    co_await peers.receive(tree.parent, vector);
  } else {
    copy(vector, exchange.sends[peers.rank()].data);
  }
  std::vector<Transfer> sends;
  sends.reserve(tree.children.size());
  for (const auto child : tree.children) sends.push_back({peers.ahead(child.distance), vector});
  co_await peers.step(sends, Transfers());
}

Task tree_reduce(Peers& peers, const Tree& tree, const Exchange& exchange) {
  const Partials partials(*exchange.reduction, peers.size());
  const Extent input = exchange.sends[exchange.signature.root];
  const Extent work = peers.scratch(Peers::Scratch::work, partials.widened(input.bytes));
  const Extent theirs = peers.scratch(Peers::Scratch::incoming, work.bytes);
  Extent sum = partials.widen(input, work.data);
  for (size_t i = tree.children.size(); i-- > 0; sum = work) {
    co_await peers.receive(peers.ahead(tree.children[i].distance), theirs);
    partials.combine(sum.data, theirs.data, work);
  }
  if (tree.parent >= 0) {
    co_await peers.send(tree.parent, sum);
  } else {
    partials.finish(sum.data, exchange.receives[peers.rank()]);
  }
}

// Each edge carries the blocks of the subtree below it.
Task tree_gather_or_scatter(Peers& peers, const Tree& tree, const Exchange& exchange) {
  const bool gathers = exchange.signature.collective == TUTTI_GATHER;
  const Extent own = (gathers ? exchange.sends : exchange.receives)[exchange.signature.root];
  const Extent held = peers.scratch(Peers::Scratch::work, tree.ranks * own.bytes);
  const auto run = [&](int first, int ranks) {
    return held.slice(first * own.bytes, ranks * own.bytes);
  };
  std::vector<Transfer> below;
  below.reserve(tree.children.size());
  for (const auto child : tree.children) {
    below.push_back({peers.ahead(child.distance), run(child.distance, child.ranks)});
  }
  const int blocks_at_root = tree.parent < 0 ? peers.size() : 0;
  if (gathers) {
    copy(run(0, 1), own.data);
    co_await peers.step(Transfers(), below);
    if (tree.parent >= 0) {
      co_await peers.send(tree.parent, held);
    }
    for (int i = 0; i < blocks_at_root; ++i)
      copy(exchange.receives[peers.ahead(i)], run(i, 1).data);
  } else {
    for (int i = 0; i < blocks_at_root; ++i) copy(run(i, 1), exchange.sends[peers.ahead(i)].data);
    if (tree.parent >= 0) {
      co_await peers.receive(tree.parent, held);
    }
    co_await peers.step(below, Transfers());
    copy(own, held.data);
  }
}

// Not `knomial` itself: in a unity build, g++ 14 crashes on a public coroutine that holds a Tree.
Task walk_tree(Peers& peers, const Exchange& exchange) {
  const Tree tree(peers, exchange.signature.root);
  const int collective = exchange.signature.collective;
  const auto walk = collective == TUTTI_BCAST    ? tree_bcast
                    : collective == TUTTI_REDUCE ? tree_reduce
                                                 : tree_gather_or_scatter;
  co_await walk(peers, tree, exchange);
}

}  // namespace

int knomial_parent(const Peers& peers, int root) { return Tree(peers, root).parent; }

Task knomial(Peers& peers, const Exchange& exchange) { return walk_tree(peers, exchange); }

}  // namespace tutti::ucx
