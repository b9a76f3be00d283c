/* What a persistent collective keeps from one start to the next. Ranks may start such calls in
 * different orders, and a team matches calls by their order, so each has a team to itself. Open MPI
 * runs its starts until there have been enough to repay that, or if it cannot have one. */
#pragma once

#include "call.h"

typedef struct {
  call_t call;   /* which each start copies */
  call_t staged; /* Open MPI's: it owns the arrays, and the host's copies of device buffers */
  ompi_request_t* in_open_mpi;
  lazy_team_t team;
  int starts_before_team; /* -1 once it has asked for one, or if it never will */
} persistent_t;

/* These give MPI's error codes. The first is collective, and may wait for the peers to begin the
 * communicator's earlier calls. */
int init_persistent(persistent_t* persistent, const call_t* call);
/* A start begins, which fills `call`, and goes on once it is settled who runs it. */
int begin_persistent(persistent_t* persistent, call_t* call);
/* Whether this one is no more than a start of Open MPI's own request. */
bool needs_only_open_mpi(const persistent_t* persistent);
bool is_settled(persistent_t* persistent);
int start_persistent(persistent_t* persistent, call_t* call, started_t* started);
/* For a start that Tutti has refused. Open MPI runs the later ones too. */
int restart_in_open_mpi(persistent_t* persistent, call_t* call, started_t* started);
/* After a start that Open MPI has run. */
int finish_staged(persistent_t* persistent, int error);

void end_persistent(persistent_t* persistent);
