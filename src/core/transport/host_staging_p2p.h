// Runs send/recv over a HostP2p, in every call form. Device data passes through pinned
// memory.
#pragma once

#include "core/transport/transport.h"

namespace tutti {

std::unique_ptr<P2pTransport> make_staged_p2p(const TeamView& team, OpenHostP2p open);

}  // namespace tutti
