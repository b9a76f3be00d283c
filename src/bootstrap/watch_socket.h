// How `tutti_info --watch` asks this user's processes on the host for their state.
//
// Each has a UnixSocket, so it hears no other user. A query carries an empty file in memory. The
// process writes its answer there, and says so with a datagram that holds no more than its number.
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
