/* Non-blocking and persistent calls as Open MPI's requests, which its progress engine moves. */
#pragma once

#include "idup.h"

/* With NULL for `work` the call is deferred: it starts once its team has a verdict, and those
 * deferred before it have started. */
ompi_request_t* watch(const call_t* call, const started_t* work);
/* A step of an idup, which starts in its turn. */
ompi_request_t* watch_step(const call_t* call, const step_t* step);

/* Makes the request of a persistent call, and gives MPI's error code. */
int persist(const call_t* call, ompi_request_t** request);

/* As the component closes. */
void stop_progress(void);
