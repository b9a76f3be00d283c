#include "idup.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <ompi/mca/pml/pml.h>
#include <opal/runtime/opal_progress.h>

#include "stand_in.h"

#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_RELAXED)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELAXED)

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

/* A search that waits has made only its first step, and all of its maxima go to one place. */
static step_t place_in_search(idups_t* idups, const call_t* call) {
  const bool is_new = call->op == MPI_MAX && call->output.data != LOAD(idups->maximum);
  step_t step = is_new ? in_new_turn(&idups->searches) : in_this_turn(&idups->searches);
  step.is_last = finds_no_number(call);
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
  if (call->kind != KIND_allreduce) return place_in_third_part(idups, call);
  if (call->input.data != call->output.data) return place_in_search(idups, call);
  step_t step = in_new_turn(&idups->activations);
  step.precedes_third = comes_from_progress();
  return step;
}

bool has_its_turn(const step_t* step) { return (int)(step->lane->ended - step->turn) >= 0; }

int start_step(const step_t* step, call_t* call, started_t* started) {
  idups_t* const idups = &call->module->idups;
  const bool searches = step->lane == &idups->searches;
  if (searches && call->op == MPI_MAX) STORE(idups->maximum, call->output.data);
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
