#include "settings.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <memory>
#include <optional>

#include "status.h"

namespace tutti::drop_in {
namespace {

std::string trimmed(const std::string& words) {
  const size_t first = words.find_first_not_of(" \t\r");
  if (first == std::string::npos) return "";
  return words.substr(first, words.find_last_not_of(" \t\r") - first + 1);
}

std::string from_environment(const char* name) {
  const char* const value = std::getenv(name);
  return value ? trimmed(value) : "";
}

std::optional<int> number_in(const char* name) {
  const std::string value = variable(name);
  char* end = nullptr;
  const auto number = static_cast<int>(std::strtol(value.c_str(), &end, 0));
  return end != value.c_str() ? std::optional(number) : std::nullopt;
}

// A link-local address means nothing on another host.
bool has_address(const ifaddrs& each) {
  if (!each.ifa_addr || (each.ifa_flags & IFF_UP) == 0) return false;
  const auto* const v6 = reinterpret_cast<const sockaddr_in6*>(each.ifa_addr);
  return each.ifa_addr->sa_family == AF_INET ||
         (each.ifa_addr->sa_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&v6->sin6_addr));
}

// The list is of prefixes, or after "=" of names. "^" in front turns it round.
bool is_picked(std::string list, const std::string& name) {
  const bool excludes = list.starts_with('^');
  list.erase(0, excludes ? 1 : 0);
  const bool is_exact = list.starts_with('=');
  std::istringstream words(list.substr(is_exact ? 1 : 0));
  for (std::string word; std::getline(words, word, ',');) {
    word = trimmed(word);
    if (!word.empty() && (is_exact ? name == word : name.starts_with(word))) return !excludes;
  }
  return excludes;
}

void check_range(const char* field, int value, int least, int most) {
  if (value != NCCL_CONFIG_UNDEF_INT && (value < least || value > most))
    fail(ncclInvalidArgument, "config.", field, " is ", value);
}

}  // namespace

std::string variable(const char* name) {
  if (std::getenv(name)) return from_environment(name);
  std::string own_file = from_environment("NCCL_CONF_FILE");
  if (own_file.empty()) own_file = from_environment("HOME") + "/.nccl.conf";
  for (const std::string& path : {own_file, std::string("/etc/nccl.conf")}) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      const size_t sign = line.find('=');
      if (sign != std::string::npos && trimmed(line.substr(0, sign)) == name)
        return trimmed(line.substr(sign + 1));
    }
  }
  return "";
}

std::string interface_name() {
  const std::string list = variable("NCCL_SOCKET_IFNAME");
  if (list.empty() || !from_environment("TUTTI_INTERFACE").empty()) return "";
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) fail(ncclSystemError, "cannot list the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owned(first, freeifaddrs);
  std::string loopback;
  for (const ifaddrs* each = first; each; each = each->ifa_next) {
    if (!has_address(*each) || !is_picked(list, each->ifa_name)) continue;
    if ((each->ifa_flags & IFF_LOOPBACK) == 0) return "";
    loopback = each->ifa_name;
  }
  if (!loopback.empty()) return loopback;
  fail(ncclInvalidUsage, "NCCL_SOCKET_IFNAME is \"", list,
       "\", and this host has no such interface that is up and has an address");
}

// The caller's struct may be from an earlier release or a later one.
Config::Config(const ncclConfig_t* given) {
  if (given) {
    if (given->magic != whole.magic || given->size < offsetof(ncclConfig_t, cgaClusterSize))
      fail(ncclInvalidArgument, "config was not made with NCCL_CONFIG_INITIALIZER");
    // The 4 bytes behind the last field of an older struct may be padding.
    const size_t known =
        given->version < NCCL_VERSION(2, 17, 0)   ? offsetof(ncclConfig_t, cgaClusterSize)
        : given->version < NCCL_VERSION(2, 25, 0) ? offsetof(ncclConfig_t, trafficClass)
                                                  : sizeof whole;
    const size_t bytes = std::min(given->size, known);
    std::memcpy(&whole, given, bytes);
    whole.size = bytes;
  }
  check_range("blocking", whole.blocking, 0, 1);
  check_range("splitShare", whole.splitShare, 0, 1);
  check_range("cgaClusterSize", whole.cgaClusterSize, 0, INT_MAX);
  check_range("maxCTAs", whole.maxCTAs, 1, INT_MAX);
  check_range("minCTAs", whole.minCTAs, 1, whole.maxCTAs > 0 ? whole.maxCTAs : INT_MAX);

  // As in NCCL, a variable overrides the config.
  blocks = number_in("NCCL_COMM_BLOCKING").value_or(whole.blocking) != 0;
  max_blocks = std::clamp(number_in("NCCL_MAX_CTAS").value_or(whole.maxCTAs), 0, 1024);
  if (!from_environment("TUTTI_MAX_SMS").empty()) max_blocks = 0;
  if (whole.commName) name = whole.commName;
  if (whole.netName) network = whole.netName;
}

}  // namespace tutti::drop_in
