/* A communicator's team, which is made once a call needs it. All ranks reach the same verdict on
 * it, so that where one cannot have it, all leave their calls to Open MPI. */
#pragma once

#include "bootstrap.h"

typedef enum {
  TEAM_UNMADE,
  TEAM_VOTING_TO_FORM,
  TEAM_FORMING,
  TEAM_VOTING_TO_USE,
  /* The verdicts. */
  TEAM_READY,
  TEAM_DISABLED
} team_state_t;

enum { TAGS_OF_A_TEAM = 3 };

/* From one of two ranks to the other, about an allgather: see pair.h. */
typedef struct {
  int64_t bytes; /* that this rank sends; 0 if it is in another collective */
  int64_t call;  /* how many came before it */
} note_t;

typedef struct {
  team_state_t state;
  tutti_team_t* team;
  tutti_request_t* prepared;
  bootstrap_t bootstrap; /* Tutti's */
  bootstrap_t vote;
  char* objections; /* in a vote: for each rank, whether it has one */
  char* why_not;    /* this rank's */
  int polls;        /* in the current blocking call */
  int64_t calls;
  const tutti_call_t* waiting; /* the current blocking call */
  int tag_of_notes;
  note_t note; /* the peer's */
  bool has_note;
  bool is_ending;
} lazy_team_t;

static inline const char* name_of(const ompi_communicator_t* comm) {
  return (comm->c_flags & OMPI_COMM_NAMEISSET) != 0 && comm->c_name[0] != '\0' ? comm->c_name
                                                                               : "communicator";
}

/* On any thread. */
static inline team_state_t state_of(const lazy_team_t* lazy) {
  return __atomic_load_n(&lazy->state, __ATOMIC_ACQUIRE);
}

/* It uses the TAGS_OF_A_TEAM from `tag` down. */
lazy_team_t unmade_team(ompi_communicator_t* comm, int tag);

/* These two never wait for a peer, and are for one thread at a time. The first gives MPI's error
 * code, and the second is true once there is a verdict. */
int begin_team(lazy_team_t* lazy, const char* suffix, int max_teams);
bool advance_team(lazy_team_t* lazy);

void end_team(lazy_team_t* lazy);

/* Says, once in a process, why Open MPI runs what Tutti should have. */
void warn_of_open_mpi(const ompi_communicator_t* comm, const char* why);
