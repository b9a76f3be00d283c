// The checking mode: before a collective moves a byte, its ranks compare all that has to agree.
#pragma once

#include "core/enqueue/request.h"

namespace tutti {

// Collective. Throws TUTTI_ERROR_MISMATCH on a rank whose call does not fit a peer's.
Task check_args_across_ranks(TeamState& team, const CollOp& coll);

}  // namespace tutti
