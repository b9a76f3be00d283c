/* Open MPI deals a communicator's tags in the order of its non-blocking calls. A call that may have
 * waited for a team has no fixed place among them, and any thread's progress may start it. So it
 * goes to Open MPI on a stand-in: a copy of the communicator that has tags of its own. */
#pragma once

#include "call.h"

/* So do these. Ranks in several MPI_Comm_idup of an intercommunicator make its reduces in one
 * order, and its bcasts in one order, but mix the two as it happens. So each has a sequence of
 * tags. */
static inline bool is_step_of_an_idup(const call_t* call) {
  return call->is_internal && call->module->policy.served == 0 &&
         (call->kind == KIND_bcast || call->kind == KIND_reduce);
}

/* For one thread at a time, in the same order on all ranks. Gives MPI's error code. */
int start_on_stand_in(call_t* call, started_t* started);
