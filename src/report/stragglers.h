// Follows a team's waits to the ranks that caused them, and says what each has cost the others.
#pragma once

#include <optional>

#include "record/waits.h"
#include "support/json.h"

namespace tutti {

// A rank that costs the others more of their time than this, beyond what a typical rank does, is
// slow.
inline constexpr double kSlowShare = 0.1;

struct RankCost {
  int rank = 0;
  std::string place;
  std::optional<std::string> other_team;  // for one that is not in this team: where it has `rank`
  uint64_t last_arrivals = 0;
  // Seconds, as means over the other ranks: how long they waited for this one, and how much of
  // their waiting for anyone began with it.
  double awaited = 0;
  double cost = 0;
};

struct Stragglers {
  std::vector<RankCost> ranks;  // the team's own in order, then others that held it up
  uint64_t last_arrivals = 0;
  std::optional<RankCost> slowest;  // where any has cost anything
  bool is_slow = false;             // that one
};

Stragglers find_stragglers(const JobWaits& job, const TeamWaits& team);

// "rank 5 (node-b, pid 811)"
std::string name_of(const RankCost& rank);
// As "812 us", "10.3 ms" or "2.50 s".
std::string format_seconds(double seconds);

std::string describe(const Stragglers& stragglers, const TeamWaits& team);
// docs/reference/file-formats.md has the keys.
Json to_json(const Stragglers& stragglers, const TeamWaits& team);

}  // namespace tutti
