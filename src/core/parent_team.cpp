#include "core/parent_team.h"

#include "core/health.h"

namespace tutti {

// A rank may destroy the parent as soon as it has begun the child, whose socket it opens a moment
// later. Across hosts, the child's own connections find a rank gone. Of several, one that did not
// destroy the parent is the cause, and the others may have given up because of it.
std::optional<int> ParentTeam::find_absent(Health& parent, Control& own) {
  constexpr int kSightings = 5;
  std::optional<int> found;
  for (int rank = 0; rank < std::ssize(members_); ++rank) {
    const bool gone = own.is_absent(rank) && parent.control_.has_left(members_[rank]);
    absences_[rank] = gone ? absences_[rank] + 1 : 0;
    if (absences_[rank] < kSightings) continue;
    const std::optional<Diary> diary = parent.journal_.read(members_[rank]);
    if (!diary || diary->state != Diary::kLeft) return rank;
    if (!found) found = rank;
  }
  return found;
}

void ParentTeam::check(const std::string& what, Control& own, std::optional<int> lost) {
  const std::scoped_lock lock(parent_->mutex);
  Health* const parent = parent_->health;
  if (!parent) return;
  if (need_ == kMustLast) {
    try {
      parent->listen();
      parent->check();
    } catch (const Error& error) {
      fail(error.status(), "{} is a split of a team that has failed: {}", what, error.what());
    }
  }
  if (const std::optional<int> absent = find_absent(*parent, own)) lost = absent;
  if (!lost || !parent->control_.has_left(members_[*lost])) return;
  fail(TUTTI_ERROR_PEER, "{} needs its parent's {}", what,
       parent->inquiry_.describe_lost(members_[*lost]));
}

}  // namespace tutti
