/* What the component keeps for one communicator. */
#pragma once

/* Open MPI's other headers need this one first. */
#include <ompi_config.h>
/**/
#include <ompi/communicator/communicator.h>
#include <ompi/mca/coll/base/coll_base_util.h>
#include <ompi/mca/coll/coll.h>
#include <tutti/tutti.h>

#include "kinds.h"
#include "team.h"

/* The MCA parameters, as they were when a communicator was made. */
typedef struct {
  unsigned served; /* a bit for each kind_t that may run in Tutti */
  int team_after;
  int max_teams;
} policy_t;

/* What vote.c knows of the calls that have gone to Open MPI for want of a team. */
typedef struct {
  int64_t calls; /* blocking ones */
  int64_t nonblocking_calls;
  uint64_t digest; /* of what all ranks' must have had in common */
  bool wants_team; /* on this rank, for a call in which none could be made */
  bool wants_nonblocking_team;
} votes_t;

/* Counts the turns that have been asked for, and those that have ended. */
typedef struct {
  unsigned begun;
  unsigned ended;
} lane_t;

/* What idup.c knows of the communicators that are being made from this one. */
typedef struct {
  bool are_ordered;
  bool is_hidden; /* in an intercommunicator */
  lane_t searches;
  lane_t activations;
  const void* maximum; /* where the search whose turn it is keeps that */
  const void* operand; /* of the last reduce; NULL if Open MPI has given up */
  bool is_in_third_part;
  int unwanted; /* the result of a search that Open MPI has given up */
} idups_t;

typedef struct {
  mca_coll_base_module_t super;
  ompi_communicator_t* comm;
  policy_t policy;
  char name[MPI_MAX_OBJECT_NAME]; /* on rank 0, once a call has been handed back */

  /* Each form of call has a team, so that only one thread at a time drives a team's set-up. */
  lazy_team_t blocking;
  lazy_team_t nonblocking;
  votes_t votes;
  bool has_no_trees; /* see longer_receive.h */
  int64_t* numbers;  /* counts and displacements, 4 for each rank; with a blocking team */
  struct {
    int64_t sent[2];
    int64_t received[2];
  } pair; /* the bytes of an allgatherv that runs as an alltoallv */
  /* What the root of the current blocking scatter sends to each rank, once that is known; or 0. */
  int64_t scattered_bytes;
  /* Non-blocking calls that have had to wait for their team, and those of them that have started.
   * The second is written by whichever thread makes progress. */
  unsigned deferred;
  unsigned resumed;
  /* Those that have started in Tutti, and those of them that it has ended or refused. */
  unsigned entered;
  unsigned left;
  int32_t tags_taken; /* by stand-ins */
  idups_t idups;

  mca_coll_base_comm_coll_t previous; /* its modules are retained */
  uint64_t handed_back[KINDS];
} module_t;

static inline bool has_deferred_calls(const module_t* module) {
  return module->deferred != __atomic_load_n(&module->resumed, __ATOMIC_ACQUIRE);
}

/* Gives the first. A communicator that can have no team keeps Open MPI's tags as they are. */
static inline int reserve_tags(const module_t* module, int count) {
  return module->policy.served != 0 ? ompi_coll_base_nbc_reserve_tags(module->comm, count) : 0;
}

/* Fills in the module's functions. */
void offer_collectives(mca_coll_base_module_t* module);
