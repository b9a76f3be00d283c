#include "bootstrap/ip_address.h"

#include <netdb.h>

#include <array>
#include <cstring>

#include "bootstrap/private_socket.h"
#include "support/error.h"

namespace tutti {
namespace {

// What precedes an IPv4 address in its IPv6 form.
constexpr unsigned char kMappedPrefix[12] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

IpAddress unpack_one(const PackedAddress& packed) {
  IpAddress address;
  if (std::memcmp(packed.bytes, kMappedPrefix, sizeof kMappedPrefix) == 0) {
    address.v4.sin_family = AF_INET;
    std::memcpy(&address.v4.sin_addr, packed.bytes + sizeof kMappedPrefix, sizeof(in_addr));
  } else {
    address.v6.sin6_family = AF_INET6;
    std::memcpy(&address.v6.sin6_addr, packed.bytes, sizeof packed.bytes);
  }
  return address.with_port(packed.port);
}

}  // namespace

IpAddress IpAddress::with_port(uint16_t port) const {
  IpAddress other = *this;
  other.v6.sin6_port = htons(port);
  return other;
}

IpAddress IpAddress::on_any_address() const {
  return {.v6 = {.sin6_family = v6.sin6_family, .sin6_port = v6.sin6_port}};
}

bool IpAddress::is_loopback() const {
  return family() == AF_INET ? ntohl(v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET
                             : IN6_IS_ADDR_LOOPBACK(&v6.sin6_addr);
}

std::string IpAddress::text() const {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(get(), length(), host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return fmt::format("{} port {}", host.data(), port());
}

bool IpAddress::operator==(const IpAddress& other) const {
  return PackedAddress(*this) == PackedAddress(other);
}

PackedAddress::PackedAddress(const IpAddress& address) : port(address.port()) {
  if (address.family() == AF_INET) {
    std::memcpy(bytes, kMappedPrefix, sizeof kMappedPrefix);
    std::memcpy(bytes + sizeof kMappedPrefix, &address.v4.sin_addr, sizeof(in_addr));
  } else {
    std::memcpy(bytes, &address.v6.sin6_addr, sizeof bytes);
  }
}

std::vector<IpAddress> unpack(std::span<const PackedAddress> list) {
  std::vector<IpAddress> addresses;
  for (const PackedAddress& each : list) {
    if (each.port != 0) addresses.push_back(unpack_one(each));
  }
  return addresses;
}

std::optional<IpAddress> address_in(const sockaddr* address) {
  if (!address || (address->sa_family != AF_INET && address->sa_family != AF_INET6))
    return std::nullopt;
  IpAddress found;
  found.v6.sin6_family = address->sa_family;
  std::memcpy(&found.v6, address, found.length());
  if (found.family() == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&found.v6.sin6_addr)) return std::nullopt;
  return found;
}

std::optional<IpAddress> parse_address(const std::string& text, uint16_t port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (getaddrinfo(text.c_str(), nullptr, &hints, &first) != 0) return std::nullopt;
  const std::optional<IpAddress> address = address_in(first->ai_addr);
  freeaddrinfo(first);
  return address ? std::optional(address->with_port(port)) : std::nullopt;
}

// Connecting a datagram socket sends nothing.
IpAddress address_towards(const IpAddress& other) {
  const PrivateSocket probe(other.family(), SOCK_DGRAM);
  if (connect(probe.number(), other.get(), other.length()) != 0) {
    fail_with_errno("reach rank 0 at " + other.text());
  }
  return local_endpoint(probe.number()).with_port(0);
}

// A socket that listens on all IPv6 addresses also takes IPv4, in the other form.
IpAddress local_endpoint(int socket) {
  IpAddress own;
  socklen_t length = sizeof own.v6;
  if (getsockname(socket, reinterpret_cast<sockaddr*>(&own.v6), &length) != 0) {
    fail_with_errno("read a socket's address");
  }
  return unpack_one(PackedAddress(own));
}

}  // namespace tutti
