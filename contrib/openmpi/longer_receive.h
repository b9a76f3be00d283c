/* A gather, scatter or allgather whose receive is longer than its send. MPI forbids that, and Open
 * MPI runs it. These give MPI's error codes. */
#pragma once

#include "call.h"

/* The most ranks on which Open MPI's gathers and scatters pass nothing through a third rank. On
 * more, that rank would put a short block in the wrong place. */
enum { RANKS_WITHOUT_RELAYS = 3 };

/* Whether a blocking gather or scatter runs as a gatherv or scatterv, in which any block may be
 * short. Many ranks on several hosts need a tree, in which all are of one length. */
bool has_no_trees(ompi_communicator_t* comm);
/* For such a gather, in a form that Open MPI takes too. */
int turn_into_gatherv(call_t* call);

/* Makes each block of an output with room for more take only its first `bytes`. */
int shorten_blocks(buffer_t* output, size_t bytes);

/* The root of a gather or scatter takes from each rank as much as it sends itself. */
int shorten_roots_receive(call_t* call);

/* For such a call, or any non-blocking one, after its buffers are described. */
int describe_as_uneven(call_t* call, tutti_call_t* described);

/* An allgather(v) runs in place instead, so that its ranks may differ in what they send. As in Open
 * MPI, the rest of a block then comes from its sender's output. The second describes both buffers.
 */
bool pads_its_block(const call_t* call);
int describe_padded(call_t* call, tutti_call_t* described);
