// Finds the algorithm for a collective in the score map, and opens its channel at first use. For
// the one thread that is issuing collectives.
#pragma once

#include "core/ops/args.h"
#include "core/route/routes.h"
#include "report/team_description.h"

namespace tutti {

class Selector {
 public:
  Selector(TeamState& team, Routes& routes);

  // After the team's facts have changed.
  void rebuild_map();
  // At TUTTI_LOG_LEVEL=debug: which transports can serve the team as it is now known.
  void log_transports() const;

  // Whether anything could run it on host memory as the team began. The same on all ranks.
  bool serves_host(tutti_collective_t collective) const { return contains(on_host_, collective); }

  // Null unless the call can start with no set-up.
  Route* find(const SelectionKey& key);
  // Collective. Opens candidates in turn until `find` succeeds or none is left. `ordinal` is the
  // GPU to use if the team has none yet.
  Task set_up(SelectionKey key, int ordinal);
  // Collective. The same for `key` at every size. Leaves it at a size that nothing can run, or
  // else sets `met`.
  Task set_up_sizes(SelectionKey& key, int ordinal, bool& met);
  Task set_up_all(tutti_memory_t memory, int ordinal);
  // On all ranks alike. Lets set-up try again what threw PutOff, if there is any and, with a
  // key, if that could then be met.
  bool restore_put_off(const SelectionKey* needed_for = nullptr);
  // For a key that set-up could not meet.
  Error why_not(const SelectionKey& key) const;

  // Collective. Gives the reason where the buffers cannot be registered.
  Task share(Extent buffer, int ordinal, Registration*& shared, std::optional<Error>& refusal);

  TeamDescription description() const;

 private:
  Route* first_candidate(const SelectionKey& key);
  Task open(Route& route);

  TeamState& team_;
  Routes& routes_;
  bool gpus_sought_;
  std::vector<Dropped> dropped_;
  std::vector<AlgorithmId> put_off_;  // some of those
  ScoreMap map_;
  EnumSet on_host_ = 0;
};

}  // namespace tutti
