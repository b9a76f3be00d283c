// Who is in a team, and the key by which its ranks find each other.
#pragma once

#include <tutti/tutti.h>

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "bootstrap/ip_address.h"
#include "bootstrap/secret.h"
#include "support/task.h"

namespace tutti {

class Listener;

inline constexpr int kMaxRanks = TUTTI_MOST_RANKS;

// Tells a rank that another process has claimed its place.
inline constexpr std::string_view kDuplicateNotice = "rival";

// Where a rank is.
struct PeerAddress {
  uint64_t machine = 0;  // equal for ranks that share a network stack
  uint64_t host = 0;     // and a user too, so that they can use each other's Unix sockets
  IpAddress endpoint;
  uint32_t unused = 0;
  PublicKey key{};  // where the ranks have met through an allgather
};

// Where rank 0 listens.
struct Master {
  std::string host;
  int port = 0;
};

struct Membership {
  int rank = 0;
  int size = 1;
  uint64_t key = 0;               // the same on all ranks, and no other live team's; no secret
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
  std::string secret;                  // TUTTI_SECRET
  std::optional<Secret> private_key;   // to this rank's PeerAddress::key
};

// The same text gives the same key in every process.
uint64_t key_of(std::string_view text);

// As PeerAddress::machine.
uint64_t machine_key();
// This process's user, as those outside its container know it.
uint64_t user_id();
// This rank's, with neither endpoint nor key.
PeerAddress own_place();

tutti_id_t make_id();
uint64_t key_of(const tutti_id_t& id);

// Agrees on the key through the bootstrap's allgather. If the hosts differ, also finds addresses
// that reach each other, and opens the listener.
Task meet_through_bootstrap(Membership& membership, const std::string& interface, double timeout);

// Gives `child` the addresses of its `members` in `parent`, unless they share a host.
void inherit_addresses(const Membership& parent, std::span<const int32_t> members,
                       Membership& child);

}  // namespace tutti
