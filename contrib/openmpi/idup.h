/* Puts the steps by which Open MPI makes communicators in one order on all ranks, and apart from
 * the program's non-blocking calls.
 *
 * Open MPI runs an MPI_Comm_idup as a chain of non-blocking calls, and starts each when the one
 * before has ended. It matches calls by their order, so it mixes them up wherever one overtakes
 * another on some ranks only. An MPI_Comm_dup or a split has the same chain, with these parts:
 *
 *   1. The group searches for a free number: allreduces, of MPI_MAX and of MPI_MIN, until one gives
 *      true.
 *   2. It activates the new communicator: an allreduce on one buffer.
 *   3. For an intercommunicator, those two were on a hidden communicator of the local group. Now
 *      both groups do the same together. Each of those allreduces is a reduce, a message between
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
  bool lacks_turn;
  bool is_last;        /* of its turn, whatever its result */
  bool precedes_third; /* part */
} step_t;

/* From within Open MPI's non-blocking call. */
step_t place_step(const call_t* call);

/* These are for one thread at a time. The second gives MPI's error code. */
bool has_its_turn(step_t* step);
int start_step(const step_t* step, call_t* call, started_t* started);
void end_step(const step_t* step, const call_t* call);
