#include "core/progress/block_budget.h"

#include <algorithm>
#include <map>

namespace tutti {

std::shared_ptr<BlockBudget> BlockBudget::of(int ordinal, int placement) {
  static auto* const budgets =
      new Guarded<std::map<std::pair<int, int>, std::weak_ptr<BlockBudget>>>;
  const auto all = budgets->lock();
  std::weak_ptr<BlockBudget>& known = (*all)[{ordinal, placement}];
  std::shared_ptr<BlockBudget> share = known.lock();
  if (!share) known = share = std::make_shared<BlockBudget>();
  return share;
}

// A graph may be launched on any stream.
BlockBudget::Lease* BlockBudget::reusable_for(const Claim& claim) {
  Lease* best = nullptr;
  for (Lease& each : leases_) {
    const bool same_stream = !claim.captured && !each.replayed && each.stream == claim.stream;
    if (!each.competes_with(claim) || (each.end != claim.end && !same_stream)) continue;
    if (!best || each.blocks > best->blocks) best = &each;
  }
  return best;
}

// One block is kept back for `in_last_block`.
int BlockBudget::room_for(const Claim& claim, const Lease* own) const {
  int free = claim.capacity;
  for (const Lease& each : leases_) {
    if (&each != own && each.competes_with(claim)) free -= each.blocks;
  }
  if (claim.ungated) return std::clamp(free, 0, claim.wanted);
  if (free <= 1) return 0;
  return 2 * free >= 3 * claim.wanted ? claim.wanted : std::max(1, free / 3);
}

void BlockBudget::drop_ended() {
  std::erase_if(leases_, [](const Lease& each) { return !each.replayed && each.end->reached(); });
  // A graph's has ended once nothing but leases holds its `end`.
  for (size_t i = leases_.size(); i-- > 0;) {
    const Lease& each = leases_[i];
    if (each.replayed && each.end.use_count() == std::ranges::count(leases_, each.end, &Lease::end))
      leases_.erase(leases_.begin() + static_cast<ptrdiff_t>(i));
  }
}

int BlockBudget::lease(const Claim& claim) {
  const std::scoped_lock lock(mutex_);
  Lease* own = reusable_for(claim);
  int blocks = own ? own->blocks : 0;
  if (blocks < claim.wanted) {
    if (room_for(claim, own) < claim.wanted) {
      drop_ended();
      own = reusable_for(claim);
    }
    blocks = std::max({own ? own->blocks : 0, room_for(claim, own), claim.captured ? 1 : 0});
  }
  if (blocks == 0) return 0;
  if (!own) own = &leases_.emplace_back(Lease{.green = claim.green, .ungated = claim.ungated});
  if (own->end != claim.end) own->end = claim.end;
  own->stream = claim.stream;
  own->blocks = blocks;
  if (claim.captured && !own->replayed) {
    // A team's graphs have one lease, or each would take the other's `end` for a sign that the
    // team lives. A smaller one now lasts until its eager work ends, and no stream shares it.
    for (Lease& each : leases_) {
      if (!each.replayed || each.end != claim.end || !each.competes_with(claim)) continue;
      each.replayed = false;
      each.stream = UINT64_MAX;
    }
    own->replayed = true;
  }
  return std::min(blocks, claim.wanted);
}

}  // namespace tutti
