#include "call.h"

#include "errors.h"
#include "idup.h"
#include "longer_receive.h"
#include "pair.h"
#include "plain.h"
#include "previous.h"
#include "request.h"
#include "stand_in.h"
#include "vote.h"

const tutti_call_t blank_call = {.struct_size = sizeof blank_call};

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
  if (call->stand_in) OBJ_RELEASE(call->stand_in);
  return error;
}

/* The bindings skip such a call by its counts, which differ where ranks describe nothing in
 * different ways. */
static bool is_empty(const call_t* call) {
  return !is_open_ended(call) && bytes_in(&call->input) == 0 && bytes_in(&call->output) == 0;
}

/* The peers have no deadline, and would wait for ever for a call that this rank was refused. */
static int outcome_of(tutti_team_t* team, tutti_status_t status) {
  const int error = mpi_error(status);
  if (status == TUTTI_ERROR_ARGUMENT) tutti_team_abort(team);
  return error;
}

static int describe_buffers(call_t* call, tutti_call_t* described, tutti_type_t type, bool blocks) {
  const bool is_exchange = blocks && is_allgatherv_of_two(call);
  if (!is_exchange && pads_its_block(call)) return describe_padded(call, described);
  const bool is_uneven = is_gather_or_scatter(call) && (!blocks || call->module->has_no_trees);
  call->output.is_read |= is_uneven || is_exchange;
  int error = is_uneven ? MPI_SUCCESS : shorten_roots_receive(call);
  if (error == MPI_SUCCESS) error = describe_buffer(&call->input, type, &described->input);
  if (error == MPI_SUCCESS) error = describe_buffer(&call->output, type, &described->output);
  if (error != MPI_SUCCESS) return error;
  describe_place(call, described);
  if (is_exchange) describe_as_alltoallv(call, described);
  if (is_uneven) return describe_as_uneven(call, described);
  return scatters_in_place(call) ? place_result(call, &described->output) : MPI_SUCCESS;
}

static void forget_descriptions(call_t* call) {
  forget_description(&call->input);
  forget_description(&call->output);
  free(call->aside);
  call->aside = NULL;
}

/* Runs the call or, with a `request`, starts it. `*status` is Tutti's, and the result is MPI's
 * error in getting that far.
 *
 * MPI forbids buffers and blocks that overlap, and Tutti refuses them, but Open MPI runs such
 * programs. So a call that is refused is tried once more, on copies. */
static int submit(call_t* call, lazy_team_t* lazy, tutti_call_t* described, tutti_type_t type,
                  tutti_request_t** request, tutti_status_t* status) {
  for (;;) {
    const int error = describe_buffers(call, described, type, !request);
    if (error != MPI_SUCCESS) return error;
    *status =
        request ? tutti_call_async(lazy->team, described, request) : call_and_wait(lazy, described);
    if (*status != TUTTI_ERROR_ARGUMENT || call->input.always_packs) return MPI_SUCCESS;
    forget_descriptions(call);
    described->input = described->output = (tutti_buffer_t){0};
    call->input.always_packs = call->output.always_packs = true;
  }
}

void take_back_from_tutti(call_t* call) {
  if (ompi_comm_rank(call->module->comm) == 0)
    warn_of_open_mpi(call->module->comm, tutti_last_error());
  forget_descriptions(call);
}

/* ---- Blocking calls ---- */

int end_blocking(call_t* call, tutti_status_t status) {
  if (status != TUTTI_ERROR_UNSUPPORTED)
    return finish_call(call, outcome_of(call->module->blocking.team, status), true);
  take_back_from_tutti(call);
  return finish_call(call, hand_back(call, NULL), false);
}

static int run_blocking(call_t* call) {
  lazy_team_t* const lazy = &call->module->blocking;
  tutti_call_t described;
  tutti_type_t type = TUTTI_UINT8;
  const bool is_served = translate(call, &described, &type);
  int error = is_served ? settle_teams(call, described.op, type) : MPI_SUCCESS;
  if (error == MPI_SUCCESS && is_served && call->kind == KIND_gather &&
      call->module->has_no_trees) {
    error = turn_into_gatherv(call);
    described.collective = call->collective;
  }
  if (error == MPI_SUCCESS && is_served &&
      ompi_comm_size(call->module->comm) > RANKS_WITHOUT_RELAYS)
    error = shorten_roots_receive(call);
  if (error != MPI_SUCCESS) return finish_call(call, error, false);
  if (!is_served || lazy->state != TEAM_READY)
    return finish_call(call, hand_back(call, NULL), false);

  tutti_status_t status = TUTTI_OK;
  if (call->kind == KIND_scatter && !call->module->has_no_trees) {
    status = hear_roots_length(call);
    error = shorten_blocks(&call->output, call->module->scattered_bytes);
    call->module->scattered_bytes = 0;
  } else if (call->kind == KIND_allgather && call->output.blocks == 2 && pads_its_block(call)) {
    error = agree_on_blocks(call);
  }
  if (error == MPI_SUCCESS && status == TUTTI_OK)
    error = submit(call, lazy, &described, type, NULL, &status);
  return error == MPI_SUCCESS ? end_blocking(call, status) : finish_call(call, error, true);
}

/* ---- Non-blocking and persistent calls ---- */

bool may_run_in_tutti(const call_t* call) {
  tutti_call_t described;
  tutti_type_t type = TUTTI_UINT8;
  return translate(call, &described, &type);
}

int start_in_tutti(call_t* call, lazy_team_t* lazy, started_t* started) {
  tutti_call_t described;
  tutti_type_t type = TUTTI_UINT8;
  if (!translate(call, &described, &type)) return MPI_ERR_INTERN;
  tutti_status_t status = TUTTI_OK;
  const int error = submit(call, lazy, &described, type, &started->in_tutti, &status);
  if (error != MPI_SUCCESS) return error;
  started->is_tuttis = status == TUTTI_OK;
  return outcome_of(lazy->team, status);
}

int start_nonblocking(call_t* call, started_t* started) {
  module_t* const module = call->module;
  if (state_of(&module->nonblocking) != TEAM_READY) return start_on_stand_in(call, started);
  const int error = start_in_tutti(call, &module->nonblocking, started);
  if (started->in_tutti) started->place = module->entered++;
  return error;
}

/* Whether a call asks the team is the same on all ranks; when they hear its answer is not. */
static int run_nonblocking(call_t* call, ompi_request_t** request) {
  const step_t step = place_step(call);
  if (step.lane) {
    *request = watch_step(call, &step);
    return MPI_SUCCESS;
  }
  module_t* const module = call->module;
  lazy_team_t* const lazy = &module->nonblocking;
  const bool is_served = may_run_in_tutti(call);
  const bool needs_team = is_served && state_of(lazy) == TEAM_UNMADE && may_wait_for_team(call);
  const bool asks_team = needs_team || (is_served && state_of(lazy) != TEAM_UNMADE);
  /* With nothing to do at its end, Open MPI's own request will do. */
  if (!asks_team && !is_on_device(&call->input) && !is_on_device(&call->output))
    return hand_back(call, request);

  int error = keep_arrays(&call->input);
  if (error == MPI_SUCCESS) error = keep_arrays(&call->output);
  if (error == MPI_SUCCESS && needs_team)
    error = begin_team(lazy, NONBLOCKING_SUFFIX, module->policy.max_teams);
  const bool defers = needs_team || (asks_team && has_deferred_calls(module));
  started_t started = {0};
  if (error == MPI_SUCCESS && !defers)
    error = asks_team ? start_nonblocking(call, &started) : hand_back(call, &started.handed_back);
  if (error != MPI_SUCCESS) return finish_call(call, error, false);
  if (!has_ended_at_once(&started)) {
    *request = watch(call, defers ? NULL : &started);
    return MPI_SUCCESS;
  }
  count_call(lazy);
  *request = &ompi_request_empty;
  return finish_call(call, MPI_SUCCESS, true);
}

int run_call(call_t* call, ompi_request_t** request) {
  if (call->info)
    return is_empty(call) ? ompi_request_persistent_noop_create(request) : persist(call, request);
  if (!is_empty(call)) return request ? run_nonblocking(call, request) : run_blocking(call);
  if (request) *request = &ompi_request_empty;
  return MPI_SUCCESS;
}
