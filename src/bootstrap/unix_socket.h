// A rank's datagram socket, named after its team's key and its user. It leaves no file, carries
// descriptors, hears only this user's processes, and closes with its process however that ends.
#pragma once

#include <optional>
#include <vector>

#include "bootstrap/private_socket.h"
#include "support/error.h"

namespace tutti {

class UnixSocket {
 public:
  static constexpr size_t kMaxBytes = 16384;

  struct Datagram {
    std::string bytes;
    Descriptor descriptor;                // empty if none was sent, or if this process has too many
    std::optional<int> other_users_rank;  // in place of both, from `greet_other_user`
  };

  UnixSocket(uint64_t key, int rank);

  // False while that rank's Unix socket is not there, or is full.
  bool try_send(int rank, std::string_view bytes, const Descriptor& descriptor = {}) const;
  std::optional<Datagram> try_receive() const;
  bool is_open(int rank) const;
  // The rank and the user in the name of each socket on this host that has the same key.
  std::vector<std::pair<int, uint64_t>> all_of_key() const;
  uint64_t user() const { return user_; }
  // If another user has a socket for this key and rank: tells that of this rank, and gives the
  // user.
  std::optional<uint64_t> greet_other_user(int rank) const;

 private:
  uint64_t key_;
  uint64_t user_;
  int rank_;
  PrivateSocket socket_;
};

Error claimed_twice(int rank);

}  // namespace tutti
