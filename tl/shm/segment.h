// A team's shared memory, which passes on to a later team of the same ranks' processes. That saves
// making, mapping and faulting it in again.
//
// A rank keeps its mapping as a spare once its team has ended. A new team takes one only if all of
// its ranks offer the same, so no rank of the old team can be at it any more.
#pragma once

#include "core/transport/team_view.h"
#include "support/os.h"

namespace tutti::shm {

class Segment {
 public:
  // One that is not passed on.
  Segment(Mapping mapping = {}) : held_{.mapping = std::move(mapping)} {}
  Segment(Segment&&) = default;
  ~Segment();

  // Collective. It has `part_bytes` for each rank. Throws SetUpFailed together, but leaves what
  // fails on this rank alone to `map`, after which the ranks have to agree.
  Task find(const TeamView& team, size_t part_bytes);
  void map();

  std::byte* get() const { return held_.mapping.get(); }
  // Otherwise it is all zeros.
  bool was_used() const { return was_used_; }

 private:
  struct Held {
    uint64_t id = 0;
    int ranks = 0;
    size_t part_bytes = 0;
    Mapping mapping;
  };
  struct Spares;

  OobMessage make_new();

  Held held_;
  std::shared_ptr<Spares> spares_;  // they go with the process's last team
  int rank_ = 0;
  OobMessage made_;  // by rank 0, until it is mapped
  bool was_used_ = false;
};

}  // namespace tutti::shm
