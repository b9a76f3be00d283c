#include "persistent.h"

#include "previous.h"
#include "vote.h"

int init_persistent(persistent_t* persistent, const call_t* call) {
  module_t* const module = call->module;
  const int tag = reserve_tags(module, TAGS_OF_A_TEAM);
  *persistent = (persistent_t){.staged = *call, .team = unmade_team(module->comm, tag)};
  persistent->starts_before_team = may_run_in_tutti(call) ? starts_before_team(call) : -1;
  call_t* const staged = &persistent->staged;
  int error = keep_arrays(&staged->input);
  if (error == MPI_SUCCESS) error = keep_arrays(&staged->output);
  persistent->call = *staged;
  persistent->call.input.kept = persistent->call.output.kept = NULL;
  if (error == MPI_SUCCESS) error = hand_back(staged, &persistent->in_open_mpi);
  if (error == MPI_SUCCESS) return MPI_SUCCESS;
  persistent->in_open_mpi = NULL;
  end_persistent(persistent);
  return error;
}

/* Half of the process's teams are left to its communicators. */
int begin_persistent(persistent_t* persistent, call_t* call) {
  *call = persistent->call;
  const int left = persistent->starts_before_team;
  if (left >= 0) persistent->starts_before_team = left - 1;
  if (left != 0) return MPI_SUCCESS;
  return begin_team(&persistent->team, ", persistent", call->module->policy.max_teams / 2);
}

bool needs_only_open_mpi(const persistent_t* persistent) {
  const team_state_t state = state_of(&persistent->team);
  return (state == TEAM_UNMADE || state == TEAM_DISABLED) && !persistent->staged.input.copy &&
         !persistent->staged.output.copy && persistent->in_open_mpi->req_type != OMPI_REQUEST_NOOP;
}

bool is_settled(persistent_t* persistent) {
  return state_of(&persistent->team) == TEAM_UNMADE || advance_team(&persistent->team);
}

int start_persistent(persistent_t* persistent, call_t* call, started_t* started) {
  if (state_of(&persistent->team) == TEAM_READY)
    return start_in_tutti(call, &persistent->team, started);
  count_handed_back(call);
  int error = refresh_buffer(&persistent->staged.input);
  if (error == MPI_SUCCESS) error = refresh_buffer(&persistent->staged.output);
  /* Open MPI gives a request that cannot be started where this rank has no part. */
  if (error == MPI_SUCCESS && persistent->in_open_mpi->req_type != OMPI_REQUEST_NOOP)
    error = persistent->in_open_mpi->req_start(1, &persistent->in_open_mpi);
  if (error == MPI_SUCCESS) started->handed_back = persistent->in_open_mpi;
  return error;
}

int restart_in_open_mpi(persistent_t* persistent, call_t* call, started_t* started) {
  persistent->team.state = TEAM_DISABLED;
  return start_persistent(persistent, call, started);
}

int finish_staged(persistent_t* persistent, int error) {
  if (error == MPI_SUCCESS) error = restore_buffer(&persistent->staged.input);
  return error == MPI_SUCCESS ? restore_buffer(&persistent->staged.output) : error;
}

void end_persistent(persistent_t* persistent) {
  end_team(&persistent->team);
  if (persistent->in_open_mpi) ompi_request_free(&persistent->in_open_mpi);
  release_buffer(&persistent->staged.input);
  release_buffer(&persistent->staged.output);
}
