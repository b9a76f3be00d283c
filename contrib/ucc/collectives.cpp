// Requests: how they are posted, from the host or on a stream, and how they end.
#include <atomic>
#include <cstdlib>

#include "call.h"
#include "idup_steps.h"

namespace tutti::ucc {

// The caller reads the status by itself, on any thread.
struct Request : ucc_coll_req {
  ucc_team* team;
  TuttiRequest request{nullptr, tutti_request_free};
  ucc_coll_callback_t callback{};

  void set(ucc_status_t next) { std::atomic_ref(status).store(next, std::memory_order_release); }
};

namespace {

// Open MPI has a rank that is refused fall back alone, and its peers have no deadline.
ucc_status_t outcome_of(ucc_team& team, tutti_status_t status) {
  const ucc_status_t outcome = status_of(status);
  if (status == TUTTI_ERROR_ARGUMENT && team.context->serves_mpi())
    tutti_team_abort(team.team.get());
  return outcome;
}

// The callback may finalize the request, and so may another thread once the status is set.
void complete(Request& request, ucc_status_t status) {
  const ucc_coll_callback_t callback = request.callback;
  if (status != UCC_OK && callback.cb && request.team->context->serves_mpi()) {
    std::fputs(
        "tutti: error: a non-blocking collective has failed, which Open MPI would report as "
        "MPI_SUCCESS; aborting\n",
        stderr);
    std::abort();
  }
  --request.team->running;
  request.set(status);
  if (callback.cb) callback.cb(callback.data, status);
}

ucc_status_t post(ucc_coll_req_h handle, tutti_stream_t stream) {
  auto& request = *static_cast<Request*>(handle);
  if (request.status == UCC_INPROGRESS) return UCC_ERR_INVALID_PARAM;
  const ucc_status_t started =
      outcome_of(*request.team, tutti_start(request.request.get(), stream));
  request.set(started == UCC_OK ? UCC_INPROGRESS : started);
  if (started != UCC_OK) return started;
  return guarded([&] {
    const std::scoped_lock lock(request.team->context->mutex);
    request.team->context->running.push_back(&request);
    ++request.team->running;
    return UCC_OK;
  });
}

}  // namespace
}  // namespace tutti::ucc

using namespace tutti::ucc;

ucc_status_t ucc_collective_init(ucc_coll_args_t* coll_args, ucc_coll_req_h* request,
                                 ucc_team_h team) {
  return guarded([&] {
    tutti_team_t* const ours = team->team.get();
    Call read;
    ucc_status_t status = read_call(*coll_args, tutti_team_rank(ours), tutti_team_size(ours), read);
    if (status != UCC_OK) return status;
    // Open MPI gives its non-blocking calls a callback.
    const bool has_callback = (coll_args->mask & UCC_COLL_ARGS_FIELD_CB) != 0;
    if (has_callback && team->context->serves_mpi() && is_step_of_an_idup(read.call))
      return UCC_ERR_NOT_SUPPORTED;
    auto made = std::make_unique<Request>();
    tutti_request_t* prepared = nullptr;
    status = outcome_of(*team, tutti_prepare(ours, &read.call, 1, &prepared));
    if (status != UCC_OK) return status;
    made->status = UCC_OPERATION_INITIALIZED;
    made->team = team;
    team->has_calls.store(true, std::memory_order_relaxed);
    made->request.reset(prepared);
    if (has_callback) made->callback = coll_args->cb;
    *request = made.release();
    return UCC_OK;
  });
}

ucc_status_t ucc_collective_post(ucc_coll_req_h request) {
  return post(request, TUTTI_NO_STREAM);  // NOLINT(performance-no-int-to-ptr)
}

ucc_status_t ucc_collective_init_and_post(ucc_coll_args_t* coll_args, ucc_coll_req_h* request,
                                          ucc_team_h team) {
  const ucc_status_t status = ucc_collective_init(coll_args, request, team);
  return status == UCC_OK ? ucc_collective_post(*request) : status;
}

ucc_status_t ucc_collective_finalize(ucc_coll_req_h request) {
  if (request->status == UCC_INPROGRESS) return UCC_ERR_INVALID_PARAM;
  delete static_cast<Request*>(request);
  return UCC_OK;
}

// A callback may post again, so it runs outside the mutex.
ucc_status_t ucc_context_progress(ucc_context_h context) {
  for (size_t next = 0;;) {
    std::unique_lock lock(context->mutex, std::try_to_lock);
    if (!lock || next >= context->running.size()) return UCC_OK;
    Request& request = *context->running[next];
    const ucc_status_t status = status_of(tutti_test(request.request.get()));
    if (status == UCC_INPROGRESS) {
      ++next;
      continue;
    }
    context->running.erase(context->running.begin() + static_cast<ptrdiff_t>(next));
    lock.unlock();
    complete(request, status);
  }
}

ucc_status_t ucc_ee_create(ucc_team_h /*team*/, const ucc_ee_params_t* params, ucc_ee_h* ee) {
  if (params->ee_type != UCC_EE_CUDA_STREAM) return UCC_ERR_NOT_SUPPORTED;
  return guarded([&] {
    *ee = new ucc_ee{static_cast<tutti_stream_t>(params->ee_context)};
    return UCC_OK;
  });
}

ucc_status_t ucc_ee_destroy(ucc_ee_h ee) {
  delete ee;
  return UCC_OK;
}

ucc_status_t ucc_collective_triggered_post(ucc_ee_h ee, ucc_ev_t* ee_event) {
  const ucc_status_t status = post(ee_event->req, ee->stream);
  if (status != UCC_OK) return status;
  return guarded([&] {
    const std::scoped_lock lock(ee->mutex);
    ee->posted.push_back(ee_event->req);
    return UCC_OK;
  });
}

ucc_status_t ucc_ee_get_event(ucc_ee_h ee, ucc_ev_t** ev) {
  return guarded([&] {
    const std::scoped_lock lock(ee->mutex);
    if (ee->posted.empty()) return UCC_ERR_NOT_FOUND;
    *ev = new ucc_ev_t{UCC_EVENT_COLLECTIVE_POST, nullptr, 0, ee->posted.front()};
    ee->posted.pop_front();
    return UCC_OK;
  });
}

ucc_status_t ucc_ee_ack_event(ucc_ee_h /*ee*/, ucc_ev_t* ev) {
  delete ev;
  return UCC_OK;
}
