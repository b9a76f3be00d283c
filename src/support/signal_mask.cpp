#include "support/signal_mask.h"

#include <cerrno>
#include <ctime>

namespace tutti {
namespace {

// The kernel ends a process that faults with the signal blocked, whatever its handler.
sigset_t block_signals() {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP})
    sigdelset(&blocked, fault);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  return before;
}

}  // namespace

SignalsBlocked::SignalsBlocked() : before_(block_signals()) {}

WriteSignalsDropped::~WriteSignalsDropped() {
  const int cause = errno;
  for (const int each : {SIGPIPE, SIGXFSZ}) {
    if (sigismember(&pending_before_, each) == 1) continue;
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, each);
    const timespec at_once{};
    sigtimedwait(&one, nullptr, &at_once);
  }
  errno = cause;
}

void SignalSafeMutex::lock() {
  const sigset_t before = block_signals();
  mutex_.lock();
  holders_mask_ = before;
}

void SignalSafeMutex::unlock() {
  const sigset_t before = holders_mask_;
  mutex_.unlock();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace tutti
