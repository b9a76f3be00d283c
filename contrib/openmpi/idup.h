/* Puts the steps of an intercommunicator's pending MPI_Comm_idup in one order on all ranks.
 *
 * Open MPI runs an idup as a chain of non-blocking calls on a hidden communicator of the local
 * group, and starts each when the one before has ended. It matches them by their order, so it mixes
 * up two chains wherever one overtakes the other on some ranks only. A chain has three parts:
 *
 *   1. The group searches for a free number: allreduces, of MPI_MAX and of MPI_MIN, until one gives
 *      true.
 *   2. It activates the new hidden communicator: an allreduce on one buffer.
 *   3. Both groups do the same together. Each of those allreduces is a reduce, a message between
 *      the groups' leaders, and a bcast.
 *
 * Part 1 takes turns in one lane, and parts 2 and 3 in another. So the leaders' messages, which no
 * coll component sees, are in order too. One lane would deadlock: a search that waits for its turn
 * holds a lock of Open MPI's, which part 3 needs. */
#pragma once

#include "call.h"

typedef struct {
  lane_t* lane; /* NULL for any other call */
  unsigned turn;
  bool is_last;        /* of its turn, whatever its result */
  bool precedes_third; /* part */
} step_t;

/* For a non-blocking call. */
static inline bool is_step_of_an_idup(const call_t* call) {
  return call->module->idups.are_ordered && call->is_internal &&
         (call->kind == KIND_allreduce || call->kind == KIND_reduce || call->kind == KIND_bcast);
}

/* From within Open MPI's call. */
step_t place_step(const call_t* call);

/* These are for one thread at a time. The second gives MPI's error code. */
bool has_its_turn(const step_t* step);
int start_step(const step_t* step, call_t* call, started_t* started);
void end_step(const step_t* step, const call_t* call);
