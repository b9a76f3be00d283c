#include "tl/ucx/devices.h"

#include <filesystem>
#include <fstream>
#include <set>

#include "bootstrap/interfaces.h"

namespace tutti::ucx {

std::string interface_for(const TeamInfo& team) {
  const Membership& membership = team.whole->membership;
  if (membership.addresses.empty())
    return team.settings.interface.empty() ? "lo" : team.settings.interface;
  const IpAddress& own = membership.addresses[membership.rank].endpoint;
  return fmt::format("{}{}", interface_of(own), own.family() == AF_INET6 ? kByIpv6 : "");
}

bool interface_works(const TeamInfo& team) {
  const Membership& membership = team.whole->membership;
  return has_carrier(membership.addresses[membership.rank].endpoint);
}

Task await_interface(const TeamView& team, int peer) {
  if (peer == kSomePeer ? team.oob.hosts() == 1 : !team.oob.is_remote(peer)) co_return;
  co_await until(peer, [&] { return interface_works(team.info); });
}

std::string net_devices(const std::string& interface, const std::string& folder) {
  std::set<std::string> ports;
  std::error_code none_there;
  for (const auto& card : std::filesystem::directory_iterator(folder, none_there)) {
    for (const auto& port :
         std::filesystem::directory_iterator(card.path() / "ports", none_there)) {
      std::string state;  // "4: ACTIVE"
      std::getline(std::ifstream(port.path() / "state"), state);
      if (state.ends_with(": ACTIVE"))
        ports.insert(fmt::format(",{}:{}", card.path().filename().string(),
                                 port.path().filename().string()));
    }
  }
  return interface.substr(0, interface.find(kByIpv6)) + join(ports, "");
}

}  // namespace tutti::ucx
