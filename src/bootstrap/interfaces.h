// This host's network interfaces, and which of them a rank may use to reach other hosts. Works on
// any thread. `named` is TUTTI_INTERFACE, or empty.
#pragma once

#include "bootstrap/ip_address.h"

namespace tutti {

struct Candidates {
  std::vector<IpAddress> addresses;  // best first
  std::string variable;              // that has picked them; empty if Tutti has
  std::string warning;               // of a variable that has picked none, and is ignored
};

// Those of `named`, or else those that NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME pick, or else all
// that may lead to another host. Throws TUTTI_ERROR_SETTING where `named` has none.
Candidates find_candidates(const std::string& named);

// For a team whose rank 0 is reached at `hub`: the address by which this host's routes lead there,
// unless a variable rules that out. Later teams try it first.
IpAddress choose_address(const std::string& named, const IpAddress& hub);

// The interface that has this address, whatever the port; empty if it is not this host's.
std::string interface_of(const IpAddress& address);
// Whether that interface is up, and its link too.
bool has_carrier(const IpAddress& address);

}  // namespace tutti
