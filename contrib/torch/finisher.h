// The threads that end host works for which nobody waits: they keep their tensors until then, and
// complete their futures. Tutti's own thread moves the data.
#pragma once

#include <pthread.h>

#include <condition_variable>
#include <functional>

#include "host_work.h"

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
    works_.push_back(std::move(work));
    is_busy_ = true;
    if (threads_.empty() && !stopped_) {
      threads_.emplace_back(&Finisher::run, this, kShortestNap, kLongestNap);
      // For while the first is in a callback that waits for another future.
      threads_.emplace_back(&Finisher::run, this, kSparesNap, kSparesNap);
    }
    alarm_.notify_all();
  }

  // Before Python ends, which a thread that then asks for the GIL does not survive. Tells
  // whether all works have ended within `grace`.
  bool stop(Timeout grace) {
    std::unique_lock lock(mutex_);
    const bool all_ended = alarm_.wait_for(lock, grace, [&] { return works_.empty(); });
    stopped_ = true;
    std::vector<std::thread> threads = std::exchange(threads_, {});
    alarm_.notify_all();
    lock.unlock();
    for (std::thread& each : threads) each.join();
    return all_ended;
  }

 private:
  using Nap = std::chrono::microseconds;
  static constexpr Nap kShortestNap{50};
  static constexpr Nap kLongestNap{1000};
  static constexpr Nap kSparesNap{20'000};

  void run(Nap shortest, Nap longest) {
    pthread_setname_np(pthread_self(), "tutti-torch");
    for (Nap nap = shortest;; nap = std::min(2 * nap, longest)) {
      std::this_thread::sleep_for(nap);
      std::vector<WorkPointer> ended;  // freeing one may need the GIL, so it outlives the lock
      std::unique_lock lock(mutex_);
      if (nap == longest) alarm_.wait(lock, [&] { return stopped_ || !works_.empty(); });
      if (stopped_) return;
      if (std::exchange(is_busy_, false)) nap = shortest;
      ended = works_;
      lock.unlock();
      std::erase_if(ended, std::not_fn(&has_ended));
      if (ended.empty()) continue;
      std::ranges::sort(ended, std::less{});
      lock.lock();
      std::erase_if(works_, [&](const WorkPointer& each) {
        return std::ranges::binary_search(ended, each, std::less{});
      });
      is_busy_ = true;
      if (works_.empty()) alarm_.notify_all();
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
  std::vector<WorkPointer> works_;
  bool is_busy_ = false;  // one has come or gone since the last look
  bool stopped_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace tutti_torch
