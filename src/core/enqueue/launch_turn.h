// One order for the kernels of all teams that mix memory, on all ranks.
//
// Such a call is launched when its vote ends, which for two teams may be in another order on each
// rank. But a hardware queue holds up all that is behind a kernel that waits. So the ranks agree on
// each call's place, by Skeen's algorithm: each proposes one by its clock, and the latest counts.
#pragma once

#include <array>
#include <cstdint>

namespace tutti {

// Holds up the process's calls with later places for as long as it lives. So make it only once all
// ranks have come to the call.
class LaunchTurn {
 public:
  using Place = std::array<uint64_t, 2>;  // a time, and a lot that breaks ties

  LaunchTurn();
  ~LaunchTurn();
  LaunchTurn(const LaunchTurn&) = delete;
  LaunchTurn& operator=(const LaunchTurn&) = delete;

  Place proposal() const { return place_; }
  // Takes the greatest of each word over all ranks' proposals.
  void settle(Place place);
  bool has_come() const;

 private:
  Place place_;  // written under the list's lock
};

}  // namespace tutti
