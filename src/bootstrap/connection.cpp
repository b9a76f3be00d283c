#include "bootstrap/connection.h"

#include <netinet/tcp.h>

#include <array>
#include <cstring>

namespace tutti {

Connection::Connection(PrivateSocket socket) : socket_(std::move(socket)) {
  socket_.set_option(IPPROTO_TCP, TCP_NODELAY);
  socket_.set_option(SOL_SOCKET, SO_REUSEADDR);
}

Connection::Connection(const IpAddress& to, const Handshake& handshake)
    : Connection(PrivateSocket(to.family(), SOCK_STREAM)) {
  unsent_.assign(reinterpret_cast<const char*>(&handshake), sizeof handshake);
  if (connect(socket_.number(), to.get(), to.length()) != 0 && errno != EINPROGRESS) end(errno);
}

void Connection::end(int error) {
  error_ = error;
  ended_at_ = Clock::now();
  socket_ = {};
}

const char* Connection::why_ended() const {
  return error_ != 0 ? std::strerror(error_) : "it hung up";
}

// The kernel's own verdict would end the connection for good, also where an outage passes while
// nobody waits. So it gets the most probes that it takes, and this counts for itself.
bool Connection::is_silent() {
  const auto now = Clock::now();
  if (!probed_since_) {
    probed_since_ = now;
    socket_.set_option(IPPROTO_TCP, TCP_KEEPIDLE, 2);
    socket_.set_option(IPPROTO_TCP, TCP_KEEPINTVL, 1);
    socket_.set_option(IPPROTO_TCP, TCP_KEEPCNT, 127);
    socket_.set_option(SOL_SOCKET, SO_KEEPALIVE, 1);
  }
  tcp_info state{};
  socklen_t length = sizeof state;
  return now - *probed_since_ > kMaxSilence &&
         getsockopt(socket_.number(), IPPROTO_TCP, TCP_INFO, &state, &length) == 0 &&
         state.tcpi_probes + state.tcpi_retransmits >= 2 &&
         std::chrono::milliseconds(state.tcpi_last_ack_recv) > kMaxSilence;
}

void Connection::send(std::string_view message) {
  const auto length = static_cast<uint32_t>(message.size());
  unsent_.append(reinterpret_cast<const char*>(&length), sizeof length).append(message);
  pump();
}

// Reading comes first: a peer that has gone may have said why.
void Connection::pump() {
  std::array<char, 16384> part;
  while (socket_ && unread_.size() <= kMaxBytes + sizeof(uint32_t)) {
    const ssize_t got = recv(socket_.number(), part.data(), part.size(), 0);
    if (got < 0 && errno == EAGAIN) break;
    if (got <= 0) return end(got < 0 ? errno : 0);
    unread_.append(part.data(), got);
  }
  while (socket_ && !unsent_.empty()) {
    const ssize_t sent = ::send(socket_.number(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN) break;
    if (sent < 0) return end(errno);
    unsent_.erase(0, sent);
  }
}

std::optional<std::string> Connection::receive() {
  uint32_t length = 0;
  if (unread_.size() < sizeof length) return std::nullopt;
  std::memcpy(&length, unread_.data(), sizeof length);
  if (length > kMaxBytes) {
    unread_.clear();
    end(EMSGSIZE);
  }
  if (unread_.size() < sizeof length + length) return std::nullopt;
  std::string message = unread_.substr(sizeof length, length);
  unread_.erase(0, sizeof length + length);
  return message;
}

}  // namespace tutti
