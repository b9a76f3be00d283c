// Whether a team has failed, and the checks by which a wait comes to an end.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bootstrap/oob.h"
#include "core/fault/device_status.h"
#include "core/fault/hang_report.h"
#include "core/fault/parent_team.h"
#include "core/fault/status.h"
#include "support/error.h"
#include "support/log.h"
#include "support/settings.h"
#include "support/stop_log.h"

namespace tutti {

class TeamStatus final : public Status {
 public:
  TeamStatus(std::string_view team, int rank, int size, const Settings& settings, const Log& log,
             Oob& oob, FlightRecorder& recorder, DeviceStatus& device_status);
  TeamStatus(const TeamStatus&) = delete;
  TeamStatus& operator=(const TeamStatus&) = delete;
  ~TeamStatus();

  // Before any other use. It runs before anything that waits for the failure is let go.
  using Callback = std::function<void(const Error&)>;
  void on_failure(Callback callback) { on_failure_ = std::move(callback); }

  // For a SubTeam, before any other use: the two fail as one, and errors name the whole's `ranks`.
  void become_part_of(TeamStatus& whole, std::span<const int> ranks);

  // Before the team forms from `members` of `parent`, which then tells of those that never come.
  void watch_parent(TeamStatus& parent, std::vector<int32_t> members, ParentTeam::Need need) {
    parent_.emplace(parent.as_parent_, std::move(members), need);
  }

  void fail(const Error& error) override;
  void fail_by_current() override;
  bool failed() const override { return whole_->failed_.load(std::memory_order_acquire); }
  void check() override {
    const bool mismatched =
        std::atomic_ref(device_status_.mismatched).load(std::memory_order_relaxed) != 0;
    if (mismatched || alarm_ || whole_->has_parts_ || whole_->failing_) check_closely();
  }
  void listen() override;
  void share_alarm(std::shared_ptr<uint64_t> word) override;
  void check_wait(const Label& label, int peer, double waited) override;
  double time_running(double seconds) override { return whole_->stops_.look(seconds); }

  // A message that is pending holds this rank up only if a stream or a caller waits for it. The
  // first is for good, and the second for a moment.
  void note_stream_waits_for(int peer) {
    peers_[peer].on_stream.store(true, std::memory_order_relaxed);
  }
  void note_caller_waits_for(int peer) { peers_[peer].awaited_at = Clock::now(); }
  // Applies check_wait to the waits that kernels report.
  void watch_kernels();

  std::vector<int> survivors() { return hang_report_.survivors(); }
  // Writes this rank's last calls.
  void record(const std::string& folder);

 private:
  friend class ParentTeam;

  struct Peer {
    std::atomic<int> seen_gone = 0;
    std::atomic<bool> on_stream = false;
    std::atomic<Clock::time_point> awaited_at = Clock::time_point{};
  };

  void check_closely();
  bool is_held_up_by(int peer) const;
  std::optional<int> find_lost(const Label& label, int peer, bool looks_round);
  void warn(const Label& label, int late);
  void record_if_wanted();
  std::string describe(const Label& label) const;
  std::string describe_late(int peer);
  void note_mismatch();
  void heed_alarm();
  void watch_own_kernels();
  template <class Visit>
  void with_each_part(Visit visit);

  std::string_view team_;
  int rank_;
  const Settings& settings_;
  const Log& log_;
  Oob& oob_;
  FlightRecorder& recorder_;
  DeviceStatus& device_status_;
  std::vector<Peer> peers_;  // by rank
  StopLog stops_;
  HangReport hang_report_;
  std::optional<ParentTeam> parent_;
  std::shared_ptr<ParentTeam::Anchor> as_parent_ = std::make_shared<ParentTeam::Anchor>(this);
  std::atomic<Clock::time_point> next_look_ = Clock::time_point{};
  std::atomic<uint64_t> recorded_at_ = 0;

  std::shared_ptr<uint64_t> alarm_owner_;
  std::atomic<uint64_t*> alarm_ = nullptr;

  TeamStatus* whole_ = this;
  std::span<const int> ranks_in_whole_;
  std::vector<TeamStatus*> parts_;
  std::atomic<bool> has_parts_ = false;

  std::recursive_mutex mutex_;         // a look at a part may fail the whole
  std::atomic<bool> failing_ = false;  // from before the callback on
  std::atomic<bool> failed_ = false;   // from after it
  Callback on_failure_;
  std::optional<Error> error_;
};

}  // namespace tutti
