/* The component's parameters, and a module's life. */
#include "module.h"
/**/
#include <inttypes.h>
#include <ompi/mca/coll/base/coll_base_util.h>
#include <ompi/runtime/params.h>
#include <stdio.h>
#include <strings.h>

#include "longer_receive.h"
#include "request.h"

static int enable = 0;
static int priority = 100;
static int min_ranks = 2;
static int team_after = 256;
static int max_teams = 64;
static char* collectives = "all";
static bool wants_statistics = false; /* to ask takes longer than to make a communicator */

static void construct_module(module_t* module) {
  memset((char*)module + sizeof module->super, 0, sizeof *module - sizeof module->super);
}

static void report_handed_back(const module_t* module) {
  if (module->name[0] == '\0' || !wants_statistics) return;
  for (int each = 0; each < KINDS; ++each) {
    if (module->handed_back[each] == 0) continue;
    fprintf(stderr, "tutti: \"%s\" handed back to Open MPI: %s, %" PRIu64 " calls\n", module->name,
            name_of_kind(each), module->handed_back[each]);
  }
}

static void destruct_module(module_t* module) {
  if (!module->comm) return; /* it was never enabled */
  end_team(&module->blocking);
  end_team(&module->nonblocking);
  free(module->numbers);
  report_handed_back(module);
#define RELEASE(function) OBJ_RELEASE(module->previous.coll_##function##_module);
#define RELEASE_FORMS(name) IN_EACH_FORM(RELEASE, name)
  FOR_EACH_COLLECTIVE(RELEASE_FORMS)
}

static OBJ_CLASS_INSTANCE(module_t, mca_coll_base_module_t, construct_module, destruct_module);

static int enable_module(mca_coll_base_module_t* base, ompi_communicator_t* comm) {
  module_t* module = (module_t*)base;
#define REQUIRE(function) \
  if (!comm->c_coll->coll_##function##_module) return OMPI_ERR_NOT_FOUND;
#define REQUIRE_FORMS(name) IN_EACH_FORM(REQUIRE, name)
  FOR_EACH_COLLECTIVE(REQUIRE_FORMS)
  module->previous = *comm->c_coll;
#define RETAIN(function) OBJ_RETAIN(module->previous.coll_##function##_module);
#define RETAIN_FORMS(name) IN_EACH_FORM(RETAIN, name)
  FOR_EACH_COLLECTIVE(RETAIN_FORMS)

  module->comm = comm;
  const int tag = reserve_tags(module, 2 * TAGS_OF_A_TEAM);
  module->blocking = unmade_team(comm, tag);
  module->nonblocking = unmade_team(comm, tag - TAGS_OF_A_TEAM);
  return OMPI_SUCCESS;
}

/* Open MPI loads a component of another release, though its structs change within a series. */
static bool fits_this_open_mpi(void) {
#define FITS(type) (OBJ_CLASS(type)->cls_sizeof == sizeof(type))
  if (FITS(mca_coll_base_module_t) && FITS(ompi_communicator_t) &&
      FITS(ompi_coll_base_nbc_request_t)) {
    return true;
  }
  fprintf(stderr,
          "tutti: error: mca_coll_tutti.so was built for Open MPI %d.%d.%d, whose structs differ "
          "from this one's, so it stays off; build it against this Open MPI\n",
          OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION);
  enable = 0;
  return false;
}

/* A revoke would end no wait in Tutti. */
static bool tolerates_faults(void) {
#if defined(OPAL_ENABLE_FT_MPI) && OPAL_ENABLE_FT_MPI
  return ompi_ftmpi_enabled;
#else
  return false;
#endif
}

static unsigned kinds_named(const char* word, size_t length) {
  if (length == strlen("all") && strncasecmp(word, "all", length) == 0) return ~0U;
  const kind_t kind = kind_named(word, length);
  return kind == KINDS ? 0 : 1U << kind;
}

/* As Open MPI's own lists, one that begins with ^ names those to leave out. */
static bool read_collectives(unsigned* served) {
  static const char separators[] = ", \t\r\n";
  const char* word = collectives ? collectives + strspn(collectives, separators) : "";
  const bool excludes = *word == '^';
  unsigned named = 0;
  for (word += excludes ? 1 : 0; *(word += strspn(word, separators)) != '\0';) {
    const size_t length = strcspn(word, separators);
    if (kinds_named(word, length) == 0) {
      fprintf(stderr,
              "tutti: error: coll_tutti_collectives: \"%.*s\" is no collective such as "
              "\"allreduce\", so the component stays off\n",
              (int)length, word);
      enable = 0;
      return false;
    }
    named |= kinds_named(word, length);
    word += length;
  }
  *served = (excludes ? ~named : named) & ~(1U << KIND_scan | 1U << KIND_exscan);
  return true;
}

/* An intercommunicator's collectives run on a hidden communicator of its local group. Some ranks
 * get there by a tail call, and would take those for the program's own. */
static void adopt_hidden_communicator(ompi_communicator_t* between) {
  const ompi_communicator_t* const hidden = between->c_local_comm;
  mca_coll_base_module_t* const base =
      hidden && hidden->c_coll ? hidden->c_coll->coll_barrier_module : NULL;
  if (!base || base->super.obj_class != OBJ_CLASS(module_t)) return;
  module_t* const module = (module_t*)base;
  module->policy.served = 0;
  module->idups.is_hidden = true;
  /* The other group has to keep the same order. */
  module->idups.are_ordered =
      !OMPI_COMM_IS_DYNAMIC(between) && ompi_comm_remote_size(between) <= TUTTI_MOST_RANKS;
}

static mca_coll_base_module_t* query_communicator(ompi_communicator_t* comm, int* offered) {
  unsigned served = 0;
  if (!enable || tolerates_faults() || !fits_this_open_mpi() || !read_collectives(&served))
    return NULL;
  if (OMPI_COMM_IS_INTER(comm)) adopt_hidden_communicator(comm);
  const int size = ompi_comm_size(comm);
  if (OMPI_COMM_IS_INTER(comm) || size > TUTTI_MOST_RANKS) return NULL;
  module_t* module = OBJ_NEW(module_t);
  if (!module) return NULL;
  /* Another job may lack the component, so nothing but Open MPI's own messages may go there. */
  const bool is_one_job = !OMPI_COMM_IS_DYNAMIC(comm);
  module->policy = (policy_t){is_one_job && size >= min_ranks ? served : 0, team_after, max_teams};
  module->idups.are_ordered = is_one_job && size > 1;
  module->has_no_trees = has_no_trees(comm);
  module->super.coll_module_enable = enable_module;
  offer_collectives(&module->super);
  *offered = priority;
  return &module->super;
}

static int query_threads(bool progress_threads, bool mpi_threads) {
  (void)progress_threads;
  (void)mpi_threads;
  wants_statistics = tutti_statistics_wanted() != 0;
  return OMPI_SUCCESS;
}

static int close_component(void) {
  stop_progress();
  return OMPI_SUCCESS;
}

#if OMPI_MAJOR_VERSION >= 5
typedef mca_coll_base_component_2_4_0_t component_t;
#define COLL_VERSION MCA_COLL_BASE_VERSION_2_4_0
#else
typedef mca_coll_base_component_2_0_0_t component_t;
#define COLL_VERSION MCA_COLL_BASE_VERSION_2_0_0
#endif

static int register_parameters(void);

TUTTI_API component_t mca_coll_tutti_component = {
    .collm_version = {COLL_VERSION, .mca_component_name = "tutti",
                      MCA_BASE_MAKE_VERSION(component, TUTTI_VERSION_MAJOR, TUTTI_VERSION_MINOR,
                                            TUTTI_VERSION_PATCH),
                      .mca_close_component = close_component,
                      .mca_register_component_params = register_parameters},
    .collm_init_query = query_threads,
    .collm_comm_query = query_communicator,
};

static void register_number(const char* name, const char* help, int* value) {
  mca_base_component_var_register(&mca_coll_tutti_component.collm_version, name, help,
                                  MCA_BASE_VAR_TYPE_INT, NULL, 0, MCA_BASE_VAR_FLAG_SETTABLE,
                                  OPAL_INFO_LVL_1, MCA_BASE_VAR_SCOPE_ALL_EQ, value);
}

static int register_parameters(void) {
  register_number("enable", "Run collectives in Tutti (1) or not (0)", &enable);
  register_number("priority", "Priority among the coll components", &priority);
  mca_base_component_var_register(
      &mca_coll_tutti_component.collm_version, "collectives",
      "Those that Tutti runs, as allgather,allreduce; ^bcast is all but that one",
      MCA_BASE_VAR_TYPE_STRING, NULL, 0, MCA_BASE_VAR_FLAG_SETTABLE, OPAL_INFO_LVL_1,
      MCA_BASE_VAR_SCOPE_ALL_EQ, (void*)&collectives);
  register_number("min_ranks", "The smallest communicator that gets a team", &min_ranks);
  register_number("team_after",
                  "Short blocking or non-blocking calls that Open MPI runs before a communicator "
                  "gets a team for them; also the starts of a persistent call",
                  &team_after);
  register_number("max_teams", "The most teams in a process; Open MPI serves the rest", &max_teams);
  return OMPI_SUCCESS;
}
