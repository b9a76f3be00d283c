// A team's first failure, and how it reaches kernels, sub-teams and peers. Works on any thread.
#pragma once

#include <atomic>
#include <forward_list>
#include <functional>
#include <mutex>
#include <span>

#include "core/fault/wait_ledger.h"
#include "core/fault/watchdog.h"
#include "support/log.h"

namespace tutti {

class TeamStatus final : public Status {
 public:
  TeamStatus(std::string_view team, int rank, int size, const Settings& settings, const Log& log,
             Oob& oob, FlightRecorder& recorder, DeviceStatus& device_status);
  TeamStatus(TeamStatus&&) = delete;
  ~TeamStatus() override;

  // Before any other use. It runs before anything that waits for the failure is let go.
  using Callback = std::function<void(const Error&)>;
  void on_failure(Callback callback) { on_failure_ = std::move(callback); }

  // For a SubTeam, before any other use: the two fail as one, and errors name the whole's `ranks`.
  void become_part_of(TeamStatus& whole, std::span<const int> ranks);

  void fail(const Error& error) override;
  void fail_by_current() override;
  bool failed() const override { return whole_->failed_.load(std::memory_order_acquire); }
  bool holds_streams() const override { return failed() && whole_->holds_; }
  // As TUTTI_TEAM_HOLD_STREAMS. Turning it off lets go of those that are held.
  void hold_streams(bool holds);
  void check() override {
    const bool mismatched =
        std::atomic_ref(device_status_.mismatched).load(std::memory_order_relaxed) != 0;
    if (mismatched || alarms_ || whole_->has_parts_ || whole_->failing_) check_closely();
  }
  void listen() override;
  void share_alarm(std::shared_ptr<uint64_t> word) override;
  void check_wait(const Label& label, int peer, double waited) override;
  void note_wait(const Label& label, int peer, const TimedWait& wait) override;
  double time_running(double seconds) override { return whole_->watchdog_.time_running(seconds); }

  Watchdog& watchdog() { return watchdog_; }
  WaitLedger& ledger() { return ledger_; }
  // Takes the waits that kernels have timed into that.
  void collect_waits();
  // Writes this rank's last calls.
  void record(const std::string& folder);
  // The same into TUTTI_RECORD_DIR, if that is set. It only warns if it cannot.
  void record_if_wanted();

 private:
  friend class Watchdog;

  void check_closely();
  void note_mismatch();
  void heed_alarm();
  void watch_kernels();
  template <class Visit>
  void with_each_part(Visit visit);

  std::string_view team_;
  int rank_;
  int size_;
  const Settings& settings_;
  const Log& log_;
  Oob& oob_;
  FlightRecorder& recorder_;
  DeviceStatus& device_status_;
  Watchdog watchdog_;
  WaitLedger ledger_;

  // A list that grows under the whole's mutex, and is read without it.
  struct Alarm {
    std::shared_ptr<uint64_t> word;
    const Alarm* next;
  };
  std::forward_list<Alarm> alarm_storage_;
  std::atomic<const Alarm*> alarms_ = nullptr;

  TeamStatus* whole_ = this;
  std::span<const int> ranks_in_whole_;
  std::vector<TeamStatus*> parts_;
  std::atomic<bool> has_parts_ = false;

  std::recursive_mutex mutex_;         // a look at a part may fail the whole
  std::atomic<bool> failing_ = false;  // from before the callback on
  std::atomic<bool> failed_ = false;   // from after it
  std::atomic<bool> holds_ = false;
  Callback on_failure_;
  std::optional<Error> error_;
};

}  // namespace tutti
