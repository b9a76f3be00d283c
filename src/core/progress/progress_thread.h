// Background threads. Each starts at its first work, sleeps when idle and ends with the last team.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>

namespace tutti {

// How soon something wants to be served again.
enum class Urgency {
  nothing,
  glance,  // there is a team, which a watcher may ask about
  watch,   // a kernel may be stuck
  poll,    // work is waiting for something
  spin,    // work is moving, or a stream is about to wait for it
};

class ProgressThread {
 public:
  using Duty = std::function<Urgency()>;
  static constexpr std::chrono::milliseconds kGlanceInterval{100};

  // `name` is what debuggers and `top -H` show.
  explicit ProgressThread(const char* name) : name_(name) {}

  void add(const void* owner, Duty duty);
  // Once it returns, the duty is not running.
  void remove(const void* owner);
  // Starts the thread unless it runs; it then lasts as long as there is a duty. Throws if it
  // cannot, as `wake` would, so call it before publishing work that could not be taken back.
  void start();
  // For work just published by a sequentially consistent store or under a lock. Costs one load
  // while the thread is that alert already.
  void wake(Urgency urgency);
  // Whether this is the calling thread.
  bool is_current() const { return current == this; }
  // Whether the calling thread is any of them.
  static bool runs_this() { return current != nullptr; }
  // Odd while the thread is at its duties. It changes with each round of them.
  uint64_t heartbeat() const { return heartbeat_.load(std::memory_order_relaxed); }

 private:
  void start_locked();
  void run();
  Urgency run_duties();

  static inline thread_local const ProgressThread* current = nullptr;
  const char* name_;
  std::atomic<uint64_t> heartbeat_ = 0;
  std::mutex duties_mutex_;
  std::map<const void*, Duty> duties_;  // changed under both mutexes

  std::mutex sleep_mutex_;
  std::condition_variable alarm_;
  std::atomic<bool> running_ = false;  // changed under the mutex
  Urgency woken_for_ = Urgency::nothing;
  std::atomic<Urgency> alertness_ = Urgency::nothing;
};

// Runs the host's side of calls. Streams wait for it, so it never waits for them.
ProgressThread& proxy_thread();

// Runs set-up that no caller is waiting for. CUDA may block in set-up until other streams drain,
// which is why this is a thread of its own.
ProgressThread& setup_thread();

// Watches kernels, the proxy thread, and who waits for whom. It calls no library that could hold it
// up.
ProgressThread& watchdog_thread();

}  // namespace tutti
