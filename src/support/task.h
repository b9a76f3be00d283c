// A coroutine that is polled. It suspends only in `until`, which names whom it waits for.
//
// g++ 12 miscompiles co_await inside a condition, or beside a temporary with a destructor: write
// each as a whole statement, with named variables for arguments that own anything.
#pragma once

#include <coroutine>
#include <cstddef>
#include <exception>
#include <memory_resource>
#include <new>
#include <utility>

namespace tutti {

// In place of a rank: the wait is for this rank's own earlier work, for the bootstrap's allgather,
// for rank 0 to say where all ranks are, or inside a library that does not say for whom.
inline constexpr int kOwnWork = -1;
inline constexpr int kBootstrap = -2;
inline constexpr int kMaster = -3;
inline constexpr int kSomePeer = -4;

// Whom a task waits for. A wait for a peer `to_arrive` at the call counts against that peer, where
// one for data that is on its way does not.
struct Awaited {
  Awaited(int rank = 0, bool is_absent = false) : peer(rank), to_arrive(is_absent) {}
  operator int() const { return peer; }

  int peer;
  bool to_arrive;
};
inline Awaited arrival_of(int peer) { return {peer, true}; }

// While one lives, this thread's coroutine frames come from `pool`.
class FrameScope {
 public:
  explicit FrameScope(std::pmr::memory_resource& pool) : outer_(std::exchange(current, &pool)) {}
  FrameScope(FrameScope&&) = delete;
  ~FrameScope() { current = outer_; }

  static inline thread_local std::pmr::memory_resource* current = nullptr;

 private:
  std::pmr::memory_resource* outer_;
};

// What `until` throws in a task that has been cancelled. It is no std::exception, so that code
// which handles errors lets it pass.
struct Cancelled {};

class [[nodiscard]] Task {
 public:
  struct promise_type;
  using Handle = std::coroutine_handle<promise_type>;

  struct Condition {
    Awaited peer;
    const void* state = nullptr;
    bool (*holds)(const void* state) = nullptr;
  };

  struct promise_type {
    Handle child;  // where there is one, it holds the condition
    Condition condition;
    std::exception_ptr error;
    std::exception_ptr interruption;  // for its wait to throw

    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { error = std::current_exception(); }

    // Each frame is preceded by the pool that it goes back to.
    struct alignas(std::max_align_t) Origin {
      std::pmr::memory_resource* pool;
    };
    static void* operator new(size_t bytes) {
      auto* pool = FrameScope::current ? FrameScope::current : std::pmr::new_delete_resource();
      return new (pool->allocate(sizeof(Origin) + bytes)) Origin{pool} + 1;
    }
    static void operator delete(void* frame, size_t bytes) {
      Origin* origin = static_cast<Origin*>(frame) - 1;
      origin->pool->deallocate(origin, sizeof(Origin) + bytes);
    }
  };

  enum class Step { waiting, advanced, done };

  Task() = default;
  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Task& operator=(Task other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Task() {
    if (handle_) handle_.destroy();
  }
  explicit operator bool() const { return static_cast<bool>(handle_); }

  // Runs as far as it can without waiting, and throws what the coroutine throws.
  Step step() {
    const Step step = advance(handle_);
    if (step == Step::done) await_resume();
    return step;
  }

  Awaited awaited() const { return leaf().condition.peer; }

  // Makes the wait that it is in throw Cancelled at the next step, and no later one. So the task
  // may still wait, in `with_cleanup`, for a device to let go of its buffers; step it until it is
  // done. One that has not begun never does.
  void cancel() { leaf().interruption = std::make_exception_ptr(Cancelled{}); }

  // A child runs inline: symmetric transfer overflows the stack in unoptimised builds.
  bool await_ready() const { return false; }
  bool await_suspend(Handle parent) {
    handle_.resume();
    if (handle_.done()) return false;
    parent.promise().child = handle_;
    return true;
  }
  void await_resume() const {
    if (handle_.promise().error) std::rethrow_exception(handle_.promise().error);
  }

 private:
  explicit Task(Handle handle) : handle_(handle) {}

  promise_type& leaf() const {
    Handle leaf = handle_;
    while (leaf.promise().child) leaf = leaf.promise().child;
    return leaf.promise();
  }

  static Step advance(Handle handle) {
    if (handle.done()) return Step::done;
    promise_type& promise = handle.promise();
    if (promise.child) {
      if (const Step step = advance(promise.child); step != Step::done) return step;
    } else if (!promise.condition.holds) {
      if (promise.interruption) std::rethrow_exception(promise.interruption);
    } else if (!promise.interruption) {
      try {
        if (!promise.condition.holds(promise.condition.state)) return Step::waiting;
      } catch (...) {
        promise.interruption = std::current_exception();
      }
    }
    promise.child = {};
    handle.resume();
    return handle.done() ? Step::done : Step::advanced;
  }

  Handle handle_;
};

template <class Ready>
struct Until {
  Awaited peer;
  Ready ready;
  std::exception_ptr* interruption = nullptr;

  bool await_ready() const { return ready(); }
  void await_suspend(Task::Handle task) {
    interruption = &task.promise().interruption;
    task.promise().condition = {
        peer, &ready, [](const void* state) { return (*static_cast<const Ready*>(state))(); }};
  }
  void await_resume() const {
    if (interruption && *interruption) std::rethrow_exception(std::exchange(*interruption, {}));
  }
};

// `co_await until(peer, ready);` goes on once `ready()` is true.
template <class Ready>
Until<Ready> until(Awaited peer, Ready ready) {
  return {peer, ready};
}

// Waits for this rank's earlier work, of which there may be much. So the deadline starts again
// whenever `progress()` changes.
template <class Done, class Progress>
Task behind_own_work(Done done, Progress progress) {
  for (auto seen = progress(); !done(); seen = progress()) {
    co_await until(kOwnWork, [&] { return done() || progress() != seen; });
  }
}

// Runs `body`. If that fails or is cancelled, runs `cleanup()` to its end before the failure goes
// on. No deadline applies to that any more, so it needs a limit of its own.
template <class MakeCleanup>
Task with_cleanup(Task body, MakeCleanup cleanup) {
  std::exception_ptr error;
  try {
    co_await body;
    co_return;
  } catch (...) {
    error = std::current_exception();
  }
  // A cancellation may come while it is cleaning up after a failure.
  for (bool is_clean = false; !is_clean;) {
    Task cleaning = cleanup();
    try {
      co_await cleaning;
      is_clean = true;
    } catch (const Cancelled&) {  // NOLINT(bugprone-empty-catch): it starts again
    }
  }
  std::rethrow_exception(error);
}

// A task that another one steps by itself, from a condition.
class Branch {
 public:
  explicit Branch(Task task) : task_(std::move(task)) {}

  bool done() const { return done_; }
  Awaited awaited() const { return task_.awaited(); }
  // False if it could only wait.
  bool advance() try {
    if (done_) return false;
    const Task::Step step = task_.step();
    done_ = step == Task::Step::done;
    return step != Task::Step::waiting;
  } catch (...) {
    error_ = std::current_exception();
    return done_ = true;
  }
  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }
  // It still has to be advanced until it is done.
  void ask_to_cancel() {
    if (!done_ && !std::exchange(cancelled_, true)) task_.cancel();
  }
  // The cleanup of the task that steps it.
  Task cancel() {
    ask_to_cancel();
    while (!done_) {
      co_await until(kOwnWork, [&] { return advance(); });
    }
  }

 private:
  Task task_;
  bool done_ = false;
  bool cancelled_ = false;
  std::exception_ptr error_;
};

inline Task step_both(Branch& a, Branch& b) {
  while (!a.done() || !b.done()) {
    co_await until((a.done() ? b : a).awaited(), [&] {
      const bool moved = a.advance();
      return b.advance() || moved;
    });
    a.rethrow();
    b.rethrow();
  }
}

// Runs both at once. A wait names whom the first is waiting for, as long as that lasts. If one
// fails, the other is cancelled.
inline Task together(Task first, Task second) {
  Branch a(std::move(first));
  Branch b(std::move(second));
  Task inner = with_cleanup(step_both(a, b), [&] { return a.cancel(); });
  Task both = with_cleanup(std::move(inner), [&] { return b.cancel(); });
  co_await both;
}

}  // namespace tutti
