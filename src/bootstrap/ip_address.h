// IP addresses as plain values.
#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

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
  bool is_loopback() const;
  std::string text() const;
  bool operator==(const IpAddress& other) const;
};

// The same in fewer bytes, for lists. With port 0 it stands for none.
struct PackedAddress {
  PackedAddress() = default;
  explicit PackedAddress(const IpAddress& address);
  bool operator==(const PackedAddress&) const = default;

  unsigned char bytes[16]{};
  uint16_t port = 0;
};
std::vector<IpAddress> unpack(std::span<const PackedAddress> list);

// Nothing for another family, or a link-local address, which means nothing to another host.
std::optional<IpAddress> address_in(const sockaddr* address);
std::optional<IpAddress> parse_address(const std::string& text, uint16_t port);

// These throw TUTTI_ERROR_SYSTEM. The first gives that from which this host's routes reach `other`.
IpAddress address_towards(const IpAddress& other);
IpAddress local_endpoint(int socket);

}  // namespace tutti
