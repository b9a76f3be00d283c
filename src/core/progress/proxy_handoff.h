// Work that a stream hands to the proxy thread, and waits for.
#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include "core/progress/progress_thread.h"
#include "core/progress/task_runner.h"
#include "memory/gpu.h"
#include "support/arithmetic.h"
#include "support/os.h"

namespace tutti {

template <class Work>
class ProxyHandoff {
 public:
  explicit ProxyHandoff(Status& status) : status_(status), runner_(status) {}

  // Before a stream uses it.
  void pin(Gpu& gpu) {
    if (!pin_) pin_ = gpu.pin(&flags_, sizeof flags_);
  }
  // A stream posts a round, awaits its end and clears that.
  StreamMemOp post(bool captured, uint64_t value) const {
    return {StreamMemOp::write, &pinned().of(captured).posted, value};
  }
  StreamMemOp await(bool captured) const {
    return {StreamMemOp::wait, &pinned().of(captured).served, 1};
  }
  StreamMemOp clear(bool captured) const {
    return {StreamMemOp::write, &pinned().of(captured).served, 0};
  }

  // The ticket of the latest work that has ended, for a user that has work on the host in the same
  // order.
  uint64_t done() const { return std::atomic_ref(flags_.done).load(std::memory_order_acquire); }
  void set_done(uint64_t ticket) {
    std::atomic_ref(flags_.done).store(ticket, std::memory_order_release);
  }
  uint64_t* done_on_device() const { return &pinned().done; }

  bool is_posted() const { return flags_.eager.load() != 0 || flags_.replayed.load() != 0; }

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
  // `poison(work, round)`, so the stream drains.
  template <class TaskOf, class Poison>
  Urgency progress(TaskOf task_of, Poison poison) {
    if (status_.holds_streams() && !runner_.busy()) return Urgency::poll;
    const Posted posted = find_posted();
    if (!posted.record) runner_.cancel();  // where the watchdog has ended its round
    if (!posted.record) return posted.more_to_come ? Urgency::poll : Urgency::nothing;
    if (!runner_.busy())
      runner_.begin(
          posted.record->label, [&] { return task_of(posted.record->work, posted.round()); }, true);
    const Task::Step step = runner_.step();
    if (step != Task::Step::done)
      return step == Task::Step::waiting ? Urgency::poll : Urgency::spin;
    finish(posted, poison);
    return Urgency::spin;
  }

  // For a failed team, in place of `progress`: lets the round under way give back what it holds.
  void wind_up() {
    if (runner_.busy()) runner_.step();
  }

  // For a failed team, on any thread.
  template <class Poison>
  void release(Poison poison) {
    if (const Posted posted = find_posted(); posted.record) finish(posted, poison);
  }

  // The same where a failure has freed eager work of its order, so that posts may be lost. All of
  // that passes, but lowers the flag again, so this has to be repeated. Replays keep their order,
  // and each is held until it is poisoned.
  template <class Poison>
  void release_unordered(Poison poison) {
    if (status_.holds_streams()) return;
    std::atomic_ref(flags_.eager.served).store(1, std::memory_order_release);
    if (const Posted posted = find_posted(); posted.handshake == &flags_.replayed)
      finish(posted, poison);
  }

  // Visits the eager work that has yet to be served.
  template <class Visit>
  void for_each_pending(Visit visit) {
    const std::scoped_lock lock(mutex_);
    for (const Record& each : records_) {
      if (each.rounds != 0 && each.rounds != SIZE_MAX) visit(each.work);
    }
  }

 private:
  // Each side clears the flag that it has seen, because a graph replays the same values.
  struct Handshake {
    uint64_t load() { return std::atomic_ref(posted).load(std::memory_order_acquire); }

    alignas(kCacheLine) uint64_t posted;
    alignas(kCacheLine) uint64_t served;
  };
  struct Flags {
    Handshake& of(bool captured) { return captured ? replayed : eager; }

    Handshake eager;
    Handshake replayed;
    alignas(kCacheLine) uint64_t done;
  };
  Flags& pinned() const { return *static_cast<Flags*>(pin_.get()); }

  struct Record {
    Work work;
    Label label;
    size_t rounds = 0;  // 0 while it is free
  };
  struct Posted {
    Handshake* handshake;
    uint64_t word;
    Record* record;
    bool more_to_come;

    size_t index() const { return (word >> 32) - 1; }
    size_t round() const { return word & UINT32_MAX; }
  };

  Posted find_posted() {
    const std::scoped_lock lock(mutex_);
    Handshake& handshake = flags_.of(flags_.replayed.load() != 0);
    Posted posted{&handshake, handshake.load(), nullptr, free_.size() < records_.size()};
    if (posted.word != 0) posted.record = &records_[posted.index()];
    return posted;
  }

  // The watchdog may have done so meanwhile.
  template <class Poison>
  void finish(const Posted& posted, Poison poison) {
    const std::scoped_lock lock(mutex_);
    if (posted.handshake->load() != posted.word || status_.holds_streams()) return;
    if (status_.failed()) poison(posted.record->work, posted.round());
    if (posted.round() + 1 == posted.record->rounds) {
      posted.record->rounds = 0;
      free_.push_back(posted.index());
    }
    std::atomic_ref(posted.handshake->posted).store(0, std::memory_order_relaxed);
    std::atomic_ref(posted.handshake->served).store(1, std::memory_order_release);
  }

  Status& status_;
  Mapping page_ = map_pages(sizeof(Flags));
  Flags& flags_ = *reinterpret_cast<Flags*>(page_.get());
  HostRegistration pin_;
  std::mutex mutex_;
  std::deque<Record> records_;
  std::vector<size_t> free_;
  TaskRunner runner_;
};

}  // namespace tutti
