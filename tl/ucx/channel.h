// Host memory over UCX. Both fail on all their ranks or on none.
#pragma once

#include "core/transport/transport.h"

namespace tutti::ucx {

Task open_channel(const TeamView& team, std::unique_ptr<Channel>& channel);  // a HostChannel
Task open_host_p2p(const Pair& pair, std::unique_ptr<HostP2p>& host_p2p);

}  // namespace tutti::ucx
