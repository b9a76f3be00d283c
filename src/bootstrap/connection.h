// A non-blocking TCP connection that carries length-prefixed messages, each sealed with a secret
// that both ends have. It outlasts an outage. Its owner serializes its use.
#pragma once

#include <optional>

#include "bootstrap/dial.h"
#include "bootstrap/secret.h"

namespace tutti {

// What the connecting side sends first.
struct Handshake {
  uint64_t magic = 0x3230'6974'7475'7400;
  uint64_t key = 0;       // of the team
  uint64_t instance = 0;  // tells apart two that claim one rank
  int32_t from = 0;
  int32_t to = 0;
  // The Connection fills these in.
  uint64_t nonce = 0;
  char proof[kSealBytes]{};
};

// Has the kernel keep a TCP socket through an outage.
void ride_out_outages(int socket);

class Connection {
 public:
  // A longer message ends the connection.
  static constexpr size_t kMaxBytes = size_t{8} << 20;

  // Connects again and again for as long as the host cannot be reached.
  Connection(const IpAddress& to, Handshake handshake, const Secret& secret);
  // One that was accepted. It has ended unless the handshake proves the secret.
  Connection(PrivateSocket socket, const Handshake& handshake, const Secret& secret);

  void send(std::string_view message);
  // Writes and reads what it can.
  void pump();
  std::optional<std::string> receive();

  int socket() const { return socket_.number(); }            // -1 unless it is open
  const IpAddress& local_address() const { return local_; }  // once it has opened
  bool flushed() const { return unsent_.empty(); }
  bool has_opened() const { return has_opened_; }
  bool ended() const { return ended_at_.has_value(); }
  bool ended_before(std::chrono::milliseconds ago) const {
    return ended_at_ && Clock::now() - *ended_at_ >= ago;
  }
  // Whether that was because the two ends have different secrets.
  bool was_rejected() const { return error_ == EKEYREJECTED; }
  // Or because an outage was too long even so.
  bool timed_out() const;
  // Why it has ended, or has yet to open.
  const char* last_error() const;

  // When the other host last acknowledged anything, which its kernel does for a process that is
  // slow or stopped. The first call starts the probes, of which there is one a second.
  Clock::time_point heard_at();

 private:
  void open(PrivateSocket socket);
  void keep_dialling();
  void end(int error);

  IpAddress to_;
  IpAddress local_;
  std::optional<Dial> dial_;
  PrivateSocket socket_;
  bool has_opened_ = false;

  Secret secret_;  // of this connection alone
  // The side that connects numbers its messages evenly, from the handshake's 0.
  uint64_t next_to_send_;
  uint64_t next_to_receive_;
  std::string unsent_;
  std::string unread_;

  int error_ = EINPROGRESS;
  std::optional<Clock::time_point> ended_at_;
  Clock::time_point heard_at_ = Clock::now();
  bool probes_ = false;
};

}  // namespace tutti
