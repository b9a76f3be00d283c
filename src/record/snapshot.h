// What a running process tells `tutti_info --watch`. It travels as JSON, and is never stored.
#pragma once

#include <optional>

#include "record/waits.h"

namespace tutti {

struct AlgorithmUse {
  std::string collective;
  std::string algorithm;
  uint64_t calls = 0;
  uint64_t bytes = 0;
};

// A wait that has yet to end.
struct HeldUp {
  std::string call;  // "allreduce (call 1042)"
  int peer = -1;     // -1 where the rank cannot tell
  std::string place;
  double seconds = 0;
};

// One rank of one team.
struct RankSnapshot {
  uint64_t team_id = 0;  // 0 until the team has formed
  JobRankId id = 0;
  int rank = 0;
  std::string place;
  TeamWaits team;  // with this rank's waits, and the members that they name
  std::vector<AlgorithmUse> uses;
  std::string last_call;  // as HeldUp::call, or empty
  std::optional<HeldUp> held_up;
  bool failed = false;
};

struct Snapshot {
  std::string program;
  double taken_at = 0;  // seconds, by that process's clock
  std::vector<RankSnapshot> ranks;
  std::map<JobRankId, JobRankWaits> job_ranks;
};

std::string to_json(const Snapshot& snapshot);
// Throws TUTTI_ERROR_SETTING, as for a later release's.
Snapshot parse_snapshot(const std::string& text);

}  // namespace tutti
