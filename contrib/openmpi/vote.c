#include "vote.h"

#include <ompi/mca/coll/base/coll_tags.h>
#include <ompi/mca/pml/pml.h>
#include <opal/runtime/opal_progress.h>
#include <stdio.h>

#include "longer_receive.h"
#include "previous.h"

/* A call of so many bytes takes about as long as making a team. */
static const size_t bytes_of_a_team = (size_t)1 << 20;
/* Open MPI's greatest eager limit: a longer message waits for its receive. */
static const size_t most_eager_bytes = (size_t)64 << 10;
/* A communicator with nothing but short rooted calls gets no team. So their votes grow rare. */
enum { FIRST_VOTES = 256, CALLS_BETWEEN_VOTES = 64 };

/* Ballots are merged by their greatest words, so one that has to agree comes with its negative. */
typedef struct {
  int64_t shape[2];
  int64_t bytes[2];
  int64_t history[2];
  int64_t wants_team;
  int64_t waits; /* for the other ranks, even in a rooted call */
  int64_t sent;  /* to each rank, by a scatter's root */
} ballot_t;
enum { WORDS = sizeof(ballot_t) / sizeof(int64_t) };

static bool is_out_of_root(const call_t* call) {
  return call->kind == KIND_bcast || call->kind == KIND_scatter || call->kind == KIND_scatterv;
}

static bool is_rooted(const call_t* call) {
  return is_out_of_root(call) || call->kind == KIND_gather || call->kind == KIND_gatherv ||
         call->kind == KIND_reduce;
}

static size_t longest_block(const call_t* call) {
  const buffer_t* const used = call->input.blocks > 0 ? &call->input : &call->output;
  if (!used->counts) return bytes_before(used, used->blocks > 0 ? 1 : 0);
  size_t most = 0;
  for (int block = 0; block < used->blocks; ++block) {
    if (is_rooted(call) && block == call->root) continue; /* which is sent to nobody */
    if ((size_t)used->counts[block] > most) most = used->counts[block];
  }
  return most * used->type->super.size;
}

/* In the whole of a call, as every rank knows it. 0 where none does; Open MPI itself reports a
 * receive that is too short. */
static size_t common_bytes(const call_t* call) {
  switch (call->collective) {
    case TUTTI_ALLTOALLV:
    case TUTTI_BCAST:
    case TUTTI_GATHERV:
    case TUTTI_SCATTER:
    case TUTTI_SCATTERV: return 0;
    case TUTTI_GATHER: return call->module->has_no_trees ? 0 : longest_block(call);
    case TUTTI_ALLGATHER: return bytes_before(&call->output, 1);
    case TUTTI_ALLGATHERV: return bytes_in(&call->output);
    case TUTTI_REDUCE_SCATTERV: return bytes_in(&call->input);
    default: return longest_block(call);
  }
}

static bool repays_team(const call_t* call) {
  return bytes_in(&call->input) + bytes_in(&call->output) >= bytes_of_a_team ||
         is_on_device(&call->input) || is_on_device(&call->output);
}

/* By Open MPI's allreduce, bcast or reduce, in place. */
static int pass_on(const call_t* call, kind_t kind, ballot_t* ballot) {
  call_t vote = {
      .module = call->module,
      .kind = kind,
      .is_internal = true,
      .root = call->root,
      .op = kind == KIND_bcast ? NULL : MPI_MAX,
      .input = {.data = ballot, .type = MPI_INT64_T, .blocks = 1, .count = WORDS},
      .in_place = kind == KIND_allreduce ||
                  (kind == KIND_reduce && call->root == ompi_comm_rank(call->module->comm))};
  return hand_back(&vote, NULL);
}

static bool differs(const int64_t* word) { return word[0] != -word[1]; }

/* A gather's ranks may differ in whether they wait. So each ballot goes straight to the root, which
 * answers those that do. All wait only if each does. */
static int vote_in_gather(const call_t* call, ballot_t* ballot) {
  enum { TAG = MCA_COLL_BASE_TAG_GATHERV };
  ompi_communicator_t* const comm = call->module->comm;
#define SEND(to) \
  MCA_PML_CALL(send(ballot, WORDS, MPI_INT64_T, to, TAG, MCA_PML_BASE_SEND_STANDARD, comm))
#define RECEIVE(into, from) \
  MCA_PML_CALL(recv(into, WORDS, MPI_INT64_T, from, TAG, comm, MPI_STATUS_IGNORE))
  if (ompi_comm_rank(comm) != call->root) {
    const int error = SEND(call->root);
    return error == MPI_SUCCESS && ballot->waits ? RECEIVE(ballot, call->root) : error;
  }
  bool waits[TUTTI_MOST_RANKS];
  bool all_wait = ballot->waits;
  int error = MPI_SUCCESS;
  for (int rank = 0; rank < ompi_comm_size(comm) && error == MPI_SUCCESS; ++rank) {
    ballot_t other = *ballot;
    if (rank != call->root) error = RECEIVE(&other, rank);
    waits[rank] = rank != call->root && other.waits;
    all_wait = all_wait && other.waits;
    ompi_op_reduce(MPI_MAX, &other, ballot, WORDS, MPI_INT64_T);
  }
  ballot->waits = all_wait;
  for (int rank = 0; rank < ompi_comm_size(comm) && error == MPI_SUCCESS; ++rank) {
    if (waits[rank]) error = SEND(rank);
  }
  return error;
}

static int vote_along_data(const call_t* call, ballot_t* ballot) {
  if (call->kind == KIND_gather && call->module->has_no_trees) return vote_in_gather(call, ballot);
  const int error = is_out_of_root(call) ? MPI_SUCCESS : pass_on(call, KIND_reduce, ballot);
  const bool comes_back = is_out_of_root(call) || ballot->waits;
  return error == MPI_SUCCESS && comes_back ? pass_on(call, KIND_bcast, ballot) : error;
}

/* A rooted call's ballots go the way of its data, and come back only to ranks that wait anyway. So
 * its root alone decides, and some ranks may not see a difference. */
static int vote(const call_t* call, ballot_t* ballot) {
  if (!is_rooted(call)) return pass_on(call, KIND_allreduce, ballot);
  const ballot_t own = *ballot;
  const int error = vote_along_data(call, ballot);
  if (memcmp(ballot, &own, offsetof(ballot_t, wants_team)) != 0)
    ballot->history[1] = -ballot->history[0] + 1;
  return error;
}

/* Any rank may have device memory. Where the ranks' calls differ and all wait, they make the team
 * too, which then names the difference. */
static int vote_for_team(call_t* call, tutti_op_t op, tutti_type_t type, bool* is_carried) {
  votes_t* const votes = &call->module->votes;
  const int64_t number = votes->calls++;
  const int64_t shape = call->kind | op << 8 | type << 16 | (int64_t)call->root << 32;
  const int64_t bytes = (int64_t)common_bytes(call);
  const int64_t history = (int64_t)(votes->digest >> 2);
  votes->digest = ((votes->digest ^ shape) * 0x9e3779b97f4a7c15 + bytes) * 0xbf58476d1ce4e5b9;
  votes->wants_team =
      votes->wants_team || number >= call->module->policy.team_after || repays_team(call);
  if (is_rooted(call) && number >= FIRST_VOTES && number % CALLS_BETWEEN_VOTES != 0)
    return MPI_SUCCESS;

  const bool waits =
      !is_rooted(call) || (call->kind != KIND_gatherv && longest_block(call) > most_eager_bytes);
  ballot_t ballot = {{shape, -shape},   {bytes, -bytes}, {history, -history},
                     votes->wants_team, waits,           (int64_t)longest_block(call)};
  const int error = vote(call, &ballot);
  if (error != MPI_SUCCESS) return error;
  if (differs(ballot.history)) {
    fprintf(stderr,
            "tutti: error: %s on \"%s\": the ranks differ in collective, root, op, type or count, "
            "in this call or in an earlier rooted one; all ranks must agree\n",
            name_of_kind(call->kind), name_of(call->module->comm));
    return MPI_ERR_NOT_SAME;
  }
  *is_carried =
      ballot.waits && (ballot.wants_team || differs(ballot.shape) || differs(ballot.bytes));
  return call->kind == KIND_scatter ? shorten_blocks(&call->output, ballot.sent) : MPI_SUCCESS;
}

static int make_team(module_t* module, lazy_team_t* lazy, const char* suffix) {
  const int error = begin_team(lazy, suffix, module->policy.max_teams);
  while (error == MPI_SUCCESS && !advance_team(lazy)) opal_progress();
  return error;
}

int settle_teams(call_t* call, tutti_op_t op, tutti_type_t type) {
  module_t* const module = call->module;
  bool is_carried = false;
  int error = MPI_SUCCESS;
  if (module->blocking.state == TEAM_UNMADE) error = vote_for_team(call, op, type, &is_carried);
  if (is_carried) {
    module->numbers = malloc(4 * sizeof(int64_t) * ompi_comm_size(module->comm));
    error = module->numbers ? make_team(module, &module->blocking, "") : MPI_ERR_NO_MEM;
  }
  if (error != MPI_SUCCESS || !module->votes.wants_nonblocking_team ||
      module->blocking.state != TEAM_READY || is_rooted(call))
    return error;
  module->votes.wants_nonblocking_team = false;
  return make_team(module, &module->nonblocking, NONBLOCKING_SUFFIX);
}

bool may_wait_for_team(const call_t* call) {
  votes_t* const votes = &call->module->votes;
  const bool is_due = votes->nonblocking_calls++ >= call->module->policy.team_after ||
                      common_bytes(call) >= bytes_of_a_team;
  votes->wants_nonblocking_team = is_rooted(call) || !is_due;
  if (votes->wants_nonblocking_team && repays_team(call)) votes->wants_team = true;
  return !votes->wants_nonblocking_team;
}

int starts_before_team(const call_t* call) {
  const int starts = call->module->policy.team_after;
  const size_t bytes = common_bytes(call);
  if (starts <= 0 || bytes >= bytes_of_a_team) return 0;
  return is_rooted(call) && bytes <= most_eager_bytes ? -1 : starts;
}
