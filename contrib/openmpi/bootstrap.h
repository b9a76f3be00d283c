/* The allgather by which a team forms, and its ranks vote on it. It goes by the PML: a collective
 * of the previous component would have no fixed place among that component's other calls. */
#pragma once

#include <ompi_config.h>
/**/
#include <ompi/communicator/communicator.h>
#include <tutti/tutti.h>

typedef struct {
  ompi_communicator_t* comm;
  int tag;

  tutti_status_t status; /* while it is TUTTI_IN_PROGRESS, the rest is for advance_bootstrap */
  char* all;
  size_t bytes;
  char* held; /* the blocks from this rank's onwards */
  int have;
  ompi_request_t* moving[2];
} bootstrap_t;

tutti_bootstrap_t bootstrap_over(bootstrap_t* state);

/* Fails an allgather that has yet to send anything, and any later one. */
void cancel_bootstrap(bootstrap_t* state);

/* For one thread at a time. Tutti's callbacks cannot do this: a send may enter Open MPI's progress,
 * and that may start a call on the same team. */
void advance_bootstrap(bootstrap_t* state);
