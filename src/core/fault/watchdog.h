// Decides what becomes of every wait of a team: a warning, or an error that names a late, dead or
// mismatched rank. Collectives and send/recv, tasks and kernels all report to it. It is part of a
// TeamStatus, and works on any thread but where a function says otherwise.
#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "core/fault/device_status.h"
#include "core/fault/hang_report.h"
#include "core/fault/parent_team.h"
#include "core/fault/status.h"
#include "support/lock.h"
#include "support/settings.h"
#include "support/stop_log.h"

namespace tutti {

class TeamStatus;

class Watchdog {
 public:
  explicit Watchdog(TeamStatus& status);

  // As in Status.
  void check_wait(const Label& label, int peer, double waited);
  double time_running(double seconds) { return stops_.look(seconds); }
  // Checks the waits that kernels have reported in `page`.
  static void check_stalls(Status& status, DeviceStatus& page);

  // For the watchdog thread, which calls no library. It keeps the kernels' deadlines, and one for
  // the proxy thread. True if the team has failed and that thread is too stuck to release streams.
  bool look(uint64_t proxy_heartbeat);

  // A message that is pending holds this rank up only if a stream or a caller waits for it. The
  // first is for good, and the second for a moment.
  void note_stream_waits_for(int peer) {
    peers_[peer].on_stream.store(true, std::memory_order_relaxed);
  }
  void note_caller_waits_for(int peer) { peers_[peer].awaited_at = Clock::now(); }

  // Before the team forms from `members` of `parent`, which then tells of those that never come.
  void watch_parent(Watchdog& parent, std::vector<int32_t> members, ParentTeam::Lifetime lifetime) {
    parent_.emplace(parent.as_parent_, std::move(members), lifetime);
  }
  bool has_parent() const { return parent_.has_value(); }
  // As ParentTeam::lets_it_form.
  bool parent_lets_it_form() { return !parent_ || parent_->lets_it_form(); }
  // Before the team goes.
  void leave_children() { as_parent_->let_go(); }

  // The longest of this rank's waits that are under way, if it has lasted a second.
  struct LongWait {
    Label label;
    int peer = 0;
    double seconds = 0;
    Clock::time_point seen_at;
  };
  std::optional<LongWait> long_wait();

  HangReport& hang_report() { return hang_report_; }
  // As Survivors::poll. Waits a few seconds at most, and only across hosts.
  std::vector<int> survivors();

 private:
  friend class ParentTeam;

  struct PeerWait {
    std::atomic<int> seen_gone = 0;
    std::atomic<bool> on_stream = false;
    std::atomic<Clock::time_point> awaited_at = Clock::time_point{};
  };

  bool is_held_up_by(int peer) const;
  std::optional<int> find_lost(const Label& label, int peer, bool looks_round);
  bool check_outage(const Label& label, int peer, int late, double waited, bool looks_round);
  void note_long_wait(const LongWait& wait);
  Survivors ask_for_survivors();
  void warn(const Label& label, int late);
  std::string describe(const Label& label) const;
  std::string describe_late(int peer);

  TeamStatus& status_;
  const Settings& settings_;
  Oob& oob_;
  FlightRecorder& recorder_;
  std::vector<PeerWait> peers_;  // by rank
  StopLog stops_;
  HangReport hang_report_;
  std::optional<ParentTeam> parent_;
  std::shared_ptr<ParentTeam::Anchor> as_parent_ = std::make_shared<ParentTeam::Anchor>(this);
  std::atomic<Clock::time_point> next_look_ = Clock::time_point{};
  Guarded<LongWait> long_wait_;
  std::atomic<uint64_t> recorded_at_ = 0;
  std::atomic<bool> may_go_on_ = false;  // it has failed, and this rank is on the side that may

  // The watchdog thread's.
  WaitTimer look_timer_;
  uint64_t heartbeat_ = 0;
  Clock::time_point heard_at_;
  double stuck_for_ = 0;
};

}  // namespace tutti
