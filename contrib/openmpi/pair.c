#include "pair.h"

#include <ompi/mca/pml/pml.h>

#include "longer_receive.h"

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
  const note_t answer = {call->collective == TUTTI_ALLGATHER ? call->output.count / 2 : 0,
                         lazy->calls};
  send_note(lazy, &answer);
}

int agree_on_blocks(call_t* call) {
  lazy_team_t* const lazy = &call->module->blocking;
  const note_t own = {(int64_t)bytes_in(&call->input), lazy->calls};
  if (send_note(lazy, &own) != OMPI_SUCCESS ||
      (!lazy->has_note && receive_note(lazy) != OMPI_SUCCESS))
    return MPI_ERR_OTHER;
  lazy->has_note = false;
  return shorten_blocks(&call->output, own.bytes > lazy->note.bytes ? own.bytes : lazy->note.bytes);
}
