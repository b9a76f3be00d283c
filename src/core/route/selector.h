// Finds the algorithm for a collective in the score map, and opens its channel at first use. For
// the one thread that is issuing collectives.
//
// `prepare` defers a costly algorithm wherever a kernel can stand in for it. It then takes a
// StartVote to open it, and until then calls go by the kernel.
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
  Route* find_unless_vote_is_due(const SelectionKey& key);
  // Collective. Opens candidates in turn until `find` succeeds or none is left. `ordinal` is the
  // GPU to use if the team has none yet.
  Task set_up(SelectionKey key, int ordinal);
  // Collective. The same for `key` at every size. Leaves it at a size that nothing can run, or
  // else sets `met`.
  Task set_up_sizes(SelectionKey& key, int ordinal, bool& met);
  // Collective. After it, `find` succeeds for all that can run on this kind of memory.
  Task prepare(tutti_memory_t memory, int ordinal);
  // For a key that set-up could not meet.
  Error why_not(const SelectionKey& key) const;

  bool has_deferred() const { return has_deferred_; }
  // For a call outside a graph: whether it has to go to `vote_on` first.
  bool vote_is_due(const SelectionKey& key) { return vote_.is_open() && choose(key).deferred; }
  // If the vote is carried, the call needs `set_up`. `drained` says that no call is under way.
  Task vote_on(SelectionKey key, const std::function<bool()>& drained, double timeout);
  void note_capture(const SelectionKey& key);

  // Collective. Gives the reason where the buffers cannot be registered.
  Task share(Extent buffer, int ordinal, Registration*& shared, std::optional<Error>& refusal);

  TeamDescription description() const;

 private:
  struct Choice {
    Route* route = nullptr;
    Route* deferred = nullptr;  // the better one that it stands in for
  };
  Choice choose(const SelectionKey& key, bool defers_all = false);
  Route* first_candidate(const SelectionKey& key) { return choose(key).route; }
  bool has_stand_in(const SizeRange& range, const SelectionKey& key);

  Task seek_gpus(int ordinal);
  Task open(Route& route);
  bool treats_reductions_alike(const SelectionKey& key);
  Task set_up_all(tutti_memory_t memory, int ordinal);
  // Collective. Once any rank has a graph, what was put off may run only what nothing else can.
  Task spare_graphs();
  // On all ranks alike. Lets set-up try again what threw PutOff, if there is any and, with a
  // key, if that could then be met.
  bool restore_put_off(const SelectionKey* needed_for = nullptr);

  TeamState& team_;
  Routes& routes_;
  bool gpus_sought_;
  std::vector<Dropped> dropped_;
  std::vector<AlgorithmId> put_off_;  // some of those
  std::shared_ptr<const ScoreMap> map_;
  EnumSet on_host_ = 0;

  bool is_prepared_for_gpus_ = false;
  bool has_deferred_ = false;
  bool has_graph_ = false;  // on this rank
  StartVote vote_;
  int calls_before_vote_ = 0;  // that go by the stand-in, after a rank came too late for the last
};

}  // namespace tutti
