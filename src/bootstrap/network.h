// One rank's connections to others of a team that spans hosts, each made at first use. Used
// under the OobEndpoint's lock.
#pragma once

#include <functional>
#include <map>

#include "bootstrap/membership.h"

namespace tutti {

class Network {
 public:
  // A second claimant of a rank, or a latecomer outside the team, is told `refusal_for` it, and
  // ignored. `membership` has to outlive this, and have the address of each rank that is sent to
  // first.
  Network(const Membership& membership, std::function<std::string(int)> refusal_for);
  Network(Network&&) = delete;
  ~Network();

  void send(int rank, std::string_view message) { connection_to(rank).send(message); }
  void send_to_connected(std::string_view message);
  // Also moves what is still to be sent.
  std::vector<std::string> receive();

  // That on which this rank writes to the other, in order.
  Connection& connection_to(int rank);
  void disconnect(int rank) { connections_.erase(rank); }

 private:
  void accept_pending();

  const Membership& membership_;
  std::shared_ptr<Listener> listener_;
  std::function<std::string(int)> refusal_for_;
  uint64_t instance_ = random_word();
  std::map<int, uint64_t> instances_;
  // Two ranks that connect to each other at once have two.
  std::map<int, std::list<Connection>> connections_;
  std::list<Connection> refused_;
};

}  // namespace tutti
