/* Hands a call back to the component that would have run it without Tutti. */
#pragma once

#include "call.h"

/* Blocks if `request` is NULL. That component may know nothing of GPUs, so it gets copies of device
 * buffers, which the caller then restores and releases. Gives MPI's error code. */
int hand_back(call_t* call, ompi_request_t** request);

/* For TUTTI_STATS. hand_back does it, except for a persistent call, which it only prepares. */
void count_handed_back(const call_t* call);
