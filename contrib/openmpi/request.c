#include "request.h"

#include <ompi/mca/coll/base/coll_base_util.h>
#include <opal/runtime/opal_progress.h>
#include <pthread.h>

#include "errors.h"
#include "idup.h"
#include "persistent.h"
#include "plain.h"
#include "previous.h"
#include "stand_in.h"

/* The bindings write into the base's fields. */
typedef struct request {
  ompi_coll_base_nbc_request_t super;
  call_t call;
  ompi_datatype_t* types[2]; /* retained; a start may give the call others */
  started_t work;
  bool is_deferred;
  unsigned turn;            /* among those that were */
  persistent_t* persistent; /* or NULL */
  step_t step;
  struct request* next;
} request_t;

static OBJ_CLASS_INSTANCE(request_t, ompi_coll_base_nbc_request_t, NULL, NULL);

typedef struct {
  request_t* oldest;
  request_t** end;
} queue_t;

/* A test may enter Open MPI's progress, which may start a call. So a start has its own mutex. */
static pthread_mutex_t started_mutex = PTHREAD_MUTEX_INITIALIZER;
static queue_t started = {NULL, &started.oldest};
static pthread_mutex_t running_mutex = PTHREAD_MUTEX_INITIALIZER;
static queue_t running = {NULL, &running.oldest};
static int running_count = 0; /* in both; read without a mutex */
static bool is_registered = false;

/* False while it has to wait. */
static bool resume(request_t* request) {
  module_t* const module = request->call.module;
  int* const error = &request->super.super.req_status.MPI_ERROR;
  if (request->persistent) {
    if (!is_settled(request->persistent)) return false;
    *error = start_persistent(request->persistent, &request->call, &request->work);
  } else if (request->step.lane) {
    if (!has_its_turn(&request->step)) return false;
    *error = start_step(&request->step, &request->call, &request->work);
  } else {
    if (request->turn != module->resumed || !advance_team(&module->nonblocking)) return false;
    *error = start_nonblocking(&request->call, &request->work);
    __atomic_store_n(&module->resumed, request->turn + 1, __ATOMIC_RELEASE);
  }
  request->is_deferred = false;
  return true;
}

/* False while it is in Tutti. One that Tutti refuses goes on in Open MPI, which has to get such
 * calls in their order. */
static bool has_left_tutti(request_t* request) {
  call_t* const call = &request->call;
  started_t* const work = &request->work;
  int* const error = &request->super.super.req_status.MPI_ERROR;
  if (!request->persistent && work->place != call->module->left) return false;
  const tutti_status_t status = tutti_test(work->in_tutti);
  if (status == TUTTI_IN_PROGRESS) return false;
  if (!request->persistent) ++call->module->left;
  if (status != TUTTI_ERROR_UNSUPPORTED) {
    *error = mpi_error(status);
    return true;
  }
  take_back_from_tutti(call);
  tutti_request_free(work->in_tutti);
  *work = (started_t){0};
  *error = request->persistent ? restart_in_open_mpi(request->persistent, call, work)
                               : start_on_stand_in(call, work);
  return true;
}

static bool has_ended(request_t* request) {
  if (request->is_deferred && !resume(request)) return false;
  if (request->work.in_tutti && !has_left_tutti(request)) return false;
  if (!request->work.handed_back) return true;
  if (!REQUEST_COMPLETE(request->work.handed_back)) return false;
  request->super.super.req_status.MPI_ERROR = request->work.handed_back->req_status.MPI_ERROR;
  return true;
}

static void complete(request_t* request) {
  int* const error = &request->super.super.req_status.MPI_ERROR;
  *error = request->persistent && request->work.handed_back
               ? finish_staged(request->persistent, *error)
               : finish_call(&request->call, *error, request->work.is_tuttis);
  /* Open MPI 4.1 gives a collective's error to MPI_COMM_WORLD, and a message's to its communicator.
   */
  if (*error != MPI_SUCCESS) request->super.super.req_type = OMPI_REQUEST_PML;
  tutti_request_free(request->work.in_tutti);
  if (request->work.handed_back && !request->persistent)
    ompi_request_free(&request->work.handed_back);
  ompi_request_complete(&request->super.super, true);
}

/* A completion may start another call, so it runs outside the mutex. */
static int progress(void) {
  if (__atomic_load_n(&running_count, __ATOMIC_RELAXED) == 0) return 0;
  if (pthread_mutex_trylock(&running_mutex) != 0) return 0;
  pthread_mutex_lock(&started_mutex);
  *running.end = started.oldest;
  started = (queue_t){NULL, &started.oldest};
  pthread_mutex_unlock(&started_mutex);
  request_t* ended = NULL;
  request_t** ended_end = &ended;
  int count = 0;
  for (running.end = &running.oldest; *running.end;) {
    request_t* const each = *running.end;
    if (has_ended(each)) {
      if (each->step.lane) end_step(&each->step, &each->call);
      *running.end = each->next;
      *ended_end = each;
      ended_end = &each->next;
      ++count;
    } else {
      running.end = &each->next;
    }
  }
  *ended_end = NULL;
  __atomic_fetch_sub(&running_count, count, __ATOMIC_RELAXED);
  pthread_mutex_unlock(&running_mutex);
  while (ended) {
    request_t* const each = ended;
    ended = each->next;
    complete(each);
  }
  return count;
}

void stop_progress(void) {
  if (is_registered) opal_progress_unregister(progress);
  is_registered = false;
}

/* The program may free the communicator, the datatypes and the op before the request. */
static int free_request(ompi_request_t** handle) {
  request_t* request = (request_t*)*handle;
  if (!REQUEST_COMPLETE(*handle)) return MPI_ERR_REQUEST;
  if (request->persistent) end_persistent(request->persistent);
  free(request->persistent);
  ompi_communicator_t* comm = request->call.module->comm;
  for (int i = 0; i < 2; ++i) OMPI_DATATYPE_RELEASE(request->types[i]);
  if (request->call.op) OBJ_RELEASE(request->call.op);
  OMPI_REQUEST_FINI(*handle);
  OBJ_RELEASE(request);
  OBJ_RELEASE(comm);
  *handle = MPI_REQUEST_NULL;
  return OMPI_SUCCESS;
}

static request_t* new_request(const call_t* call, persistent_t* persistent) {
  request_t* const request = OBJ_NEW(request_t);
  ompi_request_t* const base = &request->super.super;
  OMPI_REQUEST_INIT(base, persistent != NULL);
  base->req_type = OMPI_REQUEST_COLL;
  base->req_status = ompi_status_empty;
  base->req_mpi_object.comm = call->module->comm;
  base->req_free = free_request;
  request->call = *call;
  request->persistent = persistent;
  request->step = (step_t){0};
  OBJ_RETAIN(call->module->comm);
  request->types[0] = call->input.type;
  request->types[1] = call->output.type;
  for (int i = 0; i < 2; ++i) OMPI_DATATYPE_RETAIN(request->types[i]);
  if (call->op) OBJ_RETAIN(call->op);
  return request;
}

/* From here on, any thread's progress may complete it. */
static void activate(request_t* request) {
  request->super.super.req_state = OMPI_REQUEST_ACTIVE;
  request->next = NULL;
  pthread_mutex_lock(&started_mutex);
  if (!is_registered) opal_progress_register(progress);
  is_registered = true;
  *started.end = request;
  started.end = &request->next;
  __atomic_fetch_add(&running_count, 1, __ATOMIC_RELAXED);
  pthread_mutex_unlock(&started_mutex);
}

ompi_request_t* watch(const call_t* call, const started_t* work) {
  request_t* const request = new_request(call, NULL);
  request->work = work ? *work : (started_t){0};
  request->is_deferred = !work;
  if (!work) request->turn = call->module->deferred++;
  activate(request);
  return &request->super.super;
}

ompi_request_t* watch_step(const call_t* call, const step_t* step) {
  request_t* const request = new_request(call, NULL);
  request->work = (started_t){0};
  request->is_deferred = true;
  request->step = *step;
  activate(request);
  return &request->super.super;
}

/* The program may start the request again at once, so Open MPI is told to leave its own alone. */
static int end_with_open_mpi(ompi_request_t* inner) {
  request_t* const request = inner->req_complete_cb_data;
  inner->req_complete = REQUEST_COMPLETED;
  request->super.super.req_status.MPI_ERROR = inner->req_status.MPI_ERROR;
  complete(request);
  return 1;
}

/* The queues would add a third to the time of a short call. */
static void start_in_open_mpi(request_t* request) {
  ompi_request_t* inner = request->work.handed_back = request->persistent->in_open_mpi;
  count_handed_back(&request->call);
  inner->req_complete_cb = end_with_open_mpi;
  inner->req_complete_cb_data = request;
  const int error = inner->req_start(1, &inner);
  if (error == MPI_SUCCESS) return;
  inner->req_complete_cb = NULL;
  inner->req_status.MPI_ERROR = error;
  end_with_open_mpi(inner);
}

/* MPI_Startall ignores what this returns, so an error goes into its request. */
static int start_requests(size_t count, ompi_request_t** handles) {
  for (size_t i = 0; i < count; ++i) {
    request_t* const request = (request_t*)handles[i];
    int* const error = &handles[i]->req_status.MPI_ERROR;
    handles[i]->req_complete = REQUEST_PENDING;
    handles[i]->req_state = OMPI_REQUEST_ACTIVE;
    handles[i]->req_type = OMPI_REQUEST_COLL;
    request->work = (started_t){0};
    *error = begin_persistent(request->persistent, &request->call);
    if (*error == MPI_SUCCESS && needs_only_open_mpi(request->persistent)) {
      start_in_open_mpi(request);
      continue;
    }
    request->is_deferred = *error == MPI_SUCCESS;
    if (request->is_deferred) resume(request);
    if (has_ended_at_once(&request->work)) {
      count_call(&request->persistent->team);
      complete(request);
    } else {
      activate(request);
    }
  }
  return OMPI_SUCCESS;
}

int persist(const call_t* call, ompi_request_t** request) {
  persistent_t* const persistent = malloc(sizeof *persistent);
  const int error = persistent ? init_persistent(persistent, call) : MPI_ERR_NO_MEM;
  if (error != MPI_SUCCESS) {
    free(persistent);
    return error;
  }
  *request = &new_request(call, persistent)->super.super;
  (*request)->req_start = start_requests;
  return MPI_SUCCESS;
}
