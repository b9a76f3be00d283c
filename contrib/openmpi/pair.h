/* A blocking allgather or allgatherv of two ranks that differ in their receives. Open MPI runs that
 * as one message each way. A rank that sends less than it has room for asks its peer for the
 * lengths, in a note by the PML. A peer that sends all answers from within its wait in Tutti, so
 * correct programs send nothing.
 *
 * A rank of an allgatherv may fill its own block and still have more room than its peer fills. It
 * cannot tell, and finding out takes as long as a short call. So the two compare their sends in a
 * team's first ones, and a rank that had such room there asks in all later ones. */
#pragma once

#include "call.h"

enum { COMPARED_ALLGATHERVS = 256 }; /* which cost less than making the team */

/* Whether this rank has to learn the lengths even if it fills its block. */
static inline __attribute__((always_inline)) bool may_have_room_for_peer(const call_t* call) {
  return call->kind == KIND_allgatherv && call->output.blocks == 2 &&
         (call->module->compared_allgathervs < COMPARED_ALLGATHERVS || call->module->has_had_room);
}

/* For such a rank, or one that sends less: cuts the output's blocks to those lengths. `*status` is
 * Tutti's, and the result is MPI's error code. */
int agree_on_blocks(call_t* call, tutti_status_t* status);

/* For any other, whenever it has waited for some time. */
void answer_note(lazy_team_t* lazy);
