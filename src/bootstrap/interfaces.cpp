#include "bootstrap/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <memory>
#include <tuple>

#include "support/config_file.h"
#include "support/settings.h"
#include "support/text.h"

namespace tutti {
namespace {

struct Interface {
  std::string label;  // "eth0", or for a further address perhaps "eth0:1"
  IpAddress address;
  unsigned flags;

  std::string device() const { return label.substr(0, label.find(':')); }
  bool may_lead_out() const { return (flags & (IFF_LOOPBACK | IFF_RUNNING)) == IFF_RUNNING; }
};

// The index of the latest team's interface.
std::atomic<unsigned> last_chosen = 0;

// One for each address.
std::vector<Interface> list_interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) fail_with_errno("list the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owned(first, freeifaddrs);
  std::vector<Interface> all;
  for (const ifaddrs* each = first; each; each = each->ifa_next) {
    if (const std::optional<IpAddress> address = address_in(each->ifa_addr))
      all.push_back({each->ifa_name, *address, each->ifa_flags});
  }
  return all;
}

Interface owner_of(const IpAddress& address) {
  for (const Interface& each : list_interfaces()) {
    if (each.address == address.with_port(0) ||
        (address.is_loopback() && (each.flags & IFF_LOOPBACK) != 0))
      return each;
  }
  return {};
}

// Docker calls a network's bridge "br-" and 12 digits.
bool is_for_containers(std::string_view name) {
  constexpr std::string_view kPrefixes[] = {"cni", "docker", "lxcbr", "lxdbr", "podman", "virbr"};
  return (name.starts_with("br-") && name.size() == 15) ||
         std::ranges::any_of(kPrefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

// NCCL's list is of prefixes, or after "=" of names, and "^" in front turns it round.
bool is_in_nccl_list(std::string_view list, std::string_view name) {
  const bool excludes = list.starts_with('^');
  list = trim(list.substr(excludes ? 1 : 0));
  const bool is_exact = list.starts_with('=');
  const auto matches = [&](auto word) { return is_exact ? name == word : name.starts_with(word); };
  return std::ranges::any_of(split(list.substr(is_exact ? 1 : 0), ","), matches) != excludes;
}

bool is_in_list(std::string_view list, std::string_view name) {
  return std::ranges::count(split(list, ","), name) > 0;
}

std::optional<Variable> read_nccl_variable(const std::string& name) {
  if (auto variable = read_variable(name)) return variable;
  const std::optional<Variable> own_file = read_variable("NCCL_CONF_FILE");
  for (const std::string& path :
       {own_file ? std::string(trim(own_file->text)) : in_home(".nccl.conf"),
        std::string("/etc/nccl.conf")}) {
    if (auto variable = ConfigFile(path).find(name)) return variable;
  }
  return std::nullopt;
}

// As in NCCL, that variable rules out the addresses of the other family.
void keep_nccls_family(std::vector<Interface>& all) {
  const std::optional<Variable> variable = read_nccl_variable("NCCL_SOCKET_FAMILY");
  const std::string family = variable ? lower(trim(variable->text)) : "";
  std::erase_if(all, [&](const Interface& each) {
    return family == (each.address.family() == AF_INET ? "af_inet6" : "af_inet") &&
           (each.flags & IFF_LOOPBACK) == 0;
  });
}

// The latest team's first, then IPv4 before IPv6, then the faster link.
void append_best_first(const std::vector<Interface>& all, const auto& is_wanted,
                       std::vector<IpAddress>& addresses) {
  std::vector<std::tuple<bool, bool, int, size_t>> order;
  for (size_t i = 0; i < all.size(); ++i) {
    if (!is_wanted(all[i]) || std::ranges::count(addresses, all[i].address) > 0) continue;
    int speed = 0;
    std::ifstream("/sys/class/net/" + all[i].device() + "/speed") >> speed;
    order.emplace_back(if_nametoindex(all[i].device().c_str()) != last_chosen,
                       all[i].address.family() != AF_INET, -std::max(speed, 0), i);
  }
  std::ranges::sort(order);
  for (const auto& each : order) addresses.push_back(all[std::get<size_t>(each)].address);
}

}  // namespace

Candidates find_candidates(const std::string& named) {
  std::vector<Interface> all = list_interfaces();
  Candidates found;
  const auto take = [&](const auto& is_wanted) {
    append_best_first(all, is_wanted, found.addresses);
  };
  if (!named.empty()) {
    take([&](const Interface& each) {
      return (each.flags & IFF_UP) != 0 && is_in_list(named, each.label);
    });
    found.variable = "TUTTI_INTERFACE";
    if (!found.addresses.empty()) return found;
    fail(TUTTI_ERROR_SETTING,
         "TUTTI_INTERFACE: this host has no interface \"{:.60}\" that is up and has an address",
         named);
  }

  keep_nccls_family(all);
  // These two are other libraries', and may be meant for other hosts or jobs.
  for (const auto& [variable, is_in] :
       {std::pair(read_nccl_variable("NCCL_SOCKET_IFNAME"), &is_in_nccl_list),
        std::pair(read_variable("GLOO_SOCKET_IFNAME"), &is_in_list)}) {
    if (!variable) continue;
    const std::string_view list = trim(variable->text);
    const auto picks = [&, is_in = is_in](const Interface& each) {
      return each.may_lead_out() && is_in(list, each.label);
    };
    take(picks);
    if (std::ranges::none_of(all, picks)) {
      found.warning = fmt::format(
          "{} is \"{:.60}\", which names no interface that leads to other hosts; it is ignored",
          variable->name, list);
    } else if (found.variable.empty()) {
      found.variable = variable->name;
    }
  }

  if (found.addresses.empty())
    take([](const Interface& each) {
      return each.may_lead_out() && !is_for_containers(each.label);
    });
  if (found.addresses.empty()) take(std::mem_fn(&Interface::may_lead_out));
  return found;
}

IpAddress choose_address(const std::string& named, const IpAddress& hub) {
  if (named.empty() && hub.is_loopback()) return address_towards(hub);
  const Candidates allowed = find_candidates(named);
  IpAddress own = address_towards(hub);
  if (!allowed.variable.empty() && std::ranges::count(allowed.addresses, own) == 0)
    own = allowed.addresses.front();
  last_chosen = if_nametoindex(interface_of(own).c_str());
  return own;
}

std::string interface_of(const IpAddress& address) { return owner_of(address).device(); }

bool has_carrier(const IpAddress& address) { return (owner_of(address).flags & IFF_RUNNING) != 0; }

}  // namespace tutti
