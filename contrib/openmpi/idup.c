#include "idup.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <ompi/mca/pml/pml.h>
#include <opal/runtime/opal_progress.h>

#include "stand_in.h"

#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_RELAXED)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELAXED)

/* How Open MPI's own state of a search begins, in comm_cid.c. The rest is within a cache line. */
typedef struct {
  opal_object_t super;
  ompi_communicator_t* made;
  ompi_communicator_t** handle;
  ompi_communicator_t* parent;
  ompi_communicator_t* bridge;
  void* allreduce;
  int maximum;
  int own;
} search_t;

static size_t bytes_of_opal_progress(void) {
  static size_t bytes = 0;
  Dl_info info;
  void* symbol = NULL;
  const void* const code = (void*)(uintptr_t)opal_progress; /* NOLINT(performance-no-int-to-ptr) */
  if (LOAD(bytes) == 0 && dladdr1(code, &info, &symbol, RTLD_DL_SYMENT) && symbol)
    STORE(bytes, ((const ElfW(Sym)*)symbol)->st_size);
  return LOAD(bytes);
}

/* An idup's part 2 does. A component such as han splits the hidden communicator from within a
 * blocking call, by the same two parts and no third. */
static bool comes_from_progress(void) {
  enum { NEAREST = 12 };
  void* callers[NEAREST];
  const int depth = backtrace(callers, NEAREST);
  for (int i = 0; i < depth; ++i) {
    if ((uintptr_t)callers[i] - (uintptr_t)opal_progress < bytes_of_opal_progress()) return true;
  }
  return false;
}

/* Open MPI then gives up, with this step under way. */
static bool finds_no_number(const call_t* call) {
  return call->op == MPI_MAX && *(const unsigned*)call->input.data == mca_pml.pml_max_contextid;
}

static step_t in_new_turn(lane_t* lane) {
  return (step_t){.lane = lane, .turn = __atomic_fetch_add(&lane->begun, 1, __ATOMIC_RELAXED)};
}

static step_t in_this_turn(lane_t* lane) {
  return (step_t){.lane = lane, .turn = LOAD(lane->ended)};
}

/* A search that waits has made only its first step. An idup takes that step only in progress, where
 * a later blocking call may come just ahead of it. So that one takes its turn after this round of
 * progress. Only an idup gives its communicator an info this early. */
static step_t place_maximum(idups_t* idups, const call_t* call) {
  const search_t* const search =
      (const search_t*)offset_by(call->output.data, -(ptrdiff_t)offsetof(search_t, maximum));
  if (call->input.data != &search->own || search->parent != call->module->comm) return (step_t){0};
  step_t step = {.lane = &idups->searches, .lacks_turn = true};
  if (&search->maximum == LOAD(idups->maximum)) {
    step = in_this_turn(&idups->searches);
  } else if (search->made->super.s_info) {
    step = in_new_turn(&idups->searches);
  }
  step.is_last = finds_no_number(call);
  return step;
}

static step_t place_minimum(idups_t* idups, const call_t* call) {
  enum { REST_OF_A_SEARCH = 64 };
  if (call->input.data != call->output.data) {
    const uintptr_t distance = (uintptr_t)call->output.data - (uintptr_t)LOAD(idups->maximum);
    return distance < REST_OF_A_SEARCH ? in_this_turn(&idups->searches) : (step_t){0};
  }
  step_t step = in_new_turn(&idups->activations);
  step.precedes_third = idups->is_hidden && comes_from_progress();
  return step;
}

/* Only the activation's result replaces its operand. */
static step_t place_in_third_part(idups_t* idups, const call_t* call) {
  step_t step = in_this_turn(&idups->activations);
  if (call->kind == KIND_reduce) {
    STORE(idups->operand, finds_no_number(call) ? NULL : call->input.data);
  } else {
    const void* const result = call->input.blocks > 0 ? call->input.data : call->output.data;
    step.is_last = !LOAD(idups->operand) || LOAD(idups->operand) == result;
  }
  return step;
}

step_t place_step(const call_t* call) {
  idups_t* const idups = &call->module->idups;
  if (!idups->are_ordered || !call->is_internal) return (step_t){0};
  if (idups->is_hidden && (call->kind == KIND_reduce || call->kind == KIND_bcast))
    return place_in_third_part(idups, call);
  if (call->kind != KIND_allreduce || call->in_place || call->input.type != MPI_INT ||
      call->input.count != 1)
    return (step_t){0};
  if (call->op == MPI_MAX) return place_maximum(idups, call);
  return call->op == MPI_MIN ? place_minimum(idups, call) : (step_t){0};
}

bool has_its_turn(step_t* step) {
  if (step->lacks_turn) step->turn = in_new_turn(step->lane).turn;
  step->lacks_turn = false;
  return (int)(step->lane->ended - step->turn) >= 0;
}

int start_step(const step_t* step, call_t* call, started_t* started) {
  idups_t* const idups = &call->module->idups;
  const bool searches = step->lane == &idups->searches;
  if (searches && step->is_last) { /* Open MPI has freed the search */
    call->input.data = &mca_pml.pml_max_contextid;
    call->output.data = &idups->unwanted;
  } else if (searches && call->op == MPI_MAX) {
    STORE(idups->maximum, call->output.data);
  }
  return start_in_lane(call, searches ? 0 : 1, started);
}

void end_step(const step_t* step, const call_t* call) {
  idups_t* const idups = &call->module->idups;
  if (step->lane == &idups->searches) {
    if (!step->is_last && (call->op == MPI_MAX || *(const int*)call->output.data == 0)) return;
    STORE(idups->maximum, NULL);
  } else if (call->kind == KIND_allreduce) {
    idups->is_in_third_part = step->precedes_third;
    if (step->precedes_third) return;
  } else {
    /* MPI_Intercomm_merge has a third part alone, and so no turn to end. */
    if (!step->is_last || !idups->is_in_third_part) return;
    idups->is_in_third_part = false;
  }
  STORE(step->lane->ended, step->lane->ended + 1);
}
