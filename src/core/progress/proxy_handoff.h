// Work that a stream hands to the proxy thread, and waits for.
#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include "core/progress/progress_thread.h"
#include "core/progress/task_runner.h"
#include "memory/gpu.h"

namespace tutti {

// In pinned memory. Each side clears the flag that it has seen, because a graph replays the same
// values.
struct HandoffFlags {
  alignas(kCacheLine) uint64_t posted;
  alignas(kCacheLine) uint64_t served;

  // For a stream, with the flags at the GPU's address for them.
  StreamMemOp post(uint64_t value) { return {StreamMemOp::write, &posted, value}; }
  StreamMemOp await() { return {StreamMemOp::wait, &served, 1}; }
  StreamMemOp clear() { return {StreamMemOp::write, &served, 0}; }
};

template <class Work>
class ProxyHandoff {
 public:
  ProxyHandoff(Status& status, HandoffFlags& flags)
      : status_(status), flags_(flags), runner_(status) {}

  // Keeps a copy of `work`, for ever if a graph may replay it. Gives the value to post for its
  // first round; each later round adds 1.
  uint64_t keep(const Work& work, const Label& label, size_t rounds, bool captured) {
    const std::scoped_lock lock(mutex_);
    if (free_.empty()) {
      free_.push_back(records_.size());
      records_.emplace_back();
      free_.reserve(records_.size());
    }
    const size_t index = free_.back();
    free_.pop_back();
    records_[index].work = work;
    records_[index].label = label;
    records_[index].rounds = captured ? SIZE_MAX : rounds;
    return (index + 1) << 32;
  }

  // Runs `task_of(work, round)` for what is posted. After a failure each round is done at once by
  // `spoil(work, round)`, so the stream drains.
  template <class TaskOf, class Spoil>
  Need serve(TaskOf task_of, Spoil spoil) {
    const Posted posted = find_posted();
    if (!posted.record) return posted.more_to_come ? Need::poll : Need::nothing;
    if (!runner_.busy())
      runner_.begin(posted.record->label,
                    [&] { return task_of(posted.record->work, posted.round()); });
    const Task::Step step = runner_.step();
    if (step != Task::Step::done) return step == Task::Step::waiting ? Need::poll : Need::spin;
    finish(posted, spoil);
    return Need::spin;
  }

  // For a failed team, on any thread.
  template <class Spoil>
  void release(Spoil spoil) {
    if (const Posted posted = find_posted(); posted.record) finish(posted, spoil);
  }

  // Visits the work whose stream is sure not to have got past it.
  template <class Visit>
  void for_each_pending(Visit visit) {
    const Record* const current = find_posted().record;
    const std::scoped_lock lock(mutex_);
    for (const Record& each : records_) {
      if (&each == current || (each.rounds != 0 && each.rounds != SIZE_MAX)) visit(each.work);
    }
  }

 private:
  struct Record {
    Work work;
    Label label;
    size_t rounds = 0;  // 0 while it is free
  };
  struct Posted {
    uint64_t word;
    Record* record;
    bool more_to_come;

    size_t index() const { return (word >> 32) - 1; }
    size_t round() const { return word & UINT32_MAX; }
  };

  Posted find_posted() {
    const std::scoped_lock lock(mutex_);
    Posted posted{std::atomic_ref(flags_.posted).load(std::memory_order_acquire), nullptr,
                  free_.size() < records_.size()};
    if (posted.word != 0) posted.record = &records_[posted.index()];
    return posted;
  }

  // The watchdog may have done so meanwhile.
  template <class Spoil>
  void finish(const Posted& posted, Spoil spoil) {
    const std::scoped_lock lock(mutex_);
    if (std::atomic_ref(flags_.posted).load() != posted.word) return;
    if (status_.failed()) spoil(posted.record->work, posted.round());
    if (posted.round() + 1 == posted.record->rounds) {
      posted.record->rounds = 0;
      free_.push_back(posted.index());
    }
    std::atomic_ref(flags_.posted).store(0, std::memory_order_relaxed);
    std::atomic_ref(flags_.served).store(1, std::memory_order_release);
  }

  Status& status_;
  HandoffFlags& flags_;
  std::mutex mutex_;
  std::deque<Record> records_;
  std::vector<size_t> free_;
  TaskRunner runner_;
};

}  // namespace tutti
