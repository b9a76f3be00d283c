#include "bootstrap/listener.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "support/error.h"

namespace tutti {

std::shared_ptr<Listener> Listener::open(const IpAddress& at) {
  if (at.port() == 0) return std::make_shared<Listener>(std::span(&at, 1));
  static std::mutex mutex;
  static auto* const by_port = new std::map<std::pair<pid_t, int>, std::weak_ptr<Listener>>;
  const std::scoped_lock lock(mutex);
  std::weak_ptr<Listener>& known = (*by_port)[{getpid(), at.port()}];
  std::shared_ptr<Listener> listener = known.lock();
  if (!listener) known = listener = std::make_shared<Listener>(std::span(&at, 1));
  return listener;
}

Listener::Listener(std::span<const IpAddress> addresses) {
  for (const IpAddress& each : addresses) listen_on(each);
}

void Listener::listen_on(const IpAddress& at) {
  PrivateSocket socket(at.family(), SOCK_STREAM);
  socket.set_option(SOL_SOCKET, SO_REUSEADDR);
  if (bind(socket.number(), at.get(), at.length()) == 0 && listen(socket.number(), SOMAXCONN) == 0)
    return sockets_.push_back(std::move(socket));
  if (errno != EADDRINUSE) fail_with_errno("listen on " + at.text());
  fail(TUTTI_ERROR_SYSTEM,
       "port {}, where the ranks meet, is in use by another program or another rank 0; give all "
       "ranks a free one in TUTTI_PORT",
       at.port());
}

std::vector<IpAddress> Listener::endpoints() {
  const std::scoped_lock lock(mutex_);
  std::vector<IpAddress> all;
  all.reserve(sockets_.size());
  for (const PrivateSocket& each : sockets_) all.push_back(local_endpoint(each.number()));
  return all;
}

std::vector<int> Listener::sockets() {
  const std::scoped_lock lock(mutex_);
  std::vector<int> all;
  all.reserve(sockets_.size());
  for (const PrivateSocket& each : sockets_) all.push_back(each.number());
  return all;
}

// Only ranks that look for their master can be connecting, and they try again.
void Listener::narrow_to(std::span<const IpAddress> addresses) {
  const std::scoped_lock lock(mutex_);
  const IpAddress now = local_endpoint(sockets_.at(0).number());
  if (now != now.on_any_address()) return;
  accept_pending();
  sockets_.clear();
  for (const IpAddress& each : addresses) listen_on(each.with_port(now.port()));
}

// Also reads the handshake, once all of it has come.
bool Listener::is_unwanted(Incoming& incoming, bool crowded) const {
  constexpr std::chrono::seconds kMaxSilence{5};
  const int socket = incoming.socket.number();
  Handshake handshake;
  const ssize_t got =
      incoming.handshake ? -1 : recv(socket, &handshake, sizeof handshake, MSG_PEEK);
  if (got == 0) return true;  // somebody has only looked whether this host answers
  if (got == sizeof handshake && recv(socket, &handshake, sizeof handshake, 0) == got) {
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
  for (const PrivateSocket& socket : sockets_) {
    for (pollfd state{socket.number(), POLLIN}; poll(&state, 1, 0) > 0;) {
      Descriptor accepted(accept4(socket.number(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (!accepted && (errno == EMFILE || errno == ENFILE)) {
        fail(TUTTI_ERROR_SYSTEM,
             "cannot take a rank's connection: too many open files (ulimit -n)");
      }
      if (!accepted) break;
      incoming_.push_back({PrivateSocket(std::move(accepted)), Clock::now()});
    }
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
