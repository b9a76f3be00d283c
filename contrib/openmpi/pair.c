#include "pair.h"

#include <ompi/mca/pml/pml.h>

#include "longer_receive.h"
#include "plain.h"

static int peer_in(const lazy_team_t* lazy) { return 1 - ompi_comm_rank(lazy->vote.comm); }

static int send_note(const lazy_team_t* lazy, const note_t* note) {
  return MCA_PML_CALL(send(note, sizeof *note, MPI_BYTE, peer_in(lazy), lazy->tag_of_notes,
                           MCA_PML_BASE_SEND_STANDARD, lazy->vote.comm));
}

static int receive_note(lazy_team_t* lazy) {
  return MCA_PML_CALL(recv(&lazy->note, sizeof lazy->note, MPI_BYTE, peer_in(lazy),
                           lazy->tag_of_notes, lazy->vote.comm, MPI_STATUS_IGNORE));
}

/* The peer may be some calls ahead. In any other call than its own, it gets an answer too, so that
 * it goes on and Tutti names the difference. */
void answer_note(lazy_team_t* lazy) {
  int has_come = 0;
  if (!lazy->has_note) {
    MCA_PML_CALL(
        iprobe(peer_in(lazy), lazy->tag_of_notes, lazy->vote.comm, &has_come, MPI_STATUS_IGNORE));
  }
  if (has_come) lazy->has_note = receive_note(lazy) == OMPI_SUCCESS;
  if (!lazy->has_note || lazy->note.call > lazy->calls) return;
  lazy->has_note = false;
  const tutti_call_t* const call = lazy->waiting;
  note_t answer = {{-1, -1}, lazy->calls};
  for (int rank = 0; rank < 2; ++rank) {
    if (call->collective == TUTTI_ALLGATHER) answer.bytes[rank] = call->output.count / 2;
    if (call->collective == TUTTI_ALLGATHERV) answer.bytes[rank] = call->output.counts[rank];
  }
  send_note(lazy, &answer);
}

static int shorten_each_block(buffer_t* output, const int64_t* bytes) {
  output->kept = malloc(2 * sizeof(int));
  if (!output->kept) return MPI_ERR_NO_MEM;
  const int64_t element = (int64_t)output->type->super.size;
  for (int rank = 0; rank < 2; ++rank) {
    const bool fits = element > 0 && bytes[rank] >= 0 && bytes[rank] % element == 0 &&
                      bytes[rank] / element <= output->counts[rank];
    output->kept[rank] = fits ? (int)(bytes[rank] / element) : output->counts[rank];
  }
  output->counts = output->kept;
  return MPI_SUCCESS;
}

/* Correct programs wait here too, so it is a call in Tutti, which has a deadline and hears of a
 * peer's failure. No allgather of the program's has that type. */
static tutti_status_t compare_sends(lazy_team_t* lazy, int64_t* bytes) {
  tutti_call_t allgather = blank_call;
  allgather.collective = TUTTI_ALLGATHER;
  allgather.input = allgather.output =
      (tutti_buffer_t){.data = bytes, .count = 2, .type = TUTTI_INT64, .memory = TUTTI_MEMORY_HOST};
  allgather.input.data = TUTTI_IN_PLACE; /* NOLINT(performance-no-int-to-ptr) */
  return call_and_wait(lazy, &allgather);
}

int agree_on_blocks(call_t* call, tutti_status_t* status) {
  module_t* const module = call->module;
  lazy_team_t* const lazy = &module->blocking;
  const int peer = peer_in(lazy);
  const int rank = 1 - peer;
  const int64_t sent =
      (int64_t)(call->in_place ? bytes_of_block(&call->output, rank) : bytes_in(&call->input));
  if (call->kind == KIND_allgatherv && module->compared_allgathervs < COMPARED_ALLGATHERVS) {
    ++module->compared_allgathervs;
    int64_t sends[2] = {sent, sent};
    const tutti_status_t compared = compare_sends(lazy, sends);
    if (compared != TUTTI_ERROR_UNSUPPORTED) {
      *status = compared;
      module->has_had_room |= sends[peer] < (int64_t)bytes_of_block(&call->output, peer);
      return shorten_each_block(&call->output, sends);
    }
  }
  note_t question = {{-1, -1}, lazy->calls};
  question.bytes[rank] = sent;
  if (send_note(lazy, &question) != OMPI_SUCCESS ||
      (!lazy->has_note && receive_note(lazy) != OMPI_SUCCESS))
    return MPI_ERR_OTHER;
  lazy->has_note = false;
  int64_t* const bytes = lazy->note.bytes;
  if (bytes[rank] < sent) bytes[rank] = sent;
  if (call->output.counts) return shorten_each_block(&call->output, bytes);
  return shorten_blocks(&call->output, bytes[0] > bytes[1] ? bytes[0] : bytes[1]);
}
