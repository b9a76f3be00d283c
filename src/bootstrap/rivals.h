// Two scripts that use one MASTER_PORT give their jobs one key, so a team could form from ranks of
// both. The ranks that then find their places taken say so, and this waits for them where it must.
#pragma once

#include "bootstrap/oob.h"

namespace tutti {

// A step of forming, once `oob` is open. Throws TUTTI_ERROR_MISMATCH if a rank has a rival.
Task rule_out_rivals(Oob& oob, const Membership& membership);

}  // namespace tutti
