// Ids that span hosts. As in NCCL, such an id holds a secret, and the addresses of a thread of the
// process that made it. That thread serves the allgathers by which the ranks learn each other's
// addresses, and ends.
#pragma once

#include "bootstrap/membership.h"

namespace tutti {

// Starts the thread. It listens on the best few addresses that a rank might use, or on loopback.
tutti_id_t make_id_for_hosts(const std::string& interface);

bool spans_hosts(const tutti_id_t& id);

// Gives `membership` a bootstrap through the id's thread.
void meet_at(const tutti_id_t& id, Membership& membership, double timeout);

}  // namespace tutti
