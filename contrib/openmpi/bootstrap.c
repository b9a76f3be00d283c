/* Bruck's algorithm: each step doubles the run of blocks that a rank holds. */
#include "bootstrap.h"

#include <ompi/mca/pml/pml.h>
#include <stdlib.h>
#include <string.h>

static tutti_status_t begin_step(bootstrap_t* state) {
  const int rank = ompi_comm_rank(state->comm);
  const int size = ompi_comm_size(state->comm);
  const int have = state->have;
  const int more = have < size - have ? have : size - have;
  const size_t bytes = more * state->bytes;
  state->have += more;
  const bool begun =
      MCA_PML_CALL(irecv(state->held + have * state->bytes, bytes, MPI_BYTE, (rank + have) % size,
                         state->tag, state->comm, &state->moving[0])) == OMPI_SUCCESS &&
      MCA_PML_CALL(isend(state->held, bytes, MPI_BYTE, (rank + size - have) % size, state->tag,
                         MCA_PML_BASE_SEND_STANDARD, state->comm, &state->moving[1])) ==
          OMPI_SUCCESS;
  return begun ? TUTTI_IN_PROGRESS : TUTTI_ERROR_SYSTEM;
}

static tutti_status_t step(bootstrap_t* state) {
  for (int i = 0; i < 2; ++i) {
    if (state->moving[i] == MPI_REQUEST_NULL) continue;
    if (!REQUEST_COMPLETE(state->moving[i])) return TUTTI_IN_PROGRESS;
    if (state->moving[i]->req_status.MPI_ERROR != MPI_SUCCESS) return TUTTI_ERROR_PEER;
    ompi_request_free(&state->moving[i]);
  }
  return state->have < ompi_comm_size(state->comm) ? begin_step(state) : TUTTI_OK;
}

void advance_bootstrap(bootstrap_t* state) {
  if (__atomic_load_n(&state->status, __ATOMIC_ACQUIRE) != TUTTI_IN_PROGRESS) return;
  __atomic_store_n(&state->status, step(state), __ATOMIC_RELEASE);
}

static tutti_status_t start(void* context, const void* mine, void* all, size_t bytes) {
  bootstrap_t* state = context;
  if (state->status < TUTTI_OK) return state->status;
  state->held = malloc(bytes * ompi_comm_size(state->comm));
  if (!state->held) return state->status = TUTTI_ERROR_SYSTEM;
  memcpy(state->held, mine, bytes);
  state->all = all;
  state->bytes = bytes;
  state->have = 1;
  state->moving[0] = state->moving[1] = MPI_REQUEST_NULL;
  __atomic_store_n(&state->status, TUTTI_IN_PROGRESS, __ATOMIC_RELEASE);
  return TUTTI_OK;
}

static tutti_status_t test(void* context) {
  bootstrap_t* state = context;
  const tutti_status_t status = __atomic_load_n(&state->status, __ATOMIC_ACQUIRE);
  if (status != TUTTI_OK) return status;
  const size_t before = ompi_comm_rank(state->comm) * state->bytes;
  const size_t after = ompi_comm_size(state->comm) * state->bytes - before;
  memcpy(state->all + before, state->held, after);
  memcpy(state->all, state->held + after, before);
  free(state->held);
  return TUTTI_OK;
}

void cancel_bootstrap(bootstrap_t* state) {
  if (state->status == TUTTI_IN_PROGRESS && state->have == 1) free(state->held);
  __atomic_store_n(&state->status, TUTTI_ERROR_PEER, __ATOMIC_RELEASE);
}

tutti_bootstrap_t bootstrap_over(bootstrap_t* state) {
  return (tutti_bootstrap_t){start, test, state};
}
