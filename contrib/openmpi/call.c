#include "call.h"

#include <opal/runtime/opal_progress.h>

#include "errors.h"
#include "fold.h"
#include "previous.h"
#include "request.h"

enum { CALLS_BETWEEN_PROGRESS = 8 };
/* A call of so many bytes takes about as long as making a team. */
static const size_t bytes_of_a_team = (size_t)1 << 20;

static bool scatters_in_place(const call_t* call) {
  return call->in_place &&
         (call->collective == TUTTI_REDUCE_SCATTER || call->collective == TUTTI_REDUCE_SCATTERV);
}

static size_t own_offset(const call_t* call) {
  return bytes_before(&call->input, ompi_comm_rank(call->module->comm));
}

static size_t own_bytes(const call_t* call) {
  return bytes_before(&call->input, ompi_comm_rank(call->module->comm) + 1) - own_offset(call);
}

/* MPI wants the result at the start, and programs count on the rest of a host buffer staying as it
 * was. In a device buffer, Tutti leaves it in this rank's block. */
static int place_result(call_t* call, tutti_buffer_t* output) {
  if (own_offset(call) == 0 || own_bytes(call) == 0) return MPI_SUCCESS;
  if (tutti_memory_of(call->input.data) != TUTTI_MEMORY_HOST) return MPI_SUCCESS;
  output->data = call->aside = malloc(own_bytes(call));
  output->count = own_bytes(call) / tutti_type_size(output->type);
  return call->aside ? MPI_SUCCESS : MPI_ERR_NO_MEM;
}

static int move_result_to_start(call_t* call) {
  const size_t offset = own_offset(call);
  const size_t bytes = own_bytes(call);
  char* const start = (char*)call->input.data;
  if (offset == 0 || bytes == 0) return MPI_SUCCESS;
  if (call->aside || bytes <= offset) {
    const tutti_piece_t piece = {start, call->aside ? call->aside : start + offset, bytes};
    return mpi_error(tutti_copy(&piece, 1));
  }
  call->aside = malloc(bytes);
  if (!call->aside) return MPI_ERR_NO_MEM;
  const tutti_piece_t pieces[] = {{call->aside, start + offset, bytes},
                                  {start, call->aside, bytes}};
  return mpi_error(tutti_copy(pieces, 2));
}

int finish_call(call_t* call, int error, bool was_in_tutti) {
  if (error == MPI_SUCCESS) error = restore_buffer(&call->input);
  if (error == MPI_SUCCESS) error = restore_buffer(&call->output);
  if (error == MPI_SUCCESS && was_in_tutti && scatters_in_place(call))
    error = move_result_to_start(call);
  free(call->aside);
  release_buffer(&call->input);
  release_buffer(&call->output);
  return error;
}

/* The bindings skip such a call by its counts, which differ where ranks describe nothing in
 * different ways. In the open-ended collectives no rank knows that all have nothing. */
static bool is_empty(const call_t* call) {
  switch (call->collective) {
    case TUTTI_ALLTOALLV:
    case TUTTI_BARRIER:
    case TUTTI_GATHERV:
    case TUTTI_SCATTERV: return false;
    default: return bytes_in(&call->input) == 0 && bytes_in(&call->output) == 0;
  }
}

/* The peers have no deadline, and would wait for ever for a call that this rank was refused. */
static int outcome_of(tutti_team_t* team, tutti_status_t status) {
  const int error = mpi_error(status);
  if (status == TUTTI_ERROR_ARGUMENT) tutti_team_abort(team);
  return error;
}

/* False for a call that always goes to Open MPI, which all ranks find alike. */
static bool translate(const call_t* call, tutti_call_t* described, tutti_type_t* type) {
  if (call->is_internal || (call->module->policy.served & 1U << call->kind) == 0) return false;
  *described = tutti_call_of(call->collective);
  described->root = call->root;
  /* Ranks may describe the same data by different datatypes, so it moves as bytes. */
  *type = TUTTI_UINT8;
  return !call->op || find_fold(call->op, call->input.type, &described->op, type);
}

static int describe_buffers(call_t* call, tutti_call_t* described, tutti_type_t type) {
  int error = describe_buffer(&call->input, type, &described->input);
  if (error == MPI_SUCCESS) error = describe_buffer(&call->output, type, &described->output);
  if (error != MPI_SUCCESS) return error;
  if (call->in_place) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    (call->input.blocks == 0 ? &described->input : &described->output)->data = TUTTI_IN_PLACE;
  }
  return scatters_in_place(call) ? place_result(call, &described->output) : MPI_SUCCESS;
}

static void forget_descriptions(call_t* call, tutti_call_t* described) {
  forget_description(&call->input);
  forget_description(&call->output);
  free(call->aside);
  call->aside = NULL;
  described->input = described->output = (tutti_buffer_t){0};
}

/* Runs the call or, with a `request`, prepares it. `*status` is Tutti's, and the result is MPI's
 * error in getting that far.
 *
 * MPI forbids buffers and blocks that overlap, and Tutti refuses them, but Open MPI runs such
 * programs. So a call that is refused is tried once more, on copies. */
static int submit(call_t* call, tutti_team_t* team, tutti_call_t* described, tutti_type_t type,
                  tutti_request_t** request, tutti_status_t* status) {
  for (;;) {
    const int error = describe_buffers(call, described, type);
    if (error != MPI_SUCCESS) return error;
    *status = request ? tutti_prepare(team, described, 1, request)
                      : tutti_call(team, described, TUTTI_NO_STREAM); /* NOLINT(*-int-to-ptr) */
    if (*status != TUTTI_ERROR_ARGUMENT || call->input.always_packs) return MPI_SUCCESS;
    forget_descriptions(call, described);
    call->input.always_packs = call->output.always_packs = true;
  }
}

/* ---- Blocking calls ---- */

/* In the whole of a call, as every rank knows it. 0 where none does. */
static size_t common_bytes(const call_t* call) {
  const buffer_t* const used = call->input.blocks > 0 ? &call->input : &call->output;
  switch (call->collective) {
    case TUTTI_ALLTOALLV:
    case TUTTI_GATHERV:
    case TUTTI_SCATTERV: return 0;
    case TUTTI_ALLGATHERV: return bytes_in(&call->output);
    case TUTTI_REDUCE_SCATTERV: return bytes_in(&call->input);
    default: return bytes_before(used, used->blocks > 0 ? 1 : 0);
  }
}

/* Most communicators make too few calls to repay a team, so their first short ones on the host go
 * to Open MPI. The ranks vote on each, because any may have device memory. Where their calls differ
 * they make the team too, which then names the difference. */
static int vote_for_team(const call_t* call, const tutti_call_t* described, tutti_type_t type,
                         bool* wants_team) {
  module_t* const module = call->module;
  *wants_team = module->calls_before_team++ >= module->policy.team_after;
  if (*wants_team) return MPI_SUCCESS;
  const int64_t shape = call->kind | described->op << 8 | type << 16 | (int64_t)call->root << 32;
  const int64_t bytes = (int64_t)common_bytes(call);
  const bool is_long = bytes_in(&call->input) + bytes_in(&call->output) >= bytes_of_a_team;
  int64_t most[] = {shape, -shape, bytes, -bytes,
                    is_long || is_on_device(&call->input) || is_on_device(&call->output)};
  call_t vote = {.module = module,
                 .kind = KIND_allreduce,
                 .is_internal = true,
                 .op = MPI_MAX,
                 .input = {.data = most,
                           .type = MPI_INT64_T,
                           .blocks = 1,
                           .count = sizeof most / sizeof *most},
                 .in_place = true};
  const int error = hand_back(&vote, NULL);
  *wants_team = most[0] != -most[1] || most[2] != -most[3] || most[4] != 0;
  return error;
}

static int settle_team(const call_t* call, const tutti_call_t* described, tutti_type_t type) {
  lazy_team_t* const lazy = &call->module->blocking;
  bool wants_team = false;
  int error = vote_for_team(call, described, type, &wants_team);
  if (error != MPI_SUCCESS || !wants_team) return error;
  error = begin_team(lazy, "", call->module->policy.max_teams);
  while (error == MPI_SUCCESS && !advance_team(lazy)) opal_progress();
  return error;
}

static int run_blocking(call_t* call) {
  lazy_team_t* const lazy = &call->module->blocking;
  tutti_call_t described;
  tutti_type_t type = TUTTI_UINT8;
  const bool is_served = translate(call, &described, &type);
  int error =
      is_served && lazy->state == TEAM_UNMADE ? settle_team(call, &described, type) : MPI_SUCCESS;
  if (error != MPI_SUCCESS) return error;
  if (!is_served || lazy->state != TEAM_READY)
    return finish_call(call, hand_back(call, NULL), false);

  lazy->polls = 0;
  tutti_status_t status = TUTTI_OK;
  error = submit(call, lazy->team, &described, type, NULL, &status);
  if (error != MPI_SUCCESS) return finish_call(call, error, true);
  if (status == TUTTI_ERROR_UNSUPPORTED) { /* on all ranks, with nothing touched */
    if (ompi_comm_rank(call->module->comm) == 0)
      warn_of_open_mpi(call->module->comm, tutti_last_error());
    forget_descriptions(call, &described);
    return finish_call(call, hand_back(call, NULL), false);
  }
  /* A rank that never has to wait would otherwise starve its messages. */
  if (status == TUTTI_OK && ++lazy->calls % CALLS_BETWEEN_PROGRESS == 0) opal_progress();
  error = outcome_of(lazy->team, status);
  const bool is_done =
      is_plain(&call->input) && is_plain(&call->output) && !scatters_in_place(call);
  return is_done ? error : finish_call(call, error, true);
}

/* ---- Non-blocking calls ---- */

int start_call(call_t* call, started_t* started) {
  const lazy_team_t* const lazy = &call->module->nonblocking;
  tutti_call_t described;
  tutti_type_t type = TUTTI_UINT8;
  if (!translate(call, &described, &type) || state_of(lazy) != TEAM_READY)
    return hand_back(call, &started->handed_back);
  tutti_request_t* request = NULL;
  tutti_status_t status = TUTTI_OK;
  const int error = submit(call, lazy->team, &described, type, &request, &status);
  if (error != MPI_SUCCESS) return error;
  /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
  if (status == TUTTI_OK) status = tutti_start(request, TUTTI_NO_STREAM);
  if (status == TUTTI_OK) {
    started->in_tutti = request;
  } else {
    tutti_request_free(request);
  }
  return outcome_of(lazy->team, status);
}

/* Open MPI matches non-blocking calls by their order. So while it is open whether it will run some
 * of the program's, it gets none of them. */
static int run_nonblocking(call_t* call, ompi_request_t** request) {
  module_t* const module = call->module;
  int error = keep_arrays(&call->input);
  if (error == MPI_SUCCESS) error = keep_arrays(&call->output);
  tutti_call_t described;
  tutti_type_t type = TUTTI_UINT8;
  const bool needs_team =
      state_of(&module->nonblocking) == TEAM_UNMADE && translate(call, &described, &type);
  if (error == MPI_SUCCESS && needs_team)
    error = begin_team(&module->nonblocking, ", non-blocking", module->policy.max_teams);
  const bool defers =
      needs_team || (!call->is_internal &&
                     module->deferred != __atomic_load_n(&module->resumed, __ATOMIC_ACQUIRE));
  started_t started = {NULL, NULL};
  if (error == MPI_SUCCESS && !defers) error = start_call(call, &started);
  if (error != MPI_SUCCESS) return finish_call(call, error, false);
  *request = watch(call, defers ? NULL : &started);
  return MPI_SUCCESS;
}

int run_call(call_t* call, ompi_request_t** request) {
  if (!is_empty(call)) return request ? run_nonblocking(call, request) : run_blocking(call);
  if (request) *request = &ompi_request_empty;
  return MPI_SUCCESS;
}
