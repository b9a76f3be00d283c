// The port on which other hosts reach a rank. The teams that are made from a team share its
// listener, so they know each other's addresses without talking. Works on any thread.
#pragma once

#include <deque>
#include <list>
#include <memory>
#include <mutex>

#include "bootstrap/connection.h"

namespace tutti {

class Listener {
 public:
  // Port 0 takes a free one. With any other, this process's teams share the listener.
  static std::shared_ptr<Listener> open(const IpAddress& at);
  explicit Listener(std::span<const IpAddress> addresses);

  std::vector<IpAddress> endpoints();
  std::vector<int> sockets();
  // One that listens on all of the host's addresses keeps only these.
  void narrow_to(std::span<const IpAddress> addresses);

  struct Incoming {
    PrivateSocket socket;
    Clock::time_point since;
    std::optional<Handshake> handshake;
  };
  // The connections for this rank of this team. Others wait for their own team to ask.
  std::list<Incoming> take(uint64_t key, int rank);
  // From now on it closes them, until some hundred later teams have ended.
  void retire(uint64_t key, int rank);

 private:
  void listen_on(const IpAddress& at);
  void accept_pending();
  bool is_unwanted(Incoming& incoming, bool crowded) const;

  std::mutex mutex_;
  std::vector<PrivateSocket> sockets_;
  std::list<Incoming> incoming_;
  std::deque<std::pair<uint64_t, int>> retired_;
};

}  // namespace tutti
