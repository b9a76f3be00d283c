/* A blocking allgather of two ranks that differ in their receives. Open MPI runs that as one
 * message each way. A rank that sends less than it has room for asks its peer for the length, in a
 * note by the PML. A peer that sends all answers from within its wait in Tutti, so correct programs
 * send nothing. */
#pragma once

#include "call.h"

/* For the first kind of rank: cuts the output's blocks to the longer send. Gives MPI's error code.
 */
int agree_on_blocks(call_t* call);

/* For the second, whenever it has waited for some time. */
void answer_note(lazy_team_t* lazy);
