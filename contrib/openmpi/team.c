#include "team.h"

#include <dirent.h>
#include <ompi/runtime/mpiruntime.h>
#include <opal/runtime/opal_progress.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "pair.h"

/* Most waits are shorter than so many polls, and more than one turn of Open MPI's progress would
 * only slow them. */
enum { QUIET_POLLS = 64 };

static int live_teams = 0;
static bool has_warned = false;

static void keep_open_mpi_moving(void* context) {
  lazy_team_t* lazy = context;
  const bool is_quiet = lazy->polls > 0 && lazy->polls < QUIET_POLLS;
  if (lazy->polls < QUIET_POLLS) ++lazy->polls;
  const bool is_finalizing =
      lazy->is_ending && ompi_mpi_state >= OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT;
  if (is_quiet || is_finalizing) return;
  opal_progress();
  if (lazy->waiting && lazy->polls == QUIET_POLLS && ompi_comm_size(lazy->vote.comm) == 2)
    answer_note(lazy);
}

static void enter(lazy_team_t* lazy, team_state_t state) {
  __atomic_store_n(&lazy->state, state, __ATOMIC_RELEASE);
}

lazy_team_t unmade_team(ompi_communicator_t* comm, int tag) {
  return (lazy_team_t){.bootstrap = {.comm = comm, .tag = tag},
                       .vote = {.comm = comm, .tag = tag - 1},
                       .tag_of_notes = tag - 2};
}

/* `why_not` is NULL where this rank has no objection. */
static int begin_vote(lazy_team_t* lazy, team_state_t state, const char* why_not) {
  const char objects = (char)(why_not != NULL);
  if (why_not) lazy->why_not = strdup(why_not);
  const tutti_bootstrap_t vote = bootstrap_over(&lazy->vote);
  const tutti_status_t status = vote.start(vote.context, &objects, lazy->objections, 1);
  enter(lazy, state);
  return status == TUTTI_OK ? MPI_SUCCESS : MPI_ERR_NO_MEM;
}

/* A team that forms on the last few could fail later, as UCX connects at a first call. And the
 * program needs some too. */
static bool has_descriptors_for(int ranks) {
  struct rlimit limit;
  DIR* const folder = getrlimit(RLIMIT_NOFILE, &limit) == 0 ? opendir("/proc/self/fd") : NULL;
  if (!folder) return false;
  rlim_t needed = 32 + (ranks < 128 ? ranks : 128);
  for (const struct dirent* each = NULL; (each = readdir(folder));)
    needed += strtoul(each->d_name, NULL, 10) < limit.rlim_cur ? 1 : 0;
  closedir(folder);
  return needed <= limit.rlim_cur;
}

/* Tutti's bootstrap sends nothing until all ranks have come this far. */
static const char* create_team(lazy_team_t* lazy, const char* suffix, int max_teams) {
  if (__atomic_load_n(&live_teams, __ATOMIC_RELAXED) >= max_teams)
    return "this process has as many teams as coll_tutti_max_teams allows";
  ompi_communicator_t* const comm = lazy->bootstrap.comm;
  if (!has_descriptors_for(ompi_comm_size(comm)))
    return "this process has few file descriptors left; raise ulimit -n";
  char name[MPI_MAX_OBJECT_NAME + 32];
  snprintf(name, sizeof name, "%s%s", name_of(comm), suffix);
  tutti_team_options_t options = tutti_team_defaults();
  options.flags = TUTTI_TEAM_MIXED_MEMORY | TUTTI_TEAM_NO_DEFAULT_TIMEOUT |
                  TUTTI_TEAM_LAZY_CONNECT | TUTTI_TEAM_RUN_AHEAD;
  options.bootstrap = bootstrap_over(&lazy->bootstrap);
  options.rank = ompi_comm_rank(comm);
  options.size = ompi_comm_size(comm);
  options.name = name;
  options.progress = keep_open_mpi_moving;
  options.progress_context = lazy;
  tutti_request_t* formed = NULL;
  if (tutti_team_create_async(&options, &lazy->team, &formed) != TUTTI_OK)
    return tutti_last_error();
  tutti_request_free(formed);
  __atomic_fetch_add(&live_teams, 1, __ATOMIC_RELAXED);
  return tutti_team_prepare_async(lazy->team, TUTTI_MEMORY_HOST, &lazy->prepared) == TUTTI_OK
             ? NULL
             : tutti_last_error();
}

int begin_team(lazy_team_t* lazy, const char* suffix, int max_teams) {
  lazy->objections = malloc(ompi_comm_size(lazy->vote.comm));
  if (!lazy->objections) return MPI_ERR_NO_MEM;
  return begin_vote(lazy, TEAM_VOTING_TO_FORM, create_team(lazy, suffix, max_teams));
}

static void destroy_team(lazy_team_t* lazy) {
  tutti_request_free(lazy->prepared);
  lazy->prepared = NULL;
  if (!lazy->team) return;
  cancel_bootstrap(&lazy->bootstrap);
  tutti_team_destroy(lazy->team);
  lazy->team = NULL;
  __atomic_fetch_sub(&live_teams, 1, __ATOMIC_RELAXED);
}

void warn_of_open_mpi(const ompi_communicator_t* comm, const char* why) {
  if (__atomic_exchange_n(&has_warned, true, __ATOMIC_RELAXED)) return;
  fprintf(stderr, "tutti: warning: Open MPI takes over on \"%s\": %s\n", name_of(comm), why);
}

/* The `lowest` rank that objects says why. */
static void disable(lazy_team_t* lazy, int lowest) {
  if (lowest == ompi_comm_rank(lazy->vote.comm) && lazy->why_not)
    warn_of_open_mpi(lazy->vote.comm, lazy->why_not);
  destroy_team(lazy);
  enter(lazy, TEAM_DISABLED);
}

static void advance_vote(lazy_team_t* lazy, team_state_t if_all_agree) {
  advance_bootstrap(&lazy->vote);
  const tutti_status_t status = bootstrap_over(&lazy->vote).test(&lazy->vote);
  if (status == TUTTI_IN_PROGRESS) return;
  if (status != TUTTI_OK) {
    disable(lazy, -1);
    return;
  }
  const char* const lowest = memchr(lazy->objections, 1, ompi_comm_size(lazy->vote.comm));
  lowest ? disable(lazy, (int)(lowest - lazy->objections)) : enter(lazy, if_all_agree);
}

static void advance_forming(lazy_team_t* lazy) {
  advance_bootstrap(&lazy->bootstrap);
  const tutti_status_t status = tutti_test(lazy->prepared);
  if (status != TUTTI_IN_PROGRESS)
    begin_vote(lazy, TEAM_VOTING_TO_USE, status == TUTTI_OK ? NULL : tutti_last_error());
}

bool advance_team(lazy_team_t* lazy) {
  switch (state_of(lazy)) {
    case TEAM_VOTING_TO_FORM: advance_vote(lazy, TEAM_FORMING); break;
    case TEAM_FORMING: advance_forming(lazy); break;
    case TEAM_VOTING_TO_USE: advance_vote(lazy, TEAM_READY); break;
    default: break;
  }
  return state_of(lazy) >= TEAM_READY;
}

void end_team(lazy_team_t* lazy) {
  lazy->is_ending = true;
  destroy_team(lazy);
  free(lazy->objections);
  free(lazy->why_not);
}
