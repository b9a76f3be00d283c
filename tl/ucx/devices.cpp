#include "tl/ucx/devices.h"

#include <filesystem>
#include <fstream>
#include <set>

#include "bootstrap/interfaces.h"

namespace tutti::ucx {

std::string interface_for(const TeamInfo& team) {
  const Membership& membership = team.whole->membership;
  if (!membership.addresses.empty())
    return interface_of(membership.addresses[membership.rank].endpoint);
  return team.settings.interface.empty() ? "lo" : team.settings.interface;
}

Task await_interface(const TeamView& team, int peer) {
  const Membership& membership = team.info.whole->membership;
  if (peer == kSomePeer ? team.oob.hosts() == 1 : !team.oob.is_remote(peer)) co_return;
  co_await until(peer, [&] { return has_carrier(membership.addresses[membership.rank].endpoint); });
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
  return interface + join(ports, "");
}

}  // namespace tutti::ucx
