#include "support/resources.h"

#include <sys/prctl.h>
#include <sys/socket.h>

#include <mutex>
#include <vector>

#include "support/error.h"
#include "support/os.h"
#include "support/signal_mask.h"

namespace tutti {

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
  std::mutex gate;
  std::unique_lock closed(gate);
  std::vector<std::thread> threads(wanted.threads);
  std::string shortage;
  try {
    for (std::thread& each : threads)
      each = start_thread([&] { const std::scoped_lock pass(gate); });
    map_pages(wanted.bytes);
  } catch (const std::exception& error) {
    shortage = error.what();
  }
  closed.unlock();
  for (std::thread& each : threads) {
    if (each.joinable()) each.join();
  }
  if (!shortage.empty()) fail(TUTTI_ERROR_SYSTEM, "there is no room for {}: {}", user, shortage);
}

// A kernel without seccomp refuses the question.
bool has_system_call_filter() {
  const int mode = prctl(PR_GET_SECCOMP);
  return mode > 0 || (mode < 0 && errno != EINVAL);
}

}  // namespace tutti
