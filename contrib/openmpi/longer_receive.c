#include "longer_receive.h"

static bool has_room_beyond(const buffer_t* output, size_t bytes) {
  return output->blocks > 0 && bytes > 0 && bytes < bytes_before(output, 1);
}

/* Where the send ends within an element, the ranks' calls still differ. */
int shorten_blocks(buffer_t* output, size_t bytes) {
  const opal_datatype_t* const element = &output->type->super;
  if (!has_room_beyond(output, bytes) || bytes % element->size != 0) return MPI_SUCCESS;
  ompi_datatype_t* block = NULL;
  if (ompi_datatype_create_contiguous((int)(bytes / element->size), output->type, &block) !=
      OMPI_SUCCESS)
    return MPI_ERR_NO_MEM;
  opal_datatype_resize(&block->super, element->lb, output->count * (element->ub - element->lb));
  ompi_datatype_commit(&block);
  output->type = output->made_type = block;
  output->count = 1;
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
  divided->numbers = malloc(divided->blocks * sizeof(int64_t));
  if (!divided->numbers) return MPI_ERR_NO_MEM;
  for (int block = 0; block < divided->blocks; ++block)
    divided->numbers[block] = (int64_t)bytes_before(divided, 1);
  (gathers ? &described->output : &described->input)->counts = divided->numbers;
  return MPI_SUCCESS;
}

bool pads_its_block(const call_t* call) {
  return call->kind == KIND_allgather && has_room_beyond(&call->output, bytes_in(&call->input));
}

int describe_padded(call_t* call, tutti_call_t* described) {
  buffer_t* const input = &call->input;
  buffer_t* const output = &call->output;
  input->always_packs = output->always_packs = output->is_read = true;
  int error = describe_buffer(input, TUTTI_UINT8, &described->input);
  if (error == MPI_SUCCESS) error = describe_buffer(output, TUTTI_UINT8, &described->output);
  if (error != MPI_SUCCESS) return error;
  memcpy(output->copy + bytes_before(output, ompi_comm_rank(call->module->comm)), input->copy,
         bytes_in(input));
  described->input.data = TUTTI_IN_PLACE; /* NOLINT(performance-no-int-to-ptr) */
  return MPI_SUCCESS;
}
