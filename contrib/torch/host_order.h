// Keeps the copies around a group's host collectives in the order of their calls, by waiting for an
// earlier call where a copy shares memory with it.
#pragma once

#include <deque>

#include "work.h"

namespace tutti_torch {

class HostOrder {
 public:
  void add(const c10::intrusive_ptr<HostWork>& work, bool copies_back) {
    const std::scoped_lock lock(mutex_);
    while (!open_.empty() && open_.front().work.expired()) open_.pop_front();
    some_copy_back_ = copies_back || (some_copy_back_ && !open_.empty());
    open_.push_back({c10::weak_intrusive_ptr(work), copies_back});
  }

  void make_way_for(const Plan& next) {
    if (!next.copies_in() && !some_copy_back_) return;
    const bool is_barrier = !next.calls().empty() && next.calls()[0].collective == TUTTI_BARRIER;
    const auto is_touched = [&](const Tensor& each) { return is_barrier || next.touches(each); };
    for (const auto& [weak, copies_back] : snapshot()) {
      const auto work = copies_back || next.copies_in() ? weak.lock() : nullptr;
      if (work && std::ranges::any_of(work->result(), is_touched)) work->end();
    }
  }

 private:
  struct Open {
    c10::weak_intrusive_ptr<HostWork> work;
    bool copies_back;
  };

  std::deque<Open> snapshot() {
    const std::scoped_lock lock(mutex_);
    std::erase_if(open_, [](const Open& each) { return each.work.expired(); });
    some_copy_back_ = std::ranges::any_of(open_, &Open::copies_back);
    return open_;
  }

  std::mutex mutex_;
  std::deque<Open> open_;
  std::atomic<bool> some_copy_back_ = false;
};

}  // namespace tutti_torch
