// A lock that is seldom contended. It costs one atomic exchange, where std::mutex costs two,
// because it wakes nobody: whoever waits for it polls.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>
#include <utility>

namespace tutti {

// Between two polls.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

class Lock {
 public:
  bool try_lock() {
    return !held_.load(std::memory_order_relaxed) &&
           !held_.exchange(true, std::memory_order_acquire);
  }
  void lock() {
    if (!try_lock()) wait();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  [[gnu::cold]] void wait() {
    constexpr int kYieldsBeforeSleep = 100;
    for (int yields = 0; !try_lock(); yields += yields < kYieldsBeforeSleep) {
      yields < kYieldsBeforeSleep ? std::this_thread::yield()
                                  : std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }

  std::atomic<bool> held_ = false;
};

// A value that can be reached only under its lock.
template <class Value>
class Guarded {
 public:
  struct Access {
    std::unique_lock<Lock> lock;
    Value& value;

    explicit operator bool() const { return lock.owns_lock(); }
    Value& operator*() const { return value; }
    Value* operator->() const { return &value; }
  };

  Guarded() = default;
  template <class... Arguments>
  explicit Guarded(std::in_place_t /*tag*/, Arguments&&... arguments)
      : value_(std::forward<Arguments>(arguments)...) {}

  Access lock() { return {std::unique_lock(lock_), value_}; }
  Access try_lock() { return {std::unique_lock(lock_, std::try_to_lock), value_}; }

 private:
  Lock lock_;
  Value value_;
};

}  // namespace tutti
