// The network devices that UCX may use. Left to itself it takes all, and aborts over one that leads
// nowhere, such as docker0.
#pragma once

#include <functional>
#include <string>

#include "core/transport/team_view.h"
#include "tl/ucx/worker.h"

namespace tutti::ucx {

// Its interface is that on which the team's ranks have found each other. On one host that is
// loopback, unless one is named.
WorkerOptions worker_options(const TeamView& team);
// Follows that name where they have done so by IPv6, to which UCX would prefer any IPv4 address.
inline constexpr std::string_view kByIpv6 = "/inet6";

// For a team that spans hosts: whether that interface's link is up.
bool interface_works(const TeamInfo& team);

// Gives `attempt(start)`. UCX does not start on an interface whose link is down. So where `peer`,
// which may be kSomePeer, is on another host, this waits for the link as if for that rank, and
// tries again if an outage has come between.
Task attempt_start(const TeamView& team, int peer, const std::function<OobMessage()>& start,
                   OobMessage& outcome);
// Throws if the link is down, since UCX may just have started without the interface.
void require_link(const std::string& interface);

// As UCX_NET_DEVICES: the interface, and each RDMA port under `folder` that is active. Where
// any of the `nearest` is, it has only those.
std::string net_devices(const std::string& interface, std::span<const std::string> nearest = {},
                        const std::string& folder = "/sys/class/infiniband");

}  // namespace tutti::ucx
