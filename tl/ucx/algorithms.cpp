// The algorithms that go round the ring of ranks, or across a hypercube.
#include "tl/ucx/algorithms.h"

#include <bit>
#include <vector>

#include "support/arithmetic.h"
#include "tl/ucx/partial.h"

namespace tutti::ucx {
namespace {

using Scratch = Peers::Scratch;
using Blocks = std::span<const Extent>;  // by rank

// A vector as one block a rank.
std::vector<Extent> shares_of(Extent vector, const Exchange& exchange, int ranks) {
  const size_t share =
      round_up(divide_up(vector.bytes, ranks), kTypeSizes[exchange.signature.type]);
  std::vector<Extent> shares(ranks);
  for (int rank = 0; rank < ranks; ++rank) shares[rank] = vector.slice(rank * share, share);
  return shares;
}

// Room for all blocks end to end, from this rank's onwards, so that any run of them is one message.
class Rotated {
 public:
  template <class BytesOf>
  Rotated(Peers& peers, BytesOf bytes_of) : starts_(peers.size() + 1) {
    for (int i = 0; i < peers.size(); ++i) starts_[i + 1] = starts_[i] + bytes_of(peers.ahead(i));
    data_ = peers.scratch(Scratch::work, starts_.back()).data;
  }
  Extent run(int first, int count = 1) const {
    return {data_ + starts_[first], starts_[first + count] - starts_[first]};
  }

 private:
  std::vector<size_t> starts_;
  std::byte* data_;
};

// Whether each block begins where the one before it ends.
bool lie_end_to_end(Blocks blocks) {
  const std::byte* next = bounds(blocks).data;
  for (const Extent each : blocks) {
    if (each.bytes > 0 && each.data != next) return false;
    next += each.bytes;
  }
  return true;
}

size_t bytes_in(Blocks blocks) {
  size_t sum = 0;
  for (const Extent each : blocks) sum += each.bytes;
  return sum;
}

bool is_hypercube(const Peers& peers) {
  return std::has_single_bit(static_cast<unsigned>(peers.size()));
}

// The allgathers begin with this rank's block in place.

// Each step passes on the block that the step before received.
Task ring_allgather(Peers& peers, Blocks out) {
  for (int step = 0; step < peers.size() - 1; ++step) {
    co_await peers.swap(peers.ahead(1), out[peers.behind(step)], peers.behind(1),
                        out[peers.behind(step + 1)]);
  }
}

// Each step swaps all that a rank holds for as much again. That run never wraps round, so it can
// stay where the caller has it.
Task hypercube_allgather(Peers& peers, Blocks out) {
  const int rank = peers.rank();
  const bool in_place = lie_end_to_end(out);
  std::byte* const all =
      (in_place ? bounds(out) : peers.scratch(Scratch::work, bytes_in(out))).data;
  Extent held{all + bytes_in(out.first(rank)), out[rank].bytes};
  copy(held, out[rank].data);
  for (int bit = 1; bit < peers.size(); bit *= 2) {
    const int partner = rank ^ bit;
    const size_t bytes = bytes_in(out.subspan(partner & -bit, bit));
    const Extent theirs{partner < rank ? held.data - bytes : held.data + held.bytes, bytes};
    co_await peers.swap(partner, held, partner, theirs);
    held = {std::min(held.data, theirs.data), held.bytes + bytes};
  }
  if (in_place) co_return;
  for (const Extent each : out) copy(each, std::exchange(held.data, held.data + each.bytes));
}

// The same for any number of ranks: each step doubles the run of blocks from a rank's own onwards.
Task rotating_allgather(Peers& peers, Blocks out) {
  const Rotated held(peers, [&](int rank) { return out[rank].bytes; });
  copy(held.run(0), out[peers.rank()].data);
  for (int have = 1; have < peers.size(); have *= 2) {
    const int more = std::min(have, peers.size() - have);
    co_await peers.swap(peers.behind(have), held.run(0, more), peers.ahead(have),
                        held.run(have, more));
  }
  for (int i = 1; i < peers.size(); ++i) copy(out[peers.ahead(i)], held.run(i).data);
}

Task bruck_allgather(Peers& peers, Blocks out) {
  return (is_hypercube(peers) ? hypercube_allgather : rotating_allgather)(peers, out);
}

Task direct_allgather(Peers& peers, Blocks out) {
  Exchange all;
  all.signature.collective = TUTTI_ALLGATHERV;
  all.sends.assign(peers.size(), out[peers.rank()]);
  all.receives.assign(out.begin(), out.end());
  co_await pairwise(peers, all);
}

// The reduce-scatters write `own` last, so it may be this rank's block of `in`.

// A block's partial result goes once round the ring, and ends at its owner.
Task ring_reduce_scatter(Peers& peers, const ReduceSpec& reduction, Blocks in, Extent own) {
  const Partials partials(reduction, peers.size());
  const size_t most = partials.widened(std::ranges::max(in, {}, &Extent::bytes).bytes);
  std::byte* const work = peers.scratch(Scratch::work, most).data;
  std::byte* const incoming = peers.scratch(Scratch::incoming, most).data;
  Extent sum = partials.widen(in[peers.behind(1)], work);
  for (int step = 2; step <= peers.size(); ++step) {
    const Extent block = in[peers.behind(step)];
    const Extent theirs{incoming, partials.widened(block.bytes)};
    co_await peers.swap(peers.ahead(1), sum, peers.behind(1), theirs);
    const bool ends_here = step == peers.size() && partials.are_elements();
    sum = ends_here ? own : Extent{work, theirs.bytes};
    partials.combine(theirs.data, partials.widen(block, work).data, sum);
  }
  partials.finish(sum.data, own);
}

// Each step hands on the half of the blocks that the partner's side keeps. The first reads the
// caller's input and the last writes its output, where those are partial results as they stand.
Task hypercube_reduce_scatter(Peers& peers, const ReduceSpec& reduction, Blocks in, Extent own) {
  const Partials partials(reduction, peers.size());
  const size_t whole = partials.widened(bytes_in(in));
  std::byte* const work = peers.scratch(Scratch::work, whole).data;
  const bool in_place = partials.are_elements() && lie_end_to_end(in);
  std::byte* const first = in_place ? bounds(in).data : work;
  for (size_t i = 0, at = 0; !in_place && i < in.size(); at += partials.widened(in[i++].bytes)) {
    const Extent widened = partials.widen(in[i], work + at);
    copy({work + at, widened.bytes}, widened.data);
  }
  Extent sums{first, whole};
  for (int bit = peers.size() / 2; bit > 0; bit /= 2) {
    const int partner = peers.rank() ^ bit;
    const size_t cut = partials.widened(bytes_in(in.subspan(partner & -2 * bit, bit)));
    Extent kept{sums.data, cut};
    Extent given{sums.data + cut, sums.bytes - cut};
    if (partner < peers.rank()) std::swap(kept, given);
    const Extent theirs = peers.scratch(Scratch::incoming, kept.bytes);
    co_await peers.swap(partner, given, partner, theirs);
    const bool is_input = in_place && bit == peers.size() / 2;
    sums = bit == 1 && partials.are_elements() ? own : is_input ? Extent{work, kept.bytes} : kept;
    partials.combine(theirs.data, kept.data, sums);
  }
  partials.finish(sums.data, own);
}

// The same with partners round the ring, so that a size which is no power of two costs no step.
Task rotating_reduce_scatter(Peers& peers, const ReduceSpec& reduction, Blocks in, Extent own) {
  const Partials partials(reduction, peers.size());
  const Rotated sums(peers, [&](int rank) { return partials.widened(in[rank].bytes); });
  for (int i = 0; i < peers.size(); ++i) {
    copy(sums.run(i), partials.widen(in[peers.ahead(i)], sums.run(i).data).data);
  }
  for (int left = peers.size(); left > 1; left -= left / 2) {
    const int kept = left - left / 2;
    const Extent near = sums.run(0, left / 2);
    const Extent theirs = peers.scratch(Scratch::incoming, near.bytes);
    co_await peers.swap(peers.ahead(kept), sums.run(kept, left / 2), peers.behind(kept), theirs);
    partials.combine(theirs.data, near.data, near);
  }
  partials.finish(sums.run(0).data, own);
}

Task direct_reduce_scatter(Peers& peers, const ReduceSpec& reduction, Blocks in, Extent own) {
  Exchange all;
  all.signature.collective = TUTTI_REDUCE_SCATTERV;
  all.sends.assign(in.begin(), in.end());
  all.receives.assign(peers.size(), own);
  all.reduction = reduction;
  co_await pairwise(peers, all);
}

// Moves each rank's `own` share to or from its place among the root's `shares`.
Task meet_root(Peers& peers, int root, bool gathers, Blocks shares, Extent own) {
  if (peers.rank() != root) {
    Task alone = gathers ? peers.send(root, own) : peers.receive(root, own);
    co_await alone;
    co_return;
  }
  std::vector<Transfer> others;
  for (int i = 1; i < peers.size(); ++i) others.push_back({peers.ahead(i), shares[peers.ahead(i)]});
  const Transfers sends = gathers ? Transfers() : others;
  const Transfers receives = gathers ? others : Transfers();
  co_await peers.step(sends, receives);
}

using ReduceScatter = Task (*)(Peers&, const ReduceSpec&, Blocks, Extent);
using Allgather = Task (*)(Peers&, Blocks);

// One rank alone finishes each element, so all ranks get the same bits.
Task reduce_by_shares(Peers& peers, const Exchange& exchange, ReduceScatter reduce_scatter,
                      Allgather allgather) {
  const int rank = peers.rank();
  const int root = exchange.signature.root;
  const int collective = exchange.signature.collective;
  if (collective != TUTTI_ALLREDUCE && collective != TUTTI_REDUCE) {
    co_await reduce_scatter(peers, *exchange.reduction, exchange.sends, exchange.receives[rank]);
    co_return;
  }
  const std::vector<Extent> in = shares_of(exchange.sends[root], exchange, peers.size());
  const std::vector<Extent> out = shares_of(exchange.receives[root], exchange, peers.size());
  const bool has_output = collective == TUTTI_ALLREDUCE || rank == root;
  const Extent own = has_output ? out[rank] : peers.scratch(Scratch::share, in[rank].bytes);
  co_await reduce_scatter(peers, *exchange.reduction, in, own);
  if (collective == TUTTI_ALLREDUCE) {
    co_await allgather(peers, out);
  } else {
    co_await meet_root(peers, root, true, out, own);
  }
}

Task gather_all(Peers& peers, const Exchange& exchange, Allgather allgather) {
  copy(exchange.receives[peers.rank()], exchange.sends[peers.rank()].data);
  co_await allgather(peers, exchange.receives);
}

// A block travels the binary digits of the distance to its rank, one digit a step.
Task bruck_alltoall(Peers& peers, const Exchange& exchange) {
  const int size = peers.size();
  const size_t block = exchange.sends[0].bytes;
  const Rotated held(peers, [&](int /*rank*/) { return block; });
  for (int i = 0; i < size; ++i) copy(held.run(i), exchange.sends[peers.ahead(i)].data);
  std::byte* const out = peers.scratch(Scratch::share, size / 2 * block).data;
  std::byte* const in = peers.scratch(Scratch::incoming, size / 2 * block).data;
  for (int digit = 1; digit < size; digit *= 2) {
    const auto for_each_run = [&](auto visit) {
      size_t at = 0;
      for (int first = digit; first < size; first += 2 * digit) {
        const Extent run = held.run(first, std::min(digit, size - first));
        visit(run, std::exchange(at, at + run.bytes));
      }
      return at;
    };
    const size_t bytes =
        for_each_run([&](Extent run, size_t at) { copy({out + at, run.bytes}, run.data); });
    co_await peers.swap(peers.ahead(digit), Extent{out, bytes}, peers.behind(digit),
                        Extent{in, bytes});
    for_each_run([&](Extent run, size_t at) { copy(run, in + at); });
  }
  for (int i = 0; i < size; ++i) copy(exchange.receives[peers.behind(i)], held.run(i).data);
}

}  // namespace

// Each rank beyond the largest power of two has one within it stand in. Both partners combine in
// the same order, which gives them the same bits.
Task recursive_doubling(Peers& peers, const Exchange& exchange) {
  const int rank = peers.rank();
  const int cube = static_cast<int>(std::bit_floor(static_cast<unsigned>(peers.size())));
  const Partials partials(*exchange.reduction, peers.size());
  const Extent output = exchange.receives[rank];
  const Extent work = peers.scratch(Scratch::work, partials.widened(output.bytes));
  const Extent theirs = peers.scratch(Scratch::incoming, work.bytes);
  Extent sum = partials.widen(exchange.sends[rank], work.data);
  if (rank >= cube) {
    co_await peers.send(rank - cube, sum);
    co_await peers.receive(rank - cube, output);
    co_return;
  }
  const bool stands_in = rank + cube < peers.size();
  if (stands_in) {
    co_await peers.receive(rank + cube, theirs);
    partials.combine(std::exchange(sum, work).data, theirs.data, work);
  }
  for (int bit = 1; bit < cube; bit *= 2, sum = work) {
    const int partner = rank ^ bit;
    co_await peers.swap(partner, sum, partner, theirs);
    const bool lower = rank < partner;
    partials.combine((lower ? sum : theirs).data, (lower ? theirs : sum).data, work);
  }
  partials.finish(sum.data, output);
  if (stands_in) {
    co_await peers.send(rank + cube, output);
  }
}

Task recursive_halving(Peers& peers, const Exchange& exchange) {
  return reduce_by_shares(peers, exchange,
                          is_hypercube(peers) ? hypercube_reduce_scatter : rotating_reduce_scatter,
                          bruck_allgather);
}

// A barrier is an allgather of nothing.
Task bruck(Peers& peers, const Exchange& exchange) {
  return exchange.signature.collective == TUTTI_ALLTOALL
             ? bruck_alltoall(peers, exchange)
             : gather_all(peers, exchange, bruck_allgather);
}

Task ring(Peers& peers, const Exchange& exchange) {
  return exchange.reduction ? reduce_by_shares(peers, exchange, ring_reduce_scatter, ring_allgather)
                            : gather_all(peers, exchange, ring_allgather);
}

Task scatter_allgather(Peers& peers, const Exchange& exchange) {
  const int root = exchange.signature.root;
  if (peers.rank() == root) copy(exchange.receives[root], exchange.sends[root].data);
  const std::vector<Extent> shares = shares_of(exchange.receives[root], exchange, peers.size());
  co_await meet_root(peers, root, false, shares, shares[peers.rank()]);
  co_await ring_allgather(peers, shares);
}

Task split(Peers& peers, const Exchange& exchange) {
  return reduce_by_shares(peers, exchange, direct_reduce_scatter, direct_allgather);
}

}  // namespace tutti::ucx
