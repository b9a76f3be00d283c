/* Open MPI deals a communicator's tags in the order of its non-blocking calls. A call that may have
 * waited for a team has no fixed place among them, and any thread's progress may start it. So it
 * goes to Open MPI on a stand-in: a copy of the communicator that has tags of its own. */
#pragma once

#include "module.h"

/* NULL for want of memory. It keeps the communicator alive, until OBJ_RELEASE. */
ompi_communicator_t* new_stand_in(const module_t* module);

/* After a call has started on it: the next stand-in's tags follow those that it took. */
void count_tags(module_t* module, const ompi_communicator_t* stand_in);
