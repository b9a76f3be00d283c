// Times a task's waits for peers to arrive, for the TaskRunner that steps it. They add up to one
// wait a call, for the peer that came last.
#pragma once

#include "core/fault/status.h"
#include "core/progress/progress_thread.h"
#include "support/task.h"

namespace tutti {

class ArrivalTimer {
 public:
  // Unless the task `holds_up` a stream, time counts only while a caller polls it: a request may
  // be started long before it is needed.
  explicit ArrivalTimer(bool holds_up) : holds_up_(holds_up) {}

  // A step that ends a wait also moves data, so the wait ends as that step begins.
  void before_step() {
    if (peer_ < 0) return;
    const Clock::time_point before = std::exchange(polled_at_, Clock::now());
    if (!holds_up_ && ProgressThread::runs_this()) since_ += polled_at_ - before;
  }

  void after_step(Task::Step step, const Task& task) {
    if (step == Task::Step::waiting && has_looked_) return;
    has_looked_ = true;
    const Awaited next = step == Task::Step::done ? Awaited(kOwnWork) : task.awaited();
    const int peer = next.to_arrive ? next.peer : -1;
    if (peer == peer_) return;
    if (peer_ >= 0 && polled_at_ - since_ >= kShortestWait) {
      last_ = peer_;
      wait_ = {polled_at_, wait_.length + (polled_at_ - since_)};
    }
    peer_ = peer;
    if (peer >= 0) since_ = polled_at_ = Clock::now();
  }

  // Once the task is done.
  void report(Status& status, const Label& label) const {
    if (last_ >= 0) status.note_wait(label, last_, wait_);
  }

 private:
  bool holds_up_;
  bool has_looked_ = false;
  int peer_ = -1;  // that the task is waiting for
  int last_ = -1;
  Clock::time_point since_;
  Clock::time_point polled_at_;
  TimedWait wait_;
};

}  // namespace tutti
