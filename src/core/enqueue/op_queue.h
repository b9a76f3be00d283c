// Ops that run one after another, on whichever thread comes by.
#pragma once

#include <atomic>
#include <deque>
#include <memory_resource>
#include <mutex>

#include "core/enqueue/request.h"
#include "core/progress/task_runner.h"
#include "support/lock.h"

namespace tutti {

// A CollOp has a `request` and a `label`.
template <class CollOp>
class OpQueue {
 public:
  explicit OpQueue(Status& status) : runner_(status) {}

  Lock& mutex() { return mutex_; }
  bool empty() const { return length_ == 0; }

  // With the mutex held.
  void push(CollOp& coll) {
    colls_.push_back(&coll);
    ++coll.request->in_queues;
    ++length_;
  }

  // For an empty queue, while no other thread can push: none enters it then, so this takes no lock.
  // True if the op has ended within so many `polls`. Otherwise it has to be pushed, and goes on.
  template <class MakeTask>
  bool run_at_once(CollOp& coll, int polls, MakeTask make) {
    runner_.begin(coll.label, make);
    while (runner_.step() != Task::Step::done) {
      if (polls-- == 0) return false;
      relax();
    }
    return true;
  }

  template <class Visit>
  void for_each(Visit visit) {
    if (empty()) return;
    const std::scoped_lock lock(mutex_);
    for (CollOp* coll : colls_) visit(*coll);
  }

  // Runs `task_of(op)` for each op as far as it goes without waiting, then `ended(op)`. Gives
  // way to another thread that is at it. True if anything moved.
  template <class TaskOf, class Ended>
  bool advance(TaskOf task_of, Ended ended) {
    if (empty()) return false;
    const std::unique_lock lock(mutex_, std::try_to_lock);
    bool moved = false;
    while (lock && !colls_.empty()) {
      CollOp& coll = *colls_.front();
      if (!runner_.busy()) runner_.begin(coll.label, [&] { return task_of(coll); });
      const Task::Step step = runner_.step();
      moved |= step != Task::Step::waiting;
      if (step != Task::Step::done) break;
      ended(coll);
      colls_.pop_front();
      length_.store(colls_.size(), std::memory_order_release);
      --coll.request->in_queues;
    }
    return moved;
  }

  // A proxy thread leaves the queue to a caller who has come by since it last did.
  void attend() { attended_.store(true, std::memory_order_relaxed); }
  bool was_attended() { return attended_.exchange(false, std::memory_order_relaxed); }

 private:
  Lock mutex_;
  std::pmr::unsynchronized_pool_resource memory_;
  std::pmr::deque<CollOp*> colls_{&memory_};
  std::atomic<size_t> length_ = 0;
  std::atomic<bool> attended_ = false;
  TaskRunner runner_;
};

}  // namespace tutti
