// Who has waited for whom, as plain values. The core keeps these figures, and reports read them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace tutti {

// Stands for one rank of the job, in all of its teams.
using JobRankId = uint64_t;

// One rank's waits for one other to arrive.
struct Waited {
  uint64_t calls = 0;
  uint64_t nanoseconds = 0;
};
using Waits = std::map<JobRankId, Waited>;

// A rank's waits in all of its teams.
struct JobRankWaits {
  uint64_t total = 0;  // nanoseconds, in which waits that overlap count once
  Waits waits;
};

struct TeamMember {
  int rank = 0;
  std::string place;  // "node-b, pid 811"
};

struct TeamWaits {
  std::string name;
  int size = 0;
  double seconds = 0;  // that the figures cover
  std::map<JobRankId, TeamMember> members;
  std::map<JobRankId, Waits> waits;  // of each member that could be asked
};

// As much of a job as one process can see.
struct JobWaits {
  std::vector<TeamWaits> teams;
  std::map<JobRankId, JobRankWaits> ranks;
};

// One wait, in a record.
struct RecordedWait {
  std::string call;
  uint64_t number = 0;    // 0 where it has none
  bool replayed = false;  // then `number` counts kernels, and only tells calls apart
  int peer = 0;
  uint64_t ended = 0;  // nanoseconds since 1970, by the writer's clock
  uint64_t nanoseconds = 0;
};

}  // namespace tutti
