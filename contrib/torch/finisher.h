// The thread that ends host works for which nobody waits: it keeps their tensors until then, and
// completes their futures. Tutti's own thread moves the data.
#pragma once

#include <pthread.h>

#include <condition_variable>

#include "work.h"

namespace tutti_torch {

class Finisher {
 public:
  // Never freed, as that would need the GIL. A forked child has no threads, and starts afresh.
  static Finisher& instance() {
    static Finisher* current = [] {
      pthread_atfork(nullptr, nullptr, [] { current = new Finisher; });
      return new Finisher;
    }();
    return *current;
  }

  void add(WorkPointer work) {
    const std::scoped_lock lock(mutex_);
    added_.push_back(std::move(work));
    if (!thread_.joinable() && !stopped_) thread_ = std::thread(&Finisher::run, this);
    alarm_.notify_one();
  }

  // Before Python ends, which a thread that then asks for the GIL does not survive. Tells
  // whether all works have ended within `grace`.
  bool stop(Timeout grace) {
    {
      const std::scoped_lock lock(mutex_);
      stopped_ = true;
    }
    alarm_.notify_one();
    if (thread_.joinable()) thread_.join();
    const auto end = std::chrono::steady_clock::now() + grace;
    while (!std::ranges::all_of(running_, &has_ended) || !std::ranges::all_of(added_, &has_ended)) {
      if (std::chrono::steady_clock::now() > end) return false;
      std::this_thread::sleep_for(kLongestNap);
    }
    return true;
  }

 private:
  static constexpr std::chrono::microseconds kShortestNap{50};
  static constexpr std::chrono::microseconds kLongestNap{1000};

  void run() {
    pthread_setname_np(pthread_self(), "tutti-torch");
    HostWork::on_finisher = true;
    for (auto nap = kShortestNap;; nap = std::min(2 * nap, kLongestNap)) {
      {
        std::unique_lock lock(mutex_);
        if (running_.empty() && nap == kLongestNap)
          alarm_.wait(lock, [&] { return stopped_ || !added_.empty(); });
        if (stopped_) return;
        if (!added_.empty()) nap = kShortestNap;
        std::ranges::move(added_, std::back_inserter(running_));
        added_.clear();
      }
      if (std::erase_if(running_, &has_ended) > 0) nap = kShortestNap;
      std::this_thread::sleep_for(nap);
    }
  }

  static bool has_ended(const WorkPointer& work) try {
    return work->isCompleted();
  } catch (const std::exception& error) {
    TORCH_WARN("Tutti: a future's callback failed: ", error.what());
    return true;
  }

  std::mutex mutex_;
  std::condition_variable alarm_;
  std::vector<WorkPointer> added_;
  bool stopped_ = false;
  std::thread thread_;
  std::vector<WorkPointer> running_;  // the thread's own
};

}  // namespace tutti_torch
