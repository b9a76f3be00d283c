#include "bootstrap/ip_address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "bootstrap/private_socket.h"
#include "support/error.h"

namespace tutti {
namespace {

// A link-local address means nothing without its own host's number for the interface.
void consider(const sockaddr* address, std::optional<IpAddress>& best) {
  if (!address || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) return;
  IpAddress found;
  found.v6.sin6_family = address->sa_family;
  std::memcpy(&found.v6, address, found.length());
  if (found.family() == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&found.v6.sin6_addr)) return;
  if (!best || (best->family() == AF_INET6 && found.family() == AF_INET)) best = found;
}

bool may_lead_out(const ifaddrs& interface) {
  const std::string_view name = interface.ifa_name;
  constexpr std::string_view kBridges[] = {"br-",   "cni",    "docker", "lxcbr",
                                           "lxdbr", "podman", "virbr"};
  return (interface.ifa_flags & IFF_LOOPBACK) == 0 &&
         std::ranges::none_of(kBridges,
                              [&](std::string_view each) { return name.starts_with(each); });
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

std::string IpAddress::text() const {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(get(), length(), host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return fmt::format("{} port {}", host.data(), port());
}

IpAddress resolve(const std::string& host, uint16_t port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first);
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owned(first, freeaddrinfo);
  std::optional<IpAddress> best;
  for (const addrinfo* each = first; each; each = each->ai_next) consider(each->ai_addr, best);
  if (best) return best->with_port(port);
  fail(TUTTI_ERROR_SETTING,
       "cannot find rank 0's host \"{:.100}\" ({}); set MASTER_ADDR to its address", host,
       error != 0 ? gai_strerror(error) : "it is link-local");
}

IpAddress address_of_interface(const std::string& name) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) fail_with_errno("list the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owned(first, freeifaddrs);
  std::optional<IpAddress> best;
  for (const ifaddrs* each = first; each; each = each->ifa_next) {
    const bool wanted = name.empty() ? may_lead_out(*each) : name == each->ifa_name;
    if (wanted && (each->ifa_flags & IFF_UP) != 0) consider(each->ifa_addr, best);
  }
  if (best) return *best;
  if (name.empty())
    fail(TUTTI_ERROR_SETTING,
         "no network interface leads to other hosts; name one in TUTTI_INTERFACE");
  fail(TUTTI_ERROR_SETTING,
       "TUTTI_INTERFACE: this host has no interface \"{:.60}\" that is up and has an address",
       name);
}

// Connecting a datagram socket sends nothing.
IpAddress address_towards(const IpAddress& other) {
  const PrivateSocket probe(other.family(), SOCK_DGRAM);
  if (connect(probe.number(), other.get(), other.length()) != 0) {
    fail_with_errno("reach rank 0 at " + other.text());
  }
  return local_endpoint(probe.number()).with_port(0);
}

IpAddress local_endpoint(int socket) {
  IpAddress own;
  socklen_t length = sizeof own.v6;
  if (getsockname(socket, reinterpret_cast<sockaddr*>(&own.v6), &length) != 0) {
    fail_with_errno("read a socket's address");
  }
  return own;
}

}  // namespace tutti
