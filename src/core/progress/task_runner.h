// Drives one task at a time, under its deadline, with frames that it reuses.
#pragma once

#include <array>
#include <bit>
#include <memory_resource>

#include "core/fault/status.h"
#include "core/progress/arrival_timer.h"
#include "support/lock.h"
#include "support/task.h"

namespace tutti {

// Keeps freed frames in a list for each power of two. The standard's pools search at each free,
// which takes a fifth of a short call's instructions.
class FramePool final : public std::pmr::memory_resource {
  struct Free {
    Free* next;
  };

  Free*& list_of(size_t bytes) { return free_[std::bit_width(bytes - 1)]; }

  void* do_allocate(size_t bytes, size_t /*alignment*/) override {
    Free*& first = list_of(bytes);
    return first ? std::exchange(first, first->next) : memory_.allocate(std::bit_ceil(bytes));
  }
  void do_deallocate(void* frame, size_t bytes, size_t /*alignment*/) override {
    Free*& first = list_of(bytes);
    first = new (frame) Free{first};
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  std::array<Free*, 64> free_{};
  std::pmr::monotonic_buffer_resource memory_;
};

class TaskRunner {
 public:
  explicit TaskRunner(Status& status) : status_(status) {}

  bool busy() const { return static_cast<bool>(task_); }

  // `holds_up` is as for an ArrivalTimer.
  template <class MakeTask>
  void begin(const Label& label, MakeTask make, bool holds_up = false) {
    holds_up_ = holds_up;
    const FrameScope scope(frames_);
    task_ = make();
    label_ = label;
  }

  // The same, with a first step and up to so many more, which read no clock, for a deadline or for
  // a late peer. True if it is done.
  template <class MakeTask>
  bool begin_and_poll(const Label& label, MakeTask make, int polls) {
    const FrameScope scope(frames_);
    task_ = make();
    try {
      for (; task_.step() != Task::Step::done; relax()) {
        if (polls-- > 0) continue;
        label_ = label;
        holds_up_ = false;
        wait_timer_.reset();
        polls_ = 0;
        return false;
      }
    } catch (...) {
      status_.fail_by_current();
    }
    task_ = {};
    return true;
  }

  // An error fails the team. A failed team's task is cancelled, and is done once it has cleaned up.
  Task::Step step() {
    return step([this](double waited) { status_.check_wait(label_, task_.awaited(), waited); });
  }

  // For a task that serves several deadlines. `check_wait(seconds)` throws to give up a wait.
  template <class CheckWait>
  Task::Step step(CheckWait check_wait) {
    const FrameScope scope(frames_);
    if (cancelled_) return finish();
    Task::Step step = Task::Step::done;
    try {
      status_.check();
      step = timed_step();
      if (step != Task::Step::waiting) {
        wait_timer_.reset();
        polls_ = 0;
      } else if (polls_ < WaitTimer::kUntimedPolls) {
        ++polls_;
      } else if (const auto waited = wait_timer_.due()) {
        check_wait(*waited);
      }
    } catch (...) {
      status_.fail_by_current();
      return finish();
    }
    if (step == Task::Step::done) task_ = {};
    return step;
  }

  // For a failed team. Returns once the task is done.
  void cancel() {
    const FrameScope scope(frames_);
    while (busy()) finish();
  }

 private:
  Task::Step timed_step() {
    if (!arrivals_) arrivals_.emplace(holds_up_);
    arrivals_->before_step();
    const Task::Step step = task_.step();
    arrivals_->after_step(step, task_);
    if (step != Task::Step::done) return step;
    arrivals_->report(status_, label_);
    arrivals_.reset();
    return step;
  }

  [[gnu::cold]] Task::Step finish() {
    if (!std::exchange(cancelled_, true)) task_.cancel();
    try {
      if (const Task::Step step = task_.step(); step != Task::Step::done) return step;
    } catch (...) {  // NOLINT(bugprone-empty-catch): the team has its error already
    }
    task_ = {};
    cancelled_ = false;
    return Task::Step::done;
  }

  Status& status_;
  FramePool frames_;
  Task task_;
  Label label_;
  WaitTimer wait_timer_;
  std::optional<ArrivalTimer> arrivals_;  // from a task's first timed step on
  bool holds_up_ = false;
  int polls_ = 0;
  bool cancelled_ = false;
};

}  // namespace tutti
