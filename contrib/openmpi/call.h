/* One MPI collective, from its start to its end, in Tutti or handed back. */
#pragma once

#include "module.h"
/**/
#include <ompi/op/op.h>

#include "buffer.h"

typedef struct {
  module_t* module;
  kind_t kind;
  bool is_internal;  /* Open MPI has made it for itself */
  ompi_info_t* info; /* a persistent call's, and otherwise NULL */
  tutti_collective_t collective;
  int root;
  ompi_op_t* op;
  /* In place, one of the two is unused, and the other is both read and written. */
  buffer_t input;
  buffer_t output;
  bool in_place;
  char* aside;                   /* on the host, for the result of a reduce_scatter in place */
  ompi_communicator_t* stand_in; /* on which Open MPI runs it, or NULL */
} call_t;

/* Blocks if `request` is NULL. Gives MPI's error code. */
int run_call(call_t* call, ompi_request_t** request);
/* Ends a blocking call for which Tutti has given that status, and gives MPI's error code. */
int end_blocking(call_t* call, tutti_status_t status);

/* A non-blocking call that has started, in one of the two. */
typedef struct {
  bool is_tuttis;
  tutti_request_t* in_tutti; /* NULL if it has ended at once */
  unsigned place;            /* among the communicator's calls in Tutti; not for a persistent one */
  ompi_request_t* handed_back;
} started_t;

static inline bool has_ended_at_once(const started_t* started) {
  return started->is_tuttis && !started->in_tutti;
}

/* All ranks find the same. */
bool may_run_in_tutti(const call_t* call);

/* For requests. These give MPI's error codes. */
/* On a team that is ready. */
int start_in_tutti(call_t* call, lazy_team_t* lazy, started_t* started);
/* Once the non-blocking team has a verdict, in the order of the calls. */
int start_nonblocking(call_t* call, started_t* started);
/* Gives the call's error, with any of its own. */
int finish_call(call_t* call, int error, bool was_in_tutti);

/* After TUTTI_ERROR_UNSUPPORTED, which comes on all ranks, with nothing touched. */
void take_back_from_tutti(call_t* call);
