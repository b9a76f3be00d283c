// How `tutti_info --watch` asks this user's processes on the host for their state.
//
// Each has a UnixSocket, so it hears no other user. It replies to any datagram with its own number,
// and no more, since another user may by then have taken the name of the watcher's socket. If the
// datagram carries a file, it first writes its state there. A watcher sends a file only to a
// process that has just replied: a stopped one would keep it, and Linux limits a user's files in
// flight.
#pragma once

#include <functional>
#include <vector>

#include "bootstrap/unix_socket.h"

namespace tutti {

class WatchSocket {
 public:
  // Throws where the process is short of descriptors.
  WatchSocket();
  // Answers the queries that have come, and waits for nothing.
  void serve(const std::function<std::string()>& answer) const;

 private:
  int number_;
  UnixSocket socket_;
};

// An answer for each such process, or nothing where none came within `seconds`.
std::vector<std::optional<std::string>> ask_watch_sockets(double seconds);

}  // namespace tutti
