// Some of a team's ranks, with a score map and channels of their own, for a transport that makes
// its calls out of smaller ones. It has no queue: its calls are steps of the whole team's.
#pragma once

#include <string>
#include <vector>

#include "core/route/selector.h"

namespace tutti {

class SubTeam {
 public:
  // `ranks` includes this one. `role` is the same on them all, and on no other sub-team of theirs.
  SubTeam(const TeamView& whole, std::vector<int> ranks, std::string_view role,
          tutti_memory_t memory);

  // On device memory.
  Gpu& gpu() const { return state_.device.gpu(); }

  // Collective over its ranks. Sets up `collectives` at every size, and removes from `reductions`
  // what they cannot all do. Throws SetUpFailed where one cannot run at all.
  Task open(EnumSet collectives, ReduceSet& reductions);

  // The first is for host memory, the second for device memory.
  Task run(const Exchange& exchange);
  void enqueue(const Exchange& exchange, const Launch& launch);

  // As a Channel's.
  Urgency progress() { return routes_.progress(); }
  void release_streams() { routes_.release_streams(); }
  Task close() { return in_whole(routes_.close()); }
  std::string statistics() const { return fmt::format("\n{}", routes_.statistics()); }

 private:
  Task follow(Branch& branch) const;
  Task in_whole(Task task) const;
  Task set_up(EnumSet collectives, ReduceSet& reductions);
  Route& route_for(const Exchange& exchange);

  std::vector<int> ranks_;
  tutti_memory_t memory_;
  int ordinal_;  // the whole team's GPU, on device memory
  TeamState state_;
  Routes routes_{state_};
  Selector selector_{state_, routes_};
};

}  // namespace tutti
