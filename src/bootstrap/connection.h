// A non-blocking TCP connection that carries length-prefixed packets. Its owner serializes its use.
#pragma once

#include <optional>

#include "bootstrap/ip_address.h"
#include "bootstrap/private_socket.h"
#include "support/clock.h"

namespace tutti {

// What the connecting side sends first.
struct Handshake {
  uint64_t magic = 0x3130'6974'7475'7400;
  uint64_t key = 0;       // of the team
  uint64_t instance = 0;  // tells apart two that claim one rank
  int32_t from = 0;
  int32_t to = 0;
};

class Connection {
 public:
  // A longer message ends the connection.
  static constexpr size_t kMaxBytes = size_t{8} << 20;
  static constexpr std::chrono::seconds kMaxSilence{6};

  explicit Connection(PrivateSocket socket);
  Connection(const IpAddress& to, const Handshake& handshake);

  void send(std::string_view message);
  // Writes and reads what it can.
  void pump();
  std::optional<std::string> receive();

  int socket() const { return socket_.number(); }  // -1 once it has ended
  bool flushed() const { return unsent_.empty(); }
  bool ended() const { return !socket_; }
  bool ended_before(std::chrono::milliseconds ago) const {
    return ended() && Clock::now() - ended_at_ > ago;
  }
  const char* why_ended() const;
  // Whether the other host has stopped acknowledging, which its kernel does for a process that is
  // slow or stopped. The first call starts the probes.
  bool is_silent();

 private:
  void end(int error);

  PrivateSocket socket_;
  std::string unsent_;
  std::string unread_;
  int error_ = 0;
  Clock::time_point ended_at_;
  std::optional<Clock::time_point> probed_since_;
};

}  // namespace tutti
