#include "tl/ucx/devices.h"

#include <filesystem>
#include <fstream>
#include <set>

#include "bootstrap/interfaces.h"
#include "core/transport/own_nics.h"

namespace tutti::ucx {
namespace {

std::string interface_for(const TeamInfo& team) {
  const Membership& membership = team.whole->membership;
  if (membership.addresses.empty())
    return team.settings.interface.empty() ? "lo" : team.settings.interface;
  const IpAddress& own = membership.addresses[membership.rank].endpoint;
  return fmt::format("{}{}", interface_of(own), own.family() == AF_INET6 ? kByIpv6 : "");
}

}  // namespace

// Without RDMA there is no choice, and no need to look at the machine.
WorkerOptions worker_options(const TeamView& team) {
  WorkerOptions options{.interface = interface_for(team.info), .endpoints = team.info.whole->size};
  if (!net_devices("").empty()) options.nics = own_nics(team).names;
  return options;
}

bool interface_works(const TeamInfo& team) {
  const Membership& membership = team.whole->membership;
  return has_carrier(membership.addresses[membership.rank].endpoint);
}

// The link may have come back already, so any failure gets a second attempt.
Task attempt_start(const TeamView& team, int peer, const std::function<OobMessage()>& start,
                   OobMessage& outcome) {
  const bool spans_hosts = peer == kSomePeer ? team.oob.hosts() > 1 : team.oob.is_remote(peer);
  for (int attempts = 1;; ++attempts) {
    co_await until(peer, [&] { return !spans_hosts || interface_works(team.info); });
    outcome = attempt(std::cref(start));
    if (!outcome.failed || !spans_hosts || (attempts > 1 && interface_works(team.info))) co_return;
  }
}

void require_link(const std::string& interface) {
  const std::string name = interface.substr(0, interface.find(kByIpv6));
  if (!has_carrier(find_candidates(name).addresses.at(0)))
    fail(TUTTI_ERROR_SYSTEM, "UCX cannot use {}, whose link is down", name);
}

std::string net_devices(const std::string& interface, std::span<const std::string> nearest,
                        const std::string& folder) {
  std::set<std::string> ports;
  std::error_code none_there;
  for (const auto& card : std::filesystem::directory_iterator(folder, none_there)) {
    for (const auto& port :
         std::filesystem::directory_iterator(card.path() / "ports", none_there)) {
      std::string state;  // "4: ACTIVE"
      std::getline(std::ifstream(port.path() / "state"), state);
      if (state.ends_with(": ACTIVE"))
        ports.insert(
            fmt::format("{}:{}", card.path().filename().string(), port.path().filename().string()));
    }
  }
  const auto is_far = [&](const std::string& port) {
    return std::ranges::count(nearest, port) == 0;
  };
  if (!std::ranges::all_of(ports, is_far)) std::erase_if(ports, is_far);
  return interface.substr(0, interface.find(kByIpv6)) +
         join(ports, "", [](const std::string& port) { return "," + port; });
}

}  // namespace tutti::ucx
