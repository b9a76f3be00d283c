#include "longer_receive.h"

#include "plain.h"

static bool has_room_beyond(const buffer_t* output, size_t bytes) {
  return output->blocks > 0 && bytes > 0 && bytes < bytes_before(output, 1);
}

/* Each becomes one element, of a type that takes the first `count` of its own. */
static int make_blocks_of(buffer_t* output, int count) {
  const opal_datatype_t* const element = &output->type->super;
  ompi_datatype_t* block = NULL;
  if (ompi_datatype_create_contiguous(count, output->type, &block) != OMPI_SUCCESS)
    return MPI_ERR_NO_MEM;
  opal_datatype_resize(&block->super, element->lb, output->count * (element->ub - element->lb));
  ompi_datatype_commit(&block);
  output->type = output->made_type = block;
  output->count = 1;
  return MPI_SUCCESS;
}

/* Where the send ends within an element, the ranks' calls still differ. */
int shorten_blocks(buffer_t* output, size_t bytes) {
  const size_t element = output->type->super.size;
  if (!has_room_beyond(output, bytes) || bytes % element != 0) return MPI_SUCCESS;
  return make_blocks_of(output, (int)(bytes / element));
}

bool has_no_trees(ompi_communicator_t* comm) {
  enum { RANKS_OF_A_TREE = 8 }; /* as in Open MPI's own choice */
  return ompi_comm_size(comm) < RANKS_OF_A_TREE ||
         !ompi_group_have_remote_peers(comm->c_local_group);
}

int turn_into_gatherv(call_t* call) {
  call->kind = KIND_gatherv;
  call->collective = TUTTI_GATHERV;
  buffer_t* const output = &call->output;
  if (output->blocks == 0) return MPI_SUCCESS;
  output->is_read = true;
  output->kept = malloc(2 * sizeof(int) * output->blocks);
  if (!output->kept) return MPI_ERR_NO_MEM;
  const bool overflows = output->count > INT_MAX / output->blocks;
  if (overflows && make_blocks_of(output, output->count) != MPI_SUCCESS) return MPI_ERR_NO_MEM;
  for (int block = 0; block < output->blocks; ++block) {
    output->kept[block] = output->count;
    output->kept[output->blocks + block] = block * output->count;
  }
  output->counts = output->kept;
  output->displacements = output->kept + output->blocks;
  return MPI_SUCCESS;
}

int shorten_roots_receive(call_t* call) {
  if ((call->kind != KIND_gather && call->kind != KIND_scatter) || call->input.blocks == 0)
    return MPI_SUCCESS;
  return shorten_blocks(&call->output, bytes_before(&call->input, 1));
}

int describe_as_uneven(call_t* call, tutti_call_t* described) {
  const bool gathers = call->kind == KIND_gather;
  described->collective = gathers ? TUTTI_GATHERV : TUTTI_SCATTERV;
  buffer_t* const divided = gathers ? &call->output : &call->input;
  if (divided->blocks == 0) return MPI_SUCCESS;
  divided->numbers = malloc(2 * sizeof(int64_t) * divided->blocks);
  if (!divided->numbers) return MPI_ERR_NO_MEM;
  describe_blocks(divided, 1, divided->numbers, gathers ? &described->output : &described->input);
  return MPI_SUCCESS;
}

bool pads_its_block(const call_t* call) {
  if ((call->kind != KIND_allgather && call->kind != KIND_allgatherv) || call->in_place)
    return false;
  return bytes_in(&call->input) < bytes_of_block(&call->output, ompi_comm_rank(call->module->comm));
}

int describe_padded(call_t* call, tutti_call_t* described) {
  buffer_t* const input = &call->input;
  buffer_t* const output = &call->output;
  input->always_packs = output->always_packs = output->is_read = true;
  int error = describe_buffer(input, TUTTI_UINT8, &described->input);
  if (error == MPI_SUCCESS) error = describe_buffer(output, TUTTI_UINT8, &described->output);
  if (error != MPI_SUCCESS) return error;
  if (input->copy) {
    memcpy(output->copy + bytes_before(output, ompi_comm_rank(call->module->comm)), input->copy,
           bytes_in(input));
  }
  described->input.data = TUTTI_IN_PLACE; /* NOLINT(performance-no-int-to-ptr) */
  return MPI_SUCCESS;
}
