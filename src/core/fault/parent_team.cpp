#include "core/fault/parent_team.h"

#include "core/fault/team_status.h"

namespace tutti {

// A rank may destroy the parent as soon as it has begun the child, whose socket it opens a moment
// later. Across hosts, the child's own connections find a rank gone. Of several, one that did not
// destroy the parent is the cause, and the others may have given up because of it.
std::optional<int> ParentTeam::find_absent(Watchdog& parent, Oob& own) {
  constexpr int kSightings = 5;
  std::optional<int> found;
  for (int rank = 0; rank < std::ssize(members_); ++rank) {
    const bool gone = own.is_absent(rank) && parent.oob_.has_left(members_[rank]);
    absences_[rank] = gone ? absences_[rank] + 1 : 0;
    if (absences_[rank] < kSightings) continue;
    const std::optional<RankRecord> record = parent.recorder_.read(members_[rank]);
    if (!record || record->state != RankRecord::kLeft) return rank;
    if (!found) found = rank;
  }
  return found;
}

bool ParentTeam::lets_it_form() {
  const std::scoped_lock lock(parent_->mutex);
  Watchdog* const parent = parent_->watchdog;
  if (!parent || lifetime_ == kMustLast || parent->oob_.hosts() == 1 || parent->may_go_on_)
    return true;
  if (!survivors_) {
    parent->status_.listen();
    if (!parent->status_.failed()) return true;
    survivors_.emplace(parent->ask_for_survivors());
  }
  if (survivors_->poll()) parent->may_go_on_ = true;
  return parent->may_go_on_;
}

void ParentTeam::check(const std::string& what, Oob& own, std::optional<int> lost) {
  const std::scoped_lock lock(parent_->mutex);
  Watchdog* const parent = parent_->watchdog;
  if (!parent) return;
  if (lifetime_ == kMustLast) {
    try {
      parent->status_.listen();
      parent->status_.check();
    } catch (const Error& error) {
      fail(error.status(), "{} is a split of a team that has failed: {}", what, error.what());
    }
  }
  Survivors::check_not_left_behind(parent->oob_);
  if (const std::optional<int> absent = find_absent(*parent, own)) lost = absent;
  // One that the parent still has a connection to has not died, but cannot be reached anew.
  if (!lost || (!own.why_unreachable(*lost).empty() && !parent->oob_.has_left(members_[*lost], {})))
    return;
  fail(TUTTI_ERROR_PEER, "{} needs its parent's {}", what,
       parent->hang_report_.describe_lost(members_[*lost]));
}

}  // namespace tutti
