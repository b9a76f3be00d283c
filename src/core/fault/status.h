// How transports and tasks fail their team, learn that it has failed, and get a deadline for a
// wait. TeamStatus implements it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "core/fault/device_status.h"
#include "support/clock.h"
#include "support/error.h"

namespace tutti {

// A call, as error messages and deadlines see it.
struct Label {
  std::string_view what;
  uint64_t number = 0;  // 0 where it has none
  double timeout = 0;   // seconds
  int32_t tag = -1;     // of a message

  bool is_message() const { return what == "send" || what == "recv"; }
  bool needs_all_ranks() const { return !is_message() && what != kDestroy && what != kUsersKernel; }
  static constexpr std::string_view kUsersKernel = "the program's own kernel";
  static constexpr std::string_view kDestroy = "tutti_team_destroy";
};

// A wait for a peer to arrive. Shorter ones than this are not accounted, on the host or the GPU.
inline constexpr std::chrono::nanoseconds kShortestWait{DeviceStatus::Wait::kShortest};
struct TimedWait {
  Clock::time_point ended;
  Clock::duration length{};
  bool is_sampled = false;  // a look has found the rank waiting, and stands for that much time
};

// Times one wait, and says when it is worth looking into.
class WaitTimer {
 public:
  static constexpr std::chrono::milliseconds kInterval{20};
  // Most waits end within so many polls, and reading the clock would only slow them.
  static constexpr int kUntimedPolls = 32;

  void reset() { waiting_ = false; }
  // Once an interval: the seconds waited so far.
  std::optional<double> due() {
    const Clock::time_point now = Clock::now();
    if (waiting_ && now < next_) return std::nullopt;
    next_ = now + kInterval;
    if (std::exchange(waiting_, true)) return Seconds(now - since_).count();
    since_ = now;
    return std::nullopt;
  }
  // The same for a wait that starts again whenever `progress` changes.
  std::optional<double> due(uint64_t progress) {
    if (std::exchange(progress_, progress) != progress) reset();
    return due();
  }
  bool has_lasted() const { return waiting_ && next_ - since_ > kInterval; }

 private:
  bool waiting_ = false;
  uint64_t progress_ = 0;
  Clock::time_point since_;
  Clock::time_point next_;
};

// Failure is for good. Everything here works on any thread.
class Status {
 public:
  virtual ~Status() = default;

  // The first failure stands. It stops this rank's kernels, and the peers are told.
  virtual void fail(const Error& error) = 0;
  // By the exception that is being handled.
  virtual void fail_by_current() = 0;
  // For a step that the peers count on.
  template <class Step>
  void fail_on_error(Step step) try {
    step();
  } catch (...) {
    fail_by_current();
  }

  virtual bool failed() const = 0;
  // Whether it has failed, and no stream may get past a call until the caller has been told.
  virtual bool holds_streams() const = 0;
  // Throws the team's failure, which may be one that a kernel has just found.
  virtual void check() = 0;
  // Takes on a failure that a peer has announced. Waits do that by themselves.
  virtual void listen() = 0;
  // From now on a failure sets `word` first, and `check` heeds it at once. It is for ranks that
  // share it, and that a failed peer may leave with garbage.
  virtual void share_alarm(std::shared_ptr<uint64_t> word) = 0;

  // Asks the watchdog about a wait for `peer`: throws if it is to be given up, and warns if it is
  // long. Call it about every WaitTimer::kInterval, as a much longer pause is taken for a stop of
  // the process.
  virtual void check_wait(const Label& label, int peer, double waited) = 0;
  // Accounts a wait that has ended.
  virtual void note_wait(const Label& label, int peer, const TimedWait& wait) = 0;
  // How much of the last so many seconds counts towards a deadline.
  virtual double time_running(double seconds) = 0;
};

}  // namespace tutti
