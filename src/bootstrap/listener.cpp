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

// Also reads the handshake, once all of it has come.
bool Listener::is_unwanted(Incoming& incoming, bool crowded) const {
  constexpr std::chrono::seconds kMaxSilence{5};
  const int socket = incoming.socket.number();
  Handshake handshake;
  if (!incoming.handshake &&
      recv(socket, &handshake, sizeof handshake, MSG_PEEK) == sizeof handshake &&
      recv(socket, &handshake, sizeof handshake, 0) == sizeof handshake) {
    incoming.handshake = handshake;
    if (handshake.magic != Handshake{}.magic) return true;
  }
  if (incoming.handshake &&
      std::ranges::count(retired_, std::pair(incoming.handshake->key, incoming.handshake->to)) > 0)
    return true;
  if (!crowded || Clock::now() - incoming.since < kMaxSilence) return false;
  // One that the peer has closed is kept while there is room, as its team may yet want its data.
  pollfd state{socket, POLLRDHUP};
  return !incoming.handshake || poll(&state, 1, 0) > 0;
}

// With no descriptor free, accept fails even where nobody connects.
void Listener::accept_pending() {
  for (pollfd state{socket_.number(), POLLIN}; poll(&state, 1, 0) > 0;) {
    Descriptor accepted(accept4(socket_.number(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!accepted && (errno == EMFILE || errno == ENFILE)) {
      fail(TUTTI_ERROR_SYSTEM, "cannot take a rank's connection: too many open files (ulimit -n)");
    }
    if (!accepted) return;
    incoming_.push_back({PrivateSocket(std::move(accepted)), Clock::now()});
  }
}

std::list<Listener::Incoming> Listener::take(uint64_t key, int rank) {
  constexpr size_t kMaxPending = 64;
  const std::scoped_lock lock(mutex_);
  accept_pending();
  std::list<Incoming> taken;
  for (auto next = incoming_.begin(); next != incoming_.end();) {
    const auto each = next++;
    const bool unwanted = is_unwanted(*each, incoming_.size() > kMaxPending);
    const std::optional<Handshake>& handshake = each->handshake;
    if (handshake && handshake->magic == Handshake{}.magic && handshake->key == key &&
        handshake->to == rank) {
      taken.splice(taken.end(), incoming_, each);
    } else if (unwanted) {
      incoming_.erase(each);
    }
  }
  return taken;
}

void Listener::retire(uint64_t key, int rank) {
  constexpr size_t kRemembered = 256;
  const std::scoped_lock lock(mutex_);
  if (retired_.size() == kRemembered) retired_.pop_front();
  retired_.emplace_back(key, rank);
  std::erase_if(incoming_, [&](Incoming& each) { return is_unwanted(each, false); });
}

}  // namespace tutti
