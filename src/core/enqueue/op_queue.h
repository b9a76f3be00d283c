// Ops that run one after another, on whichever thread comes by: a caller's or a progress thread.
// Collectives and each direction of a pair's send/recv use the same kind of queue.
#pragma once

#include <atomic>
#include <deque>
#include <memory_resource>
#include <mutex>

#include "core/progress/task_runner.h"
#include "support/lock.h"

namespace tutti {

// Which progress thread runs an op while no caller does. One that may call CUDA, and so block until
// streams drain, is never the proxy's, for which streams wait.
enum class ProgressRole { proxy, setup };

// Waits for work that keeps its own deadlines, and names its own peers.
template <class Done>
Task without_deadline(Done done) {
  return behind_own_work(done,
                         [] { return Clock::now().time_since_epoch() / WaitTimer::kInterval; });
}

// An Op has a `label`, a `request`, and a count that includes it while it is `pending`.
template <class Op>
class OpQueue {
 public:
  explicit OpQueue(Status& status) : runner_(status) {}

  bool empty() const { return length_ == 0; }

  // Places in the queue's order, from 1, also for ops that go onto a stream instead.
  uint64_t take_ticket() {
    const std::scoped_lock lock(mutex_);
    return ++tickets_;
  }
  void push(Op& op, uint64_t* ticket = nullptr) {
    const std::scoped_lock lock(mutex_);
    ops_.push_back(&op);
    if (ticket) *ticket = ++tickets_;
    ++*op.pending;
    ++length_;
  }

  // For an empty queue, while no other thread can push: none enters it then, so this takes no lock.
  // True if the op has ended within so many `polls`. Otherwise it has to be pushed, and goes on.
  template <class MakeTask>
  bool run_at_once(Op& op, int polls, MakeTask make) {
    return runner_.begin_and_poll(op.label, make, polls);
  }

  template <class Visit>
  void for_each(Visit visit) {
    if (empty()) return;
    const std::scoped_lock lock(mutex_);
    for (Op* op : ops_) visit(*op);
  }

  // Runs `task_of(op)` for each op as far as it goes without waiting, then `ended(op)`. Gives way
  // to another thread that is at it. True if anything moved.
  template <class TaskOf, class Ended>
  bool advance(TaskOf task_of, Ended ended) {
    if (empty()) return false;
    const std::unique_lock lock(mutex_, std::try_to_lock);
    bool moved = false;
    while (lock && !ops_.empty()) {
      Op& op = *ops_.front();
      if (!runner_.busy())
        runner_.begin(op.label, [&] { return task_of(op); }, op.request->on_stream());
      const Task::Step step = runner_.step();
      moved |= step != Task::Step::waiting;
      if (step != Task::Step::done) break;
      ended(op);
      ops_.pop_front();
      length_.store(ops_.size(), std::memory_order_release);
      --*op.pending;
    }
    return moved;
  }

 private:
  std::atomic<size_t> length_ = 0;

  Lock mutex_;  // for the rest
  std::pmr::unsynchronized_pool_resource memory_;
  std::pmr::deque<Op*> ops_{&memory_};
  uint64_t tickets_ = 0;
  TaskRunner runner_;
};

}  // namespace tutti
