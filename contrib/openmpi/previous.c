#include "previous.h"

#include <stdio.h>

#include "fold.h"

static ompi_datatype_t* operand_type(const call_t* call) {
  const bool compares = call->op == MPI_MIN || call->op == MPI_MAX;
  return compares ? with_true_sign(call->input.type) : call->input.type;
}

static int call_previous(const call_t* call, void* in, void* out, ompi_request_t** request) {
  const mca_coll_base_comm_coll_t* previous = &call->module->previous;
  const buffer_t* input = &call->input;
  const buffer_t* output = &call->output;
  ompi_communicator_t* comm = call->stand_in ? call->stand_in : call->module->comm;
#define CALL(function, ...) \
  previous->coll_##function(__VA_ARGS__, previous->coll_##function##_module)
#define PREVIOUS(name, ...)                                                      \
  case KIND_##name:                                                              \
    return call->info ? CALL(name##_init, __VA_ARGS__ comm, call->info, request) \
           : request  ? CALL(i##name, __VA_ARGS__ comm, request)                 \
                      : CALL(name, __VA_ARGS__ comm)
#define SEND in, input->count, input->type,
#define SEND_V in, input->counts, input->displacements, input->type,
#define RECEIVE out, output->count, output->type,
#define RECEIVE_V out, output->counts, output->displacements, output->type,
#define REDUCE in, out, input->count, operand_type(call), call->op,
  const buffer_t* only = input->blocks > 0 ? input : output;
  /* clang-format off */
  switch (call->kind) {
    PREVIOUS(allgather, SEND RECEIVE);
    PREVIOUS(allgatherv, SEND RECEIVE_V);
    PREVIOUS(alltoall, SEND RECEIVE);
    PREVIOUS(alltoallv, SEND_V RECEIVE_V);
    PREVIOUS(barrier, );
    PREVIOUS(bcast, only == input ? in : out, only->count, only->type, call->root,);
    PREVIOUS(gather, SEND RECEIVE call->root,);
    PREVIOUS(gatherv, SEND RECEIVE_V call->root,);
    PREVIOUS(scatter, SEND RECEIVE call->root,);
    PREVIOUS(scatterv, SEND_V RECEIVE call->root,);
    PREVIOUS(allreduce, REDUCE);
    PREVIOUS(reduce, REDUCE call->root,);
    PREVIOUS(reduce_scatter, in, out, input->counts, operand_type(call), call->op,);
    PREVIOUS(reduce_scatter_block, REDUCE);
    PREVIOUS(scan, REDUCE);
    PREVIOUS(exscan, REDUCE);
    default: return MPI_ERR_INTERN;
  }
  /* clang-format on */
}

/* Where han gives up on a communicator, it mends the slots that it owns and calls what is in them.
 * If that were still Tutti, the call would come back for ever. */
static int call_previous_in_its_slot(const call_t* call, void* in, void* out) {
  mca_coll_base_comm_coll_t* const slots = call->module->comm->c_coll;
  const mca_coll_base_comm_coll_t* const previous = &call->module->previous;
#define IN_SLOT(name)                                                       \
  case KIND_##name: {                                                       \
    const mca_coll_base_module_##name##_fn_t ours = slots->coll_##name;     \
    mca_coll_base_module_t* const our_module = slots->coll_##name##_module; \
    slots->coll_##name = previous->coll_##name;                             \
    slots->coll_##name##_module = previous->coll_##name##_module;           \
    OBJ_RETAIN(slots->coll_##name##_module);                                \
    const int error = call_previous(call, in, out, NULL);                   \
    OBJ_RELEASE(slots->coll_##name##_module);                               \
    slots->coll_##name = ours;                                              \
    slots->coll_##name##_module = our_module;                               \
    return error;                                                           \
  }
  switch (call->kind) {
    FOR_EACH_COLLECTIVE(IN_SLOT)
    default: return MPI_ERR_INTERN;
  }
}

void count_handed_back(const call_t* call) {
  module_t* const module = call->module;
  ++module->handed_back[call->kind];
  if (module->name[0] == '\0' && ompi_comm_rank(module->comm) == 0)
    snprintf(module->name, sizeof module->name, "%s", name_of(module->comm));
}

int hand_back(call_t* call, ompi_request_t** request) {
  if (!call->is_internal && !call->info) count_handed_back(call);
  /* A receive may be longer than its send, and then keeps the rest. */
  if (call->kind == KIND_gather || call->kind == KIND_scatter || call->kind == KIND_allgather ||
      call->kind == KIND_allgatherv)
    call->output.is_read = true;
  void* in = NULL;
  void* out = NULL;
  int error = shadow_buffer(&call->input, &in);
  if (error == MPI_SUCCESS) error = shadow_buffer(&call->output, &out);
  if (error != MPI_SUCCESS) return error;
  if (call->in_place && call->op) {
    out = in;
    in = MPI_IN_PLACE;
  } else if (call->in_place) {
    *(call->input.blocks == 0 ? &in : &out) = MPI_IN_PLACE;
  }
  return request ? call_previous(call, in, out, request) : call_previous_in_its_slot(call, in, out);
}
