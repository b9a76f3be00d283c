#include "bootstrap/listener.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "support/error.h"

namespace tutti {

std::shared_ptr<Listener> Listener::open(const IpAddress& at) {
  if (at.port() == 0) return std::make_shared<Listener>(at);
  static std::mutex mutex;
  static auto* const by_port = new std::map<std::pair<pid_t, int>, std::weak_ptr<Listener>>;
  const std::scoped_lock lock(mutex);
  std::weak_ptr<Listener>& known = (*by_port)[{getpid(), at.port()}];
  std::shared_ptr<Listener> listener = known.lock();
  if (!listener) known = listener = std::make_shared<Listener>(at);
  return listener;
}

Listener::Listener(const IpAddress& at) : socket_(at.family(), SOCK_STREAM) {
  socket_.set_option(SOL_SOCKET, SO_REUSEADDR);
  if (bind(socket_.number(), at.get(), at.length()) == 0 &&
      listen(socket_.number(), SOMAXCONN) == 0)
    return;
  if (errno != EADDRINUSE) fail_with_errno("listen on " + at.text());
  fail(TUTTI_ERROR_SYSTEM,
       "port {}, where the ranks meet, is in use by another program or another rank 0; give all "
       "ranks a free one in TUTTI_PORT",
       at.port());
}

// Also reads the greeting, once all of it has come.
bool Listener::is_unwanted(Caller& caller, bool crowded) const {
  constexpr std::chrono::seconds kMaxSilence{5};
  const int socket = caller.socket.number();
  Greeting greeting;
  if (!caller.greeting && recv(socket, &greeting, sizeof greeting, MSG_PEEK) == sizeof greeting &&
      recv(socket, &greeting, sizeof greeting, 0) == sizeof greeting) {
    caller.greeting = greeting;
    if (greeting.magic != Greeting{}.magic) return true;
  }
  if (caller.greeting &&
      std::ranges::count(retired_, std::pair(caller.greeting->key, caller.greeting->to)) > 0)
    return true;
  if (!crowded || Clock::now() - caller.since < kMaxSilence) return false;
  // One that has hung up is kept while there is room, as its team may yet want what it said.
  pollfd state{socket, POLLRDHUP};
  return !caller.greeting || poll(&state, 1, 0) > 0;
}

// With no descriptor free, accept fails even where nobody calls.
void Listener::answer() {
  for (pollfd state{socket_.number(), POLLIN}; poll(&state, 1, 0) > 0;) {
    Descriptor accepted(accept4(socket_.number(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!accepted && (errno == EMFILE || errno == ENFILE)) {
      fail(TUTTI_ERROR_SYSTEM, "cannot take a rank's connection: too many open files (ulimit -n)");
    }
    if (!accepted) return;
    callers_.push_back({PrivateSocket(std::move(accepted)), Clock::now()});
  }
}

std::list<Listener::Caller> Listener::take(uint64_t key, int rank) {
  constexpr size_t kCrowd = 64;
  const std::scoped_lock lock(mutex_);
  answer();
  std::list<Caller> taken;
  for (auto next = callers_.begin(); next != callers_.end();) {
    const auto each = next++;
    const bool unwanted = is_unwanted(*each, callers_.size() > kCrowd);
    const std::optional<Greeting>& greeting = each->greeting;
    if (greeting && greeting->magic == Greeting{}.magic && greeting->key == key &&
        greeting->to == rank) {
      taken.splice(taken.end(), callers_, each);
    } else if (unwanted) {
      callers_.erase(each);
    }
  }
  return taken;
}

void Listener::retire(uint64_t key, int rank) {
  constexpr size_t kRemembered = 256;
  const std::scoped_lock lock(mutex_);
  if (retired_.size() == kRemembered) retired_.pop_front();
  retired_.emplace_back(key, rank);
  std::erase_if(callers_, [&](Caller& each) { return is_unwanted(each, false); });
}

}  // namespace tutti
