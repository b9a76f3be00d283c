/* Open MPI deals a communicator's tags in the order of its non-blocking calls. A call that may have
 * waited for a team has no fixed place among them, and any thread's progress may start it. So it
 * goes to Open MPI on a stand-in: a copy of the communicator that has tags of its own. */
#pragma once

#include "call.h"

/* These give MPI's error codes. */

/* For one thread at a time, in the same order on all ranks. */
int start_on_stand_in(call_t* call, started_t* started);
/* The calls of a lane, 0 or 1, share their tags, so each has to end before the next starts. */
int start_in_lane(call_t* call, int lane, started_t* started);
