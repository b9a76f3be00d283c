/* MPI's collectives as calls: which buffers each rank uses, and how they are divided. */
#include "call.h"
#include "plain.h"

typedef ompi_datatype_t* type_t;

static const buffer_t unused = {.type = MPI_BYTE};

static int rank_in(const module_t* module) { return ompi_comm_rank(module->comm); }

static buffer_t whole(const void* data, int count, type_t type) {
  return (buffer_t){.data = data, .type = type, .blocks = 1, .count = count};
}

static buffer_t even(const module_t* module, const void* data, int count, type_t type) {
  return (buffer_t){
      .data = data, .type = type, .blocks = ompi_comm_size(module->comm), .count = count};
}

static buffer_t uneven(const module_t* module, const void* data, const int* counts,
                       const int* displacements, type_t type) {
  buffer_t buffer = even(module, data, 0, type);
  buffer.counts = counts;
  buffer.displacements = displacements;
  return buffer;
}

ALWAYS_INLINE call_t move(tutti_collective_t collective, int root, buffer_t input,
                          buffer_t output) {
  const bool input_in_place = input.data == MPI_IN_PLACE;
  const bool output_in_place = output.data == MPI_IN_PLACE;
  input.is_read = output.is_written = true;
  /* A receive may be longer than its send, and then keeps the rest. */
  output.is_read = input_in_place || collective == TUTTI_ALLTOALLV || collective == TUTTI_BCAST ||
                   collective == TUTTI_GATHERV || collective == TUTTI_SCATTERV;
  return (call_t){.collective = collective,
                  .root = root,
                  .input = input_in_place ? unused : input,
                  .output = output_in_place ? unused : output,
                  .in_place = input_in_place || output_in_place};
}

/* In place, the output's address has the input's shape. */
ALWAYS_INLINE call_t fold(tutti_collective_t collective, int root, ompi_op_t* op, buffer_t input,
                          buffer_t output) {
  const bool in_place = input.data == MPI_IN_PLACE;
  if (in_place) input.data = output.data;
  input.is_read = output.is_written = true;
  input.is_written = in_place;
  return (call_t){.collective = collective,
                  .root = root,
                  .op = op,
                  .input = input,
                  .output = in_place ? unused : output,
                  .in_place = in_place};
}

/* Tutti has no scans. They are only staged, and then handed back. An exscan writes nothing on rank
 * 0, so the output is read too. */
static call_t prefix(ompi_op_t* op, buffer_t input, buffer_t output) {
  output.is_read = true;
  return fold(TUTTI_ALLREDUCE, 0, op, input, output);
}

/* Open MPI makes communicators and windows by collectives of its own, in no fixed order with the
 * program's. Its interface does not tell them apart, but the program's come straight from their
 * bindings. */
#define DESCRIBE(described, name, call) \
  call_t described = call;              \
  (described).module = module;          \
  (described).kind = KIND_##name;       \
  (described).is_internal = is_internal

#define BEGIN(name)                                                                   \
  module_t* const module = (module_t*)base;                                           \
  const bool is_internal = kind_bound_at(__builtin_return_address(0)) != KIND_##name; \
  (void)comm

/* Defines the blocking, the non-blocking and the persistent form. `call` may use `module`. */
#define COLLECTIVE(name, call, ...)                                                            \
  static int name(__VA_ARGS__ ompi_communicator_t* comm, mca_coll_base_module_t* base) {       \
    BEGIN(name);                                                                               \
    DESCRIBE(plain, name, call);                                                               \
    const tutti_status_t status = run_plain(&plain);                                           \
    if (status == TUTTI_OK) return MPI_SUCCESS;                                                \
    DESCRIBE(any, name, call);                                                                 \
    return status == TUTTI_ERROR_ARGUMENT ? run_call(&any, NULL) : end_blocking(&any, status); \
  }                                                                                            \
  static int i##name(__VA_ARGS__ ompi_communicator_t* comm, ompi_request_t** request,          \
                     mca_coll_base_module_t* base) {                                           \
    BEGIN(name);                                                                               \
    DESCRIBE(any, name, call);                                                                 \
    return run_call(&any, request);                                                            \
  }                                                                                            \
  static int name##_init(__VA_ARGS__ ompi_communicator_t* comm, ompi_info_t* info,             \
                         ompi_request_t** request, mca_coll_base_module_t* base) {             \
    module_t* const module = (module_t*)base;                                                  \
    const bool is_internal = false;                                                            \
    (void)comm;                                                                                \
    DESCRIBE(any, name, call);                                                                 \
    any.info = info ? info : MPI_INFO_NULL;                                                    \
    return run_call(&any, request);                                                            \
  }

#define AT_ROOT(buffer) (rank_in(module) == root ? (buffer) : unused)

/* clang-format off */
#define SEND const void* in, int in_count, type_t in_type,
#define SEND_V const void* in, const int* in_counts, const int* in_places, type_t in_type,
#define RECEIVE void* out, int out_count, type_t out_type,
#define RECEIVE_V void* out, const int* out_counts, const int* out_places, type_t out_type,

#define WHOLE(side) whole(side, side##_count, side##_type)
#define EVEN(side) even(module, side, side##_count, side##_type)
#define UNEVEN(side) uneven(module, side, side##_counts, side##_places, side##_type)

COLLECTIVE(allgather, move(TUTTI_ALLGATHER, 0, WHOLE(in), EVEN(out)), SEND RECEIVE)
COLLECTIVE(allgatherv, move(TUTTI_ALLGATHERV, 0, WHOLE(in), UNEVEN(out)), SEND RECEIVE_V)
COLLECTIVE(alltoall, move(TUTTI_ALLTOALL, 0, EVEN(in), EVEN(out)), SEND RECEIVE)
COLLECTIVE(alltoallv, move(TUTTI_ALLTOALLV, 0, UNEVEN(in), UNEVEN(out)), SEND_V RECEIVE_V)
COLLECTIVE(barrier, move(TUTTI_BARRIER, 0, unused, unused), )
COLLECTIVE(bcast,
           rank_in(module) == root
               ? move(TUTTI_BCAST, root, WHOLE(out), whole(MPI_IN_PLACE, 0, NULL))
               : move(TUTTI_BCAST, root, unused, WHOLE(out)),
           RECEIVE int root,)
COLLECTIVE(gather, move(TUTTI_GATHER, root, WHOLE(in), AT_ROOT(EVEN(out))),
           SEND RECEIVE int root,)
COLLECTIVE(gatherv, move(TUTTI_GATHERV, root, WHOLE(in), AT_ROOT(UNEVEN(out))),
           SEND RECEIVE_V int root,)
COLLECTIVE(scatter, move(TUTTI_SCATTER, root, AT_ROOT(EVEN(in)), WHOLE(out)),
           SEND RECEIVE int root,)
COLLECTIVE(scatterv, move(TUTTI_SCATTERV, root, AT_ROOT(UNEVEN(in)), WHOLE(out)),
           SEND_V RECEIVE int root,)

COLLECTIVE(allreduce,
           fold(TUTTI_ALLREDUCE, 0, op, whole(in, out_count, out_type), WHOLE(out)),
           const void* in, RECEIVE ompi_op_t* op,)
COLLECTIVE(reduce,
           fold(TUTTI_REDUCE, root, op, whole(in, out_count, out_type), AT_ROOT(WHOLE(out))),
           const void* in, RECEIVE ompi_op_t* op, int root,)
COLLECTIVE(reduce_scatter_block,
           fold(TUTTI_REDUCE_SCATTER, 0, op, even(module, in, out_count, out_type), WHOLE(out)),
           const void* in, RECEIVE ompi_op_t* op,)
COLLECTIVE(reduce_scatter,
           fold(TUTTI_REDUCE_SCATTERV, 0, op, uneven(module, in, counts, NULL, type),
                whole(out, counts[rank_in(module)], type)),
           const void* in, void* out, const int* counts, type_t type, ompi_op_t* op,)
COLLECTIVE(scan, prefix(op, whole(in, out_count, out_type), WHOLE(out)),
           const void* in, RECEIVE ompi_op_t* op,)
COLLECTIVE(exscan, prefix(op, whole(in, out_count, out_type), WHOLE(out)),
           const void* in, RECEIVE ompi_op_t* op,)

void offer_collectives(mca_coll_base_module_t* module) {
#define OFFER(function) module->coll_##function = function;
#define OFFER_FORMS(name) IN_EACH_FORM(OFFER, name)
  FOR_EACH_COLLECTIVE(OFFER_FORMS)
}
/* clang-format on */
