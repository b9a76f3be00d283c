#include "tl/hier/plan.h"

#include <algorithm>
#include <utility>

#include "core/ops/mismatch.h"

namespace tutti::hier {
namespace {

// Below this, a further rail costs more in messages than it saves in bytes.
constexpr size_t kLeastShare = 4 * kKiB;
// A deeper pipeline would hide little more.
constexpr size_t kMaxChunks = 16;

// Alike on all ranks of a step, as their blocks lie at the same offsets.
bool is_even(std::span<const Extent> blocks) {
  const auto breaks = [](Extent a, Extent b) { return b != Extent{a.data + a.bytes, a.bytes}; };
  return std::ranges::adjacent_find(blocks, breaks) == blocks.end();
}

// Inputs are scaled as they first meet. That also keeps a small float's average from overflowing.
tutti_op_t op_in(Phase phase, tutti_op_t op) {
  if (op != TUTTI_AVG && op != TUTTI_SCALED_SUM) return op;
  return phase == Phase::across ? TUTTI_SUM : TUTTI_SCALED_SUM;
}

}  // namespace

Plan::Plan(const TeamFacts& facts, int rank, size_t piece, std::span<const int> nics)
    : nodes_(facts.nodes),
      node_by_rank_(facts.node_by_rank),
      rank_(rank),
      node_(facts.node_of(rank)),
      piece_(piece) {
  for (int each = 0; each < facts.size; ++each) nodes_[facts.node_of(each)].push_back(each);
  for (std::vector<int>& ranks : nodes_) {
    if (!nics.empty()) std::ranges::stable_sort(ranks, {}, [&](int each) { return nics[each]; });
  }
  local_ = static_cast<int>(std::ranges::find(node(), rank) - node().begin());
  rails_ = static_cast<int>(std::ranges::min(nodes_, {}, &std::vector<int>::size).size());
  for (int k = 0; k < facts.nodes; ++k) {
    for (Row row{k, 0}; owner(row, 0) >= 0; ++row.layer) rows_.push_back(row);
  }
  std::ranges::sort(rows_, {}, [](Row row) { return std::pair(row.layer, row.node); });
}

std::vector<int> Plan::rail() const {
  std::vector<int> ranks;
  for (int k = 0; local_ < rails_ && k < std::ssize(nodes_); ++k)
    ranks.push_back(nodes_[k][local_]);
  return ranks;
}

EnumSet Plan::rail_collectives() {
  return kCollectives | set_of(TUTTI_ALLGATHERV, TUTTI_REDUCE_SCATTERV);
}

EnumSet Plan::node_collectives() const {
  const EnumSet layered = std::ssize(node()) > rails_ ? set_of(TUTTI_ALLTOALLV) : 0;
  return (rail_collectives() & ~set_of(TUTTI_ALLREDUCE)) | layered;
}

ReduceSet Plan::reductions_from(const ReduceSet& within, const ReduceSet& across) {
  ReduceSet both;
  for (const auto [type, op, scale] : kAllReductions.list()) {
    if (within.has({type, op_in(Phase::inward, op)}) &&
        across.has({type, op_in(Phase::across, op)}))
      both.ops[type] |= set_of(op);
  }
  return both;
}

void Plan::begin(const Exchange& call, std::byte* scratch) {
  call_ = &call;
  scratch_ = scratch;
  const size_t bytes = call.longest();
  if (call.signature.collective == TUTTI_REDUCE_SCATTER) {
    chunk_ = round_down(kScratchBytes / 2 / rows_.size(), kCacheLine);
  } else if (call.signature.collective == TUTTI_ALLGATHER) {
    chunk_ = round_up(std::max(piece_ / 2, bytes / kMaxChunks), kLeastShare);
  } else {
    chunk_ = round_up(std::max(piece_ * rails_, bytes / kMaxChunks), kLeastShare * rails_);
  }
  chunks_ = std::max<size_t>(1, divide_up(bytes, chunk_));
}

int Plan::steps(Phase phase) const {
  const int collective = call_->signature.collective;
  const bool gathers = collective == TUTTI_ALLGATHER;
  const bool has_blocks = gathers || collective == TUTTI_REDUCE_SCATTER;
  if (phase == Phase::across) return local_ >= rails_ ? 0 : has_blocks ? rows_.back().layer + 1 : 1;
  return has_blocks && gathers == (phase == Phase::outward) ? static_cast<int>(rows_.size()) : 1;
}

int Plan::owner(Row row, int rail) const {
  const int place = row.layer * rails_ + rail;
  return rail < rails_ && place < std::ssize(nodes_[row.node]) ? nodes_[row.node][place] : -1;
}

Extent Plan::block(std::span<const Extent> blocks, Row row, int rail, size_t chunk) const {
  const int rank = owner(row, rail);
  return rank < 0 ? Extent{} : part(blocks[rank], chunk);
}

// What one rail carries of a chunk of a vector.
Extent Plan::share(Extent whole, size_t chunk, int rail) const {
  const Extent all = part(whole, chunk);
  const size_t each = std::max(kLeastShare, round_up(divide_up(all.bytes, rails_), kCacheLine));
  return all.slice(rail * each, each);
}

// Where this rank holds its node's sum for the row's block on its rail.
Extent Plan::slot(Row row, size_t chunk) const {
  const size_t bytes = block(call_->sends, row, local_, chunk).bytes;
  if (bytes == 0) return {};
  const auto key = [](Row each) { return std::pair(each.layer, each.node); };
  const size_t place = std::ranges::lower_bound(rows_, key(row), {}, key) - rows_.begin();
  return {scratch_ + chunk % 2 * (kScratchBytes / 2) + place * bytes, bytes};
}

void Plan::sign(Exchange& step, tutti_collective_t collective, int root) const {
  step.signature =
      step_of(call_->signature, collective, root, step.reduction ? step.reduction->op : TUTTI_SUM);
}

void Plan::add_reduction(Exchange& step, Phase phase) const {
  const auto [type, op, scale] = *call_->reduction;
  step.reduction = {
      type, op_in(phase, op),
      op == TUTTI_AVG ? scale_of_average(static_cast<int>(node_by_rank_.size())) : scale};
}

// With no `input`, it is in place.
template <class BlockOf>
void Plan::allgather(Exchange& step, int own, Extent input, BlockOf block_of) const {
  for (int i = 0; i < std::ssize(step.receives); ++i) step.receives[i] = block_of(i);
  std::ranges::fill(step.sends, input.data ? input : step.receives[own]);
  sign(step, is_even(step.receives) ? TUTTI_ALLGATHER : TUTTI_ALLGATHERV);
}

template <class BlockOf>
void Plan::reduce_scatter(Exchange& step, Phase phase, Extent output, BlockOf block_of) const {
  for (int i = 0; i < std::ssize(step.sends); ++i) step.sends[i] = block_of(i);
  std::ranges::fill(step.receives, output);
  add_reduction(step, phase);
  sign(step, is_even(step.sends) ? TUTTI_REDUCE_SCATTER : TUTTI_REDUCE_SCATTERV);
}

void Plan::bcast(Exchange& step, int own, int root, Extent input, Extent output) const {
  if (own == root) std::ranges::fill(step.sends, input);
  step.receives[root] = output;
  sign(step, TUTTI_BCAST, root);
}

// Each node gathers its own blocks, the rails swap them, and each node shares what came.
bool Plan::step_of_allgather(Phase phase, size_t chunk, int index, Exchange& step) const {
  const std::span<const Extent> out = call_->receives;
  if (phase == Phase::inward) {
    allgather(step, local_, part(call_->sends[rank_], chunk),
              [&](int i) { return part(out[node()[i]], chunk); });
  } else if (phase == Phase::across) {
    allgather(step, node_, {}, [&](int k) { return block(out, {k, index}, local_, chunk); });
  } else {
    allgather(step, local_, {}, [&](int j) { return block(out, rows_[index], j, chunk); });
  }
  return phase != Phase::outward || rows_[index].node != node_;
}

// Each node reduces a share for each rail, the rails reduce those, and each node shares the
// results.
bool Plan::step_of_allreduce(Phase phase, size_t chunk, Exchange& step) const {
  const auto in = [&](int j) { return share(call_->sends[0], chunk, j); };
  const auto out = [&](int j) { return share(call_->receives[0], chunk, j); };
  if (phase == Phase::inward) {
    reduce_scatter(step, phase, out(local_), in);
  } else if (phase == Phase::across) {
    std::ranges::fill(step.sends, out(local_));
    std::ranges::fill(step.receives, out(local_));
    add_reduction(step, phase);
    sign(step, TUTTI_ALLREDUCE);
  } else {
    allgather(step, local_, {}, out);
  }
  return true;
}

// The root's node gets all, each rail takes a share from there, and the other nodes share those.
bool Plan::step_of_bcast(Phase phase, size_t chunk, Exchange& step) const {
  const int root = call_->signature.root;
  const int home = node_by_rank_[root];
  const auto out = [&](int j) { return share(call_->receives[root], chunk, j); };
  if (phase == Phase::across) {
    bcast(step, node_, home, out(local_), out(local_));
  } else if (phase == Phase::inward && home != node_) {
    // Its ranks compare their calls before they choose rails by them.
    sign(step, TUTTI_BARRIER);
    return chunk == 0;
  } else if (phase == Phase::outward && home == node_) {
    return false;
  } else if (phase == Phase::inward) {
    bcast(step, local_, static_cast<int>(std::ranges::find(node(), root) - node().begin()),
          part(call_->sends[root], chunk), part(call_->receives[root], chunk));
  } else {
    allgather(step, local_, {}, out);
  }
  return true;
}

// Each node reduces every block, and the rails reduce those sums. The first layer then has its
// results, and hands the other layers theirs.
bool Plan::step_of_reduce_scatter(Phase phase, size_t chunk, int index, Exchange& step) const {
  const Extent output = part(call_->receives[rank_], chunk);
  if (phase == Phase::inward) {
    reduce_scatter(step, phase, slot(rows_[index], chunk),
                   [&](int j) { return block(call_->sends, rows_[index], j, chunk); });
  } else if (phase == Phase::across) {
    reduce_scatter(step, phase, index == 0 ? output : slot({node_, index}, chunk),
                   [&](int k) { return slot({k, index}, chunk); });
  } else {
    for (int i = rails_ + local_; local_ < rails_ && i < std::ssize(node()); i += rails_) {
      step.sends[i] = slot({node_, i / rails_}, chunk);
    }
    if (local_ >= rails_) step.receives[local_ % rails_] = output;
    sign(step, TUTTI_ALLTOALLV);
    return std::ssize(node()) > rails_;
  }
  return true;
}

bool Plan::describe(Phase phase, size_t chunk, int index, Exchange& step) const {
  const size_t size = phase == Phase::across ? nodes_.size() : node().size();
  step.sends.assign(size, {});
  step.receives.assign(size, {});
  step.reduction.reset();
  bool takes_part = false;
  switch (call_->signature.collective) {
    case TUTTI_ALLGATHER: takes_part = step_of_allgather(phase, chunk, index, step); break;
    case TUTTI_ALLREDUCE: takes_part = step_of_allreduce(phase, chunk, step); break;
    case TUTTI_BCAST: takes_part = step_of_bcast(phase, chunk, step); break;
    case TUTTI_REDUCE_SCATTER:
      takes_part = step_of_reduce_scatter(phase, chunk, index, step);
      break;
    default:
      sign(step, TUTTI_BARRIER);
      return phase != Phase::outward || std::ssize(node()) > rails_;
  }
  // The first rail runs even with no data, so that the nodes compare their calls.
  return takes_part && (phase != Phase::across || step.longest() > 0 || local_ + index == 0);
}

}  // namespace tutti::hier
