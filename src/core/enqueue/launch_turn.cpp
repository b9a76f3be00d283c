#include "core/enqueue/launch_turn.h"

#include <algorithm>
#include <random>
#include <vector>

#include "support/lock.h"
#include "support/os.h"

namespace tutti {
namespace {

struct Turns {
  uint64_t clock = 0;
  std::mt19937_64 lots{random_word()};
  std::vector<const LaunchTurn::Place*> places;
};

// Never destroyed, as a progress thread may outlive main.
Guarded<Turns>& all_turns() {
  static auto* const turns = new Guarded<Turns>;
  return *turns;
}

}  // namespace

LaunchTurn::LaunchTurn() {
  const auto turns = all_turns().lock();
  place_ = {++turns->clock, turns->lots()};
  turns->places.push_back(&place_);
}

LaunchTurn::~LaunchTurn() { std::erase(all_turns().lock()->places, &place_); }

void LaunchTurn::settle(Place place) {
  const auto turns = all_turns().lock();
  place_ = place;
  turns->clock = std::max(turns->clock, place[0]);
}

// A proposal can only grow, and any new one is later than this place.
bool LaunchTurn::has_come() const {
  const auto turns = all_turns().lock();
  return std::ranges::none_of(turns->places, [&](const Place* each) { return *each < place_; });
}

}  // namespace tutti
