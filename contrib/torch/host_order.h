// Starts a group's CPU collectives in an order that is the same on all ranks, and never makes a
// caller wait. A call is held back for two things that Tutti cannot order by itself:
//
// - a copy around an earlier call that shares memory with it;
// - the callbacks that an earlier call's future has by then. They may make calls, as PowerSGD's do,
//   and those come first, as if each callback had run when it was attached. That is their order
//   with CUDA tensors, whose futures are complete at once.
#pragma once

#include <deque>

#include "host_work.h"

namespace tutti_torch {

class HostOrder final : public HostWork::Order {
 public:
  using Pointer = HostWork::Pointer;

  // Then a call may bypass this.
  bool is_idle() const { return is_idle_; }

  void add(const Pointer& work) override {
    {
      const std::scoped_lock lock(mutex_);
      const auto is_own = [](const Step& each) { return each.work->calls_back_here(); };
      auto place = std::ranges::find_if(steps_, is_own);
      if (place == steps_.end()) {
        queue_callbacks();
        place = steps_.end();
      }
      steps_.insert(place, {work, Step::start});
      open_.push_back({work});
      some_copy_back_ |= work->copies_back();
      is_idle_ = false;
    }
    advance();
  }

  Pointer advance() override {
    std::vector<Pointer> dropped;  // freeing one may need the GIL, so it outlives the lock
    const std::scoped_lock lock(mutex_);
    for (; !steps_.empty(); steps_.pop_front()) {
      const auto& [work, kind] = steps_.front();
      if (kind == Step::callbacks) {
        if (work->stage() != Stage::settled) return work;
      } else if (work->stage() == Stage::held) {
        if (Pointer earlier = copy_in_the_way_of(work->plan())) return earlier;
        work->start();
      }
      dropped.push_back(work);
    }
    for (; !open_.empty() && open_.front().work->stage() == Stage::settled; open_.pop_front())
      dropped.push_back(open_.front().work);
    if (open_.empty()) {
      some_copy_back_ = some_future_ = false;
      is_idle_ = true;
    }
    return nullptr;
  }

  void note_future() override { some_future_ = true; }

  // The calls so far that have not ended. For a callback, those that have started.
  std::vector<Pointer> unfinished() {
    std::vector<Pointer> works;
    const std::scoped_lock lock(mutex_);
    const bool in_callback =
        std::ranges::any_of(open_, [](const Open& each) { return each.work->calls_back_here(); });
    for (const Open& each : open_) {
      const Stage stage = each.work->stage();
      if (stage == Stage::running || (stage == Stage::held && !in_callback))
        works.push_back(each.work);
    }
    return works;
  }

 private:
  using Stage = HostWork::Stage;

  struct Step {
    Pointer work;
    enum Kind : uint8_t { start, callbacks } kind;
  };

  struct Open {
    Pointer work;
    bool has_callbacks_step = false;
  };

  // For a call from a callback, only those of calls before the callback's own.
  void queue_callbacks() {
    if (!some_future_) return;
    for (auto& [work, has_step] : open_) {
      if (work->calls_back_here()) return;
      if (has_step || !work->may_call_back()) continue;
      steps_.push_back({work, Step::callbacks});
      has_step = true;
    }
  }

  Pointer copy_in_the_way_of(const Plan& next) const {
    if (!next.copies_in() && !some_copy_back_) return nullptr;
    const auto is_touched = [&](const Tensor& each) {
      return next.is_barrier() || next.touches(each);
    };
    for (const Open& each : open_) {
      const Pointer& work = each.work;
      if (work->stage() == Stage::running && (work->copies_back() || next.copies_in()) &&
          std::ranges::any_of(work->plan().results(), is_touched))
        return work;
    }
    return nullptr;
  }

  std::mutex mutex_;
  std::deque<Step> steps_;  // still to take
  std::deque<Open> open_;   // from the oldest call that has not settled
  std::atomic<bool> is_idle_ = true;
  // Of the open calls. They spare the common call a look at each.
  std::atomic<bool> some_future_ = false;
  bool some_copy_back_ = false;
};

}  // namespace tutti_torch
