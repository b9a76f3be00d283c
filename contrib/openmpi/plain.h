/* A call as Tutti takes it, and the short way of most blocking ones. It is all inline, so that such
 * a call's `call_t` is never built in memory. */
#pragma once

#include "call.h"
/**/
#include <opal/runtime/opal_progress.h>

#include "fold.h"

/* A copy of it is several times quicker than tutti_call_of's memset. */
extern const tutti_call_t blank_call;

#define ALWAYS_INLINE static inline __attribute__((always_inline))

ALWAYS_INLINE bool scatters_in_place(const call_t* call) {
  return call->in_place &&
         (call->collective == TUTTI_REDUCE_SCATTER || call->collective == TUTTI_REDUCE_SCATTERV);
}

ALWAYS_INLINE bool is_gather_or_scatter(const call_t* call) {
  return call->kind == KIND_gather || call->kind == KIND_scatter;
}

/* No rank knows that all have nothing. */
ALWAYS_INLINE bool is_open_ended(const call_t* call) {
  return call->collective == TUTTI_ALLTOALLV || call->collective == TUTTI_BARRIER ||
         call->collective == TUTTI_GATHERV || call->collective == TUTTI_SCATTERV;
}

/* False for a call that always goes to Open MPI, which all ranks find alike. */
ALWAYS_INLINE bool translate(const call_t* call, tutti_call_t* described, tutti_type_t* type) {
  if (call->is_internal || (call->module->policy.served & 1U << call->kind) == 0) return false;
  *described = blank_call;
  described->collective = call->collective;
  described->root = call->root;
  /* Ranks may describe the same data by different datatypes, so it moves as bytes. */
  *type = TUTTI_UINT8;
  return !call->op || find_fold(call->op, call->input.type, &described->op, type);
}

ALWAYS_INLINE void describe_place(const call_t* call, tutti_call_t* described) {
  if (!call->in_place) return;
  /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
  (call->input.blocks == 0 ? &described->input : &described->output)->data = TUTTI_IN_PLACE;
}

/* A rank that never has to wait would otherwise starve its messages. */
ALWAYS_INLINE void count_call(lazy_team_t* lazy) {
  enum { CALLS_BETWEEN_PROGRESS = 8 };
  if (++lazy->calls % CALLS_BETWEEN_PROGRESS == 0) opal_progress();
}

ALWAYS_INLINE tutti_status_t call_and_wait(lazy_team_t* lazy, const tutti_call_t* described) {
  lazy->polls = 0;
  lazy->waiting = described;
  /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
  const tutti_status_t status = tutti_call(lazy->team, described, TUTTI_NO_STREAM);
  lazy->waiting = NULL;
  if (status == TUTTI_OK) count_call(lazy);
  return status;
}

/* Ahead of a blocking scatter by a tree, whose receives may be longer than its sends. No bcast of
 * the program's has that type. Where Tutti cannot run this one, the receives stay as they are. */
ALWAYS_INLINE tutti_status_t hear_roots_length(const call_t* call) {
  int64_t* const bytes = &call->module->scattered_bytes;
  if (*bytes > 0) return TUTTI_OK;
  *bytes = call->input.blocks > 0 ? (int64_t)(call->input.count * call->input.type->super.size)
                                  : INT64_MAX;
  tutti_call_t bcast = blank_call;
  bcast.collective = TUTTI_BCAST;
  bcast.root = call->root;
  bcast.input = bcast.output =
      (tutti_buffer_t){.data = bytes, .count = 1, .type = TUTTI_INT64, .memory = TUTTI_MEMORY_HOST};
  const tutti_status_t status = call_and_wait(&call->module->blocking, &bcast);
  if (*bytes == 0) *bytes = INT64_MAX;
  return status == TUTTI_ERROR_UNSUPPORTED ? TUTTI_OK : status;
}

/* With room for 2 `numbers` for each block. */
ALWAYS_INLINE void describe_blocks(const buffer_t* buffer, size_t element, int64_t* numbers,
                                   tutti_buffer_t* described) {
  const int64_t each = (int64_t)(buffer->type->super.size >> __builtin_ctzl(element));
  int64_t* const places = numbers + buffer->blocks;
  for (int64_t block = 0, end = 0; block < buffer->blocks; end += numbers[block++]) {
    numbers[block] = each * (buffer->counts ? buffer->counts[block] : buffer->count);
    places[block] = buffer->displacements ? each * buffer->displacements[block] : end;
  }
  described->counts = numbers;
  described->displacements = places;
}

/* If it blocks. Each of the two may then have more room than its peer fills. */
ALWAYS_INLINE bool is_allgatherv_of_two(const call_t* call) {
  return call->kind == KIND_allgatherv && call->output.blocks == 2;
}

/* For such a call, once its buffers are described. In place, a rank sends itself nothing. */
ALWAYS_INLINE void describe_as_alltoallv(const call_t* call, tutti_call_t* described) {
  static const int64_t at_the_start[2] = {0, 0};
  int64_t* const sent = call->module->pair.sent;
  int64_t* const received = call->module->pair.received;
  tutti_buffer_t* const input = &described->input;
  tutti_buffer_t* const output = &described->output;
  described->collective = TUTTI_ALLTOALLV;
  sent[0] = sent[1] = input->count;
  input->counts = sent;
  input->displacements = at_the_start;
  if (!call->in_place) return;
  const int rank = ompi_comm_rank(call->module->comm);
  const int peer = 1 - rank;
  sent[rank] = received[rank] = 0;
  sent[peer] = output->counts[rank];
  received[peer] = output->counts[peer];
  input->data = offset_by(output->data, output->displacements[rank]);
  output->data = offset_by(output->data, output->displacements[peer]);
  output->counts = received;
  output->displacements = at_the_start;
}

/* Runs a blocking call that has a team, and buffers that Tutti takes as they are. Any other gets
 * TUTTI_ERROR_ARGUMENT, and is left to run_call. */
ALWAYS_INLINE tutti_status_t run_plain(const call_t* call) {
  module_t* const module = call->module;
  tutti_call_t described;
  tutti_type_t type = TUTTI_UINT8;
  if (module->blocking.state != TEAM_READY || module->votes.wants_nonblocking_team ||
      !needs_no_copy(&call->input) || !needs_no_copy(&call->output) || scatters_in_place(call) ||
      !translate(call, &described, &type))
    return TUTTI_ERROR_ARGUMENT;
  const size_t element = call->op ? tutti_type_size(type) : 1;
  describe_plain_buffer(&call->input, type, element, &described.input);
  describe_plain_buffer(&call->output, type, element, &described.output);
  if (described.input.count == 0 && described.output.count == 0 && !is_open_ended(call))
    return TUTTI_ERROR_ARGUMENT;
  const bool becomes_uneven = is_gather_or_scatter(call) && module->has_no_trees;
  if (becomes_uneven)
    described.collective = call->kind == KIND_gather ? TUTTI_GATHERV : TUTTI_SCATTERV;
  if (call->input.counts || (becomes_uneven && call->input.blocks > 1))
    describe_blocks(&call->input, element, module->numbers, &described.input);
  if (call->output.counts || (becomes_uneven && call->output.blocks > 1)) {
    describe_blocks(&call->output, element, module->numbers + 2 * (size_t)call->input.blocks,
                    &described.output);
  }
  describe_place(call, &described);
  if (is_allgatherv_of_two(call)) describe_as_alltoallv(call, &described);
  if (call->kind != KIND_scatter || becomes_uneven)
    return call_and_wait(&module->blocking, &described);
  tutti_status_t status = hear_roots_length(call);
  if (described.output.count > module->scattered_bytes)
    described.output.count = module->scattered_bytes;
  if (status == TUTTI_OK) status = call_and_wait(&module->blocking, &described);
  if (status != TUTTI_ERROR_ARGUMENT) module->scattered_bytes = 0;
  return status;
}
