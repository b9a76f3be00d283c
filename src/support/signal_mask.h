// Keeps signals away from a thread for a while. The program's handlers are never touched.
#pragma once

#include <csignal>
#include <mutex>

namespace tutti {

// Defers all signals but those that report a fault of the thread itself. A thread that is started
// meanwhile inherits that.
class SignalsBlocked {
 public:
  SignalsBlocked();
  SignalsBlocked(SignalsBlocked&&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

// While it lives, a write to a closed pipe or past `ulimit -f` fails, and raises no signal.
class WriteSignalsDropped {
 public:
  WriteSignalsDropped() { sigpending(&pending_before_); }
  ~WriteSignalsDropped();

 private:
  SignalsBlocked blocked_;
  sigset_t pending_before_{};
};

// For what an atexit handler needs: a signal's handler may call exit, so none runs on the thread
// that holds this. That costs two system calls.
class SignalSafeMutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
  sigset_t holders_mask_{};
};

}  // namespace tutti
