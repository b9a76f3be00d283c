// One rank's connections to others of a team that spans hosts, each made at first use, and what
// they show of outages. Used under the OobEndpoint's lock.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "bootstrap/listener.h"
#include "bootstrap/membership.h"

namespace tutti {

class Network {
 public:
  // A second claimant of a rank, or a latecomer outside the team, is told `refusal_for` it, and
  // ignored.
  Network(const Membership& membership, std::function<std::string(int)> refusal_for);
  Network(Network&&) = delete;
  ~Network();

  // Takes the listener, and the addresses known so far. It needs that of each rank that it is the
  // first to send to.
  void update(const Membership& membership);
  // Rank 0's other listener, at which the ranks meet; or null.
  void set_meeting_point(std::shared_ptr<Listener> listener) {
    meeting_point_ = std::move(listener);
  }

  void send(int rank, std::string_view message) { connection_to(rank).send(message); }
  void send_to_connected(std::string_view message);
  // Also moves what is still to be sent.
  std::vector<std::string> receive();

  // That on which this rank writes to the other, in order.
  Connection& connection_to(int rank);
  void disconnect(int rank) { peers_.erase(rank); }
  const IpAddress& address_of(int rank) const { return addresses_.at(rank).endpoint; }

  // For how many seconds the rank's host has not answered; 0 for less than a few, and once the
  // connection has ended. It has to be asked several times a second.
  double silence_of(int rank);
  // Whether the connection ended with no sign that the host could be reached then.
  bool ended_in_silence(int rank);
  // The longest outage that has ended in the last so many seconds.
  double outage_within(double seconds) const;

  // The connection and the listener then outlive this, for as long as the process runs. To a rank
  // that comes back, their end would look like this rank's death.
  void keep_open_for(int rank) { peers_[rank].is_kept = true; }

 private:
  struct Peer {
    std::list<Connection> connections;  // two, if the ranks connected to each other at once
    std::optional<uint64_t> instance;
    // After an outage, a connection may pause for as long again. A new one shows its end at once.
    std::optional<Dial> probe;
    Clock::time_point probed_at;  // with success
    std::optional<Clock::time_point> silent_since;
    bool is_overdue = false;  // the connection itself has yet to come back from an outage
    bool is_kept = false;
  };

  Secret secret_with(int rank) const;
  void accept_from(Listener& listener);
  Clock::time_point probe(int rank, Peer& peer);

  const int rank_;
  const int size_;
  const uint64_t key_;
  const bool tells_of_duplicates_;
  const std::string secret_;
  const std::optional<Secret> private_key_;
  const std::function<std::string(int)> refusal_for_;
  const uint64_t instance_ = random_word();

  std::shared_ptr<Listener> listener_;
  std::shared_ptr<Listener> meeting_point_;
  std::vector<PeerAddress> addresses_;
  std::map<int, Peer> peers_;
  std::set<uint64_t> nonces_;  // of the handshakes so far, so that none is replayed
  std::list<Connection> refused_;
  std::map<Clock::time_point, double> outages_;  // their lengths, by their ends
};

}  // namespace tutti
