#include "support/resources.h"

#include <sys/prctl.h>
#include <sys/socket.h>

#include <cerrno>
#include <mutex>
#include <system_error>
#include <vector>

#include "support/error.h"
#include "support/os.h"
#include "support/signal_mask.h"

namespace tutti {
namespace {

// Threads that do nothing, for as long as this lives.
class IdleThreads {
 public:
  IdleThreads() { gate_.lock(); }
  IdleThreads(const IdleThreads&) = delete;
  IdleThreads& operator=(const IdleThreads&) = delete;
  ~IdleThreads() {
    gate_.unlock();
    for (std::thread& each : threads_) {
      if (each.joinable()) each.join();
    }
  }

  void start(int count) {
    threads_.resize(count);
    for (std::thread& each : threads_)
      each = start_thread([this] { const std::scoped_lock passing(gate_); });
  }

 private:
  std::mutex gate_;
  std::vector<std::thread> threads_;
};

}  // namespace

std::thread start_thread(std::function<void()> body) try {
  const SignalsBlocked inherited;
  return std::thread(std::move(body));
} catch (const std::system_error& error) {
  fail(TUTTI_ERROR_SYSTEM, "cannot start a thread: {} (ulimit -u, ulimit -v, or pids.max)",
       error.code().message());
}

void require_headroom(std::string_view user, const Headroom& wanted) {
  std::vector<Descriptor> descriptors(wanted.descriptors);
  for (Descriptor& each : descriptors) {
    each = Descriptor(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (!each)
      fail_with_errno(fmt::format("spare {} descriptors for {}", wanted.descriptors, user));
  }
  try {
    IdleThreads threads;
    threads.start(wanted.threads);
    map_pages(wanted.bytes);
  } catch (const Error& error) {
    fail(TUTTI_ERROR_SYSTEM, "there is no room for {}: {}", user, error.what());
  }
}

// A kernel without seccomp refuses the question.
bool has_system_call_filter() {
  const int mode = prctl(PR_GET_SECCOMP);
  return mode > 0 || (mode < 0 && errno != EINVAL);
}

}  // namespace tutti
