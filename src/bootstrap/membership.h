// Who is in a team, and the key by which its ranks find each other.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "bootstrap/listener.h"
#include "support/task.h"

namespace tutti {

inline constexpr int kMaxRanks = TUTTI_MOST_RANKS;

// Tells a rank that another process has claimed its place.
inline constexpr std::string_view kDuplicateNotice = "rival";

// Where a rank is.
struct PeerAddress {
  uint64_t host = 0;  // equal for ranks that can reach each other's Unix sockets
  IpAddress endpoint;
  uint32_t follows_master = 0;  // on rank 0's host, it is reached wherever rank 0 is
};

// Where rank 0 listens.
struct Master {
  std::string host;
  int port = 0;
};

struct Membership {
  int rank = 0;
  int size = 1;
  uint64_t key = 0;               // the same on all ranks, and no other live team's
  tutti_bootstrap_t bootstrap{};  // where `start` is set, the key is still to be agreed through it
  std::shared_ptr<void> bootstrap_context;
  // Where that is an id's thread: whom it waits for. Only from within a wait on kBootstrap.
  std::function<std::string()> bootstrap_awaits;
  std::optional<Master> master;  // the addresses are still to be swapped there

  // Where a script has given the ranks their variables: stands for what started this one.
  std::optional<uint64_t> starter;

  // For a team that may span hosts.
  std::shared_ptr<Listener> listener;
  std::vector<PeerAddress> addresses;  // by rank
  uint64_t nonce = 0;                  // tells apart jobs of one key that met at different masters
};

// The same text gives the same key in every process.
uint64_t key_of(std::string_view text);

// As PeerAddress::host.
uint64_t host_key();

tutti_id_t make_id();
uint64_t key_of(const tutti_id_t& id);

// Agrees on the key through the bootstrap's allgather, and on addresses if the hosts differ.
Task agree_on_key(Membership& membership, const std::string& interface);

// Opens the listener, makes rank 0's address known, and gives this rank's.
PeerAddress prepare_for_master(Membership& membership, const std::string& interface);

// Gives `child` the addresses of its `members` in `parent`, unless they share a host.
void inherit_addresses(const Membership& parent, std::span<const int32_t> members,
                       Membership& child);

}  // namespace tutti
