// Makes a team's waits known: to its peers, to reports, and to `tutti_info --watch`. Ten times a
// second the watchdog thread publishes what has changed in all of the process's teams, passes on
// complaints, and answers watchers.
#pragma once

#include "core/route/routes.h"
#include "record/snapshot.h"
#include "report/team_description.h"

namespace tutti {

class TeamMonitor {
 public:
  TeamMonitor(TeamState& team, Routes& routes);
  TeamMonitor(TeamMonitor&&) = delete;
  ~TeamMonitor() { withdraw(); }

  // As the team has formed.
  void open();
  // As it closes, once all calls have ended.
  void publish();
  // Before its ranks are told that this one has left.
  void withdraw();

  // For the watchdog thread, in each team's duty.
  static void look();
  // For the set-up thread, since finding a cause may block.
  void warn_if_slow(const std::vector<Affinity>& affinities);

  // This team comes first in it. Waits until the peers have published, which takes a fifth of a
  // second unless they have left, and up to two for a host that does not answer.
  JobWaits gather();

 private:
  struct Process;
  static Process& process();

  void publish_if_changed();
  bool has_heard_all(Clock::time_point asked_at);
  void add_to(JobWaits& job);
  RankSnapshot snapshot();

  TeamState& team_;
  Routes& routes_;
  WaitLedger& ledger_;
  Process& process_;
  std::atomic<double> slow_share_ = 0;  // while a warning is due
};

}  // namespace tutti
