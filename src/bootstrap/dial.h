// TCP connections that are being opened, to carry messages or just to see whether an address can be
// reached. The other host's kernel opens them, so its process may be busy or stopped.
#pragma once

#include <cerrno>

#include "bootstrap/ip_address.h"
#include "bootstrap/private_socket.h"
#include "support/clock.h"

namespace tutti {

class Dial {
 public:
  explicit Dial(const IpAddress& to);

  // EINPROGRESS, then 0 or why it failed.
  int result();
  Clock::duration age() const { return Clock::now() - since_; }
  // Once it has opened.
  PrivateSocket take_socket() { return std::move(socket_); }

 private:
  PrivateSocket socket_;
  int result_ = EINPROGRESS;
  Clock::time_point since_ = Clock::now();
};

// Tries all addresses of one host at once. They come best first.
class AddressProbe {
 public:
  // An address gets 10 s, or half of `timeout`. If the host is known to be another, one that this
  // host has too is not tried.
  AddressProbe(std::vector<IpAddress> addresses, double timeout, bool is_other_host);

  // Does not wait long for a better address once one has opened, nor at all for a worse one.
  bool is_over();
  // For each address, as Dial::result.
  const std::vector<int>& results() const { return results_; }
  const std::vector<IpAddress>& addresses() const { return addresses_; }

 private:
  std::vector<IpAddress> addresses_;
  std::vector<std::optional<Dial>> dials_;
  std::vector<int> results_;
  Clock::time_point until_;
};

// "10.0.0.1 port 4711 (No route to host)", and so on for each.
std::string describe_failures(std::span<const IpAddress> addresses, std::span<const int> errors);

}  // namespace tutti
