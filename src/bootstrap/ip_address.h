// IP addresses, and which of this host's the other hosts should use.
#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <string>

namespace tutti {

// An address and a port, as plain bytes that ranks send each other.
struct IpAddress {
  union {
    sockaddr_in6 v6{};
    sockaddr_in v4;
  };

  int family() const { return v6.sin6_family; }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&v6); }
  socklen_t length() const { return family() == AF_INET ? sizeof v4 : sizeof v6; }
  uint16_t port() const { return ntohs(v6.sin6_port); }  // at the same place in both
  IpAddress with_port(uint16_t port) const;
  // The same family and port, on all of this host's addresses.
  IpAddress on_any_address() const;
  std::string text() const;
};

// The rest throw TUTTI_ERROR_SETTING or TUTTI_ERROR_SYSTEM. IPv4 goes before IPv6.
IpAddress resolve(const std::string& host, uint16_t port);
// With an empty name, of the first interface that may lead to other hosts.
IpAddress address_of_interface(const std::string& name);
// That from which this host's routes reach `other`.
IpAddress address_towards(const IpAddress& other);
IpAddress local_endpoint(int socket);

}  // namespace tutti
