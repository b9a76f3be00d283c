#include "bootstrap/connection.h"

#include <netinet/tcp.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>

namespace tutti {
namespace {

using namespace std::chrono_literals;

Secret secret_of_connection(const Secret& secret, const Handshake& handshake) {
  return derive_secret(secret,
                       {reinterpret_cast<const char*>(&handshake), offsetof(Handshake, proof)});
}

}  // namespace

// By default the kernel gives up after 15 minutes, or sooner for probes. TCP_RTO_MAX_MS would end
// the pause after an outage, but also the connection, after 15 attempts with the own link down.
void ride_out_outages(int socket) {
  constexpr int kLimit = std::chrono::milliseconds(24h).count();
  setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &kLimit, sizeof kLimit);
}

Connection::Connection(const IpAddress& to, Handshake handshake, const Secret& secret)
    : to_(to), dial_(to), next_to_send_(2), next_to_receive_(1) {
  handshake.nonce = random_word();
  secret_ = secret_of_connection(secret, handshake);
  seal(secret_, 0, "").copy(handshake.proof, sizeof handshake.proof);
  unsent_.assign(reinterpret_cast<const char*>(&handshake), sizeof handshake);
}

// A stranger is sent an empty message, which tells it nothing of the secret.
Connection::Connection(PrivateSocket socket, const Handshake& handshake, const Secret& secret)
    : secret_(secret_of_connection(secret, handshake)), next_to_send_(1), next_to_receive_(2) {
  open(std::move(socket));
  if (unseal(secret_, 0, {handshake.proof, sizeof handshake.proof})) return;
  unsent_.assign(sizeof(uint32_t), '\0');
  pump();
  unread_.clear();
  end(EKEYREJECTED);
}

void Connection::open(PrivateSocket socket) {
  socket_ = std::move(socket);
  socket_.set_option(IPPROTO_TCP, TCP_NODELAY);
  ride_out_outages(socket_.number());
  local_ = local_endpoint(socket_.number());
  has_opened_ = true;
}

// Only a refusal comes from the other host. Any other error may pass with an outage.
void Connection::keep_dialling() {
  const int result = dial_->result();
  if (result == 0) {
    open(dial_->take_socket());
    dial_.reset();
  } else if (result == ECONNREFUSED || result == ECONNRESET || result == EPIPE) {
    end(result);
  } else {
    if (result != EINPROGRESS) error_ = result;
    if (dial_->age() > (result == EINPROGRESS ? 4000ms : 250ms)) dial_.emplace(to_);
  }
}

void Connection::end(int error) {
  error_ = error;
  ended_at_ = Clock::now();
  socket_ = {};
  dial_.reset();
}

bool Connection::timed_out() const {
  constexpr int kErrors[] = {ETIMEDOUT, EHOSTUNREACH, EHOSTDOWN, ENETUNREACH, ENETDOWN};
  return ended() && std::ranges::count(kErrors, error_) > 0;
}

const char* Connection::last_error() const {
  return error_ == 0             ? "it hung up"
         : error_ == EINPROGRESS ? "no answer"
         : was_rejected()        ? "it has another secret"
                                 : std::strerror(error_);
}

Clock::time_point Connection::heard_at() {
  if (!socket_) return heard_at_;
  if (!std::exchange(probes_, true)) {
    heard_at_ = Clock::now();
    socket_.set_option(IPPROTO_TCP, TCP_KEEPIDLE, 1);
    socket_.set_option(IPPROTO_TCP, TCP_KEEPINTVL, 1);
    socket_.set_option(SOL_SOCKET, SO_KEEPALIVE, 1);
  }
  tcp_info state{};
  socklen_t length = sizeof state;
  getsockopt(socket_.number(), IPPROTO_TCP, TCP_INFO, &state, &length);
  const std::chrono::milliseconds ago(
      std::min(state.tcpi_last_ack_recv, state.tcpi_last_data_recv));
  return heard_at_ = std::max<Clock::time_point>(heard_at_, Clock::now() - ago);
}

void Connection::send(std::string_view message) {
  const std::string sealed = seal(secret_, next_to_send_, message);
  next_to_send_ += 2;
  const auto length = static_cast<uint32_t>(sealed.size());
  unsent_.append(reinterpret_cast<const char*>(&length), sizeof length).append(sealed);
  pump();
}

// Reading comes first: a peer that has gone may have said why.
void Connection::pump() {
  if (dial_) keep_dialling();
  std::array<char, 16384> part;
  while (socket_ && unread_.size() <= kMaxBytes + kSealBytes + sizeof(uint32_t)) {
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
  const bool fits = length <= kMaxBytes + kSealBytes;
  if (fits && unread_.size() < sizeof length + length) return std::nullopt;
  std::optional<std::string> message;
  if (fits)
    message =
        unseal(secret_, next_to_receive_, std::string_view(unread_).substr(sizeof length, length));
  next_to_receive_ += 2;
  unread_.erase(0, message ? sizeof length + length : unread_.size());
  if (!message) end(length == 0 ? EKEYREJECTED : fits ? EBADMSG : EMSGSIZE);
  return message;
}

}  // namespace tutti
