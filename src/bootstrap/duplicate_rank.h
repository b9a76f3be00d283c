// Two scripts that use one MASTER_PORT give their jobs one key, so a team could form from ranks of
// both. The ranks that then find their numbers taken say so, and this waits for them where it must.
#pragma once

#include "bootstrap/oob.h"

namespace tutti {

// A step of forming, once `oob` is open. Throws TUTTI_ERROR_MISMATCH if a rank is claimed twice.
Task check_for_duplicate_ranks(Oob& oob, const Membership& membership);

}  // namespace tutti
