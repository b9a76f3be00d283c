// The verbs on calls and requests, and their shorthands.
#include "api/boundary.h"

using namespace tutti;

namespace {

Team::OwnedRequest prepare(Team& team, const tutti_call_t* calls, size_t count) {
  constexpr size_t kMaxCalls = 65536;
  if (count == 0 || count > kMaxCalls) {
    fail(TUTTI_ERROR_ARGUMENT, "count is {}, and a request has 1 to {} calls", count, kMaxCalls);
  }
  return team.new_request(count, [calls](size_t index) {
    const size_t stride = required(calls, "call").struct_size;
    const auto* call = reinterpret_cast<const char*>(calls) + index * stride;
    return read_struct(reinterpret_cast<const tutti_call_t*>(call), "call", "tutti_call_of");
  });
}

tutti_buffer_t buffer_of(const void* data, int64_t count, tutti_type_t type) {
  return {.data = const_cast<void*>(data), .count = count, .type = type};
}

tutti_call_t message_of(tutti_collective_t direction, int32_t peer, int32_t tag) {
  tutti_call_t call = tutti_call_of(direction);
  call.peer = peer;
  call.tag = tag;
  return call;
}

}  // namespace

tutti_status_t tutti_call(tutti_team_t* team, const tutti_call_t* call, tutti_stream_t stream) {
  return guarded([&] {
    const TeamInUse in_use(team, TeamInUse::kNewWork);
    const bool blocks = stream == TUTTI_NO_STREAM;  // NOLINT(*-int-to-ptr)
    if (blocks && call && in_use->repeat(*call)) return;
    const Team::OwnedRequest request = prepare(*in_use, call, 1);
    if (blocks) {
      in_use->run(*request);
    } else {
      in_use->start(*request, stream);
    }
  });
}

tutti_status_t tutti_prepare(tutti_team_t* team, const tutti_call_t* calls, size_t count,
                             tutti_request_t** request) {
  return guarded([&] {
    required(request, "request") = nullptr;
    const TeamInUse in_use(team, TeamInUse::kNewWork);
    *request = give_to_caller(*team, prepare(*in_use, calls, count));
  });
}

tutti_status_t tutti_start(tutti_request_t* request, tutti_stream_t stream) {
  return guarded([&] {
    Request& mine = request_of(request);
    if (!mine.colls.empty() && mine.colls.front().kind != CollOp::Kind::call) {
      fail(TUTTI_ERROR_ARGUMENT, "a team forms once; its request cannot be started again");
    }
    const Gate::Pass pass(mine.handle->new_work);
    if (!pass) refuse("the request's team has been destroyed");
    mine.team->start(mine, stream);
  });
}

tutti_status_t tutti_test(tutti_request_t* request) {
  return guarded([&] {
    Request& mine = request_of(request);
    const RequestInUse in_use(mine);
    return mine.team->test(mine) ? TUTTI_OK : TUTTI_IN_PROGRESS;
  });
}

tutti_status_t tutti_wait(tutti_request_t* request) {
  return guarded([&] {
    Request& mine = request_of(request);
    const RequestInUse in_use(mine);
    mine.team->wait(mine);
  });
}

void tutti_request_free(tutti_request_t* request) {
  guarded([&] {
    if (!request || is_inherited(*reinterpret_cast<Request*>(request)->handle)) return;
    const std::shared_ptr<Team> team = std::move(request_of(request).team);
    Team::GiveBack{team.get()}(&request_of(request));
  });
}

tutti_status_t tutti_allgather(tutti_team_t* team, const void* input, void* output, int64_t count,
                               tutti_type_t type, tutti_stream_t stream) {
  int64_t total = 0;
  if (__builtin_mul_overflow(count, tutti_team_size(team), &total)) total = count;  // refused too
  tutti_call_t call = tutti_call_of(TUTTI_ALLGATHER);
  call.input = buffer_of(input, count, type);
  call.output = buffer_of(output, total, type);
  return tutti_call(team, &call, stream);
}

tutti_status_t tutti_allreduce(tutti_team_t* team, const void* input, void* output, int64_t count,
                               tutti_type_t type, tutti_op_t op, tutti_stream_t stream) {
  if (op == TUTTI_SCALED_SUM) {
    return guarded(
        [] { fail(TUTTI_ERROR_ARGUMENT, "allreduce: scaled_sum needs a scale; use tutti_call"); });
  }
  tutti_call_t call = tutti_call_of(TUTTI_ALLREDUCE);
  call.op = op;
  call.input = buffer_of(input, count, type);
  call.output = buffer_of(output, count, type);
  return tutti_call(team, &call, stream);
}

tutti_status_t tutti_alltoallv(tutti_team_t* team, const void* input, const int64_t* input_counts,
                               const int64_t* input_displacements, void* output,
                               const int64_t* output_counts, const int64_t* output_displacements,
                               tutti_type_t type, tutti_stream_t stream) {
  tutti_call_t call = tutti_call_of(TUTTI_ALLTOALLV);
  call.input = {const_cast<void*>(input), 0, input_counts, input_displacements, type};
  call.output = {output, 0, output_counts, output_displacements, type};
  return tutti_call(team, &call, stream);
}

tutti_status_t tutti_barrier(tutti_team_t* team, tutti_stream_t stream) {
  const tutti_call_t call = tutti_call_of(TUTTI_BARRIER);
  return tutti_call(team, &call, stream);
}

tutti_status_t tutti_send(tutti_team_t* team, const void* input, int64_t count, tutti_type_t type,
                          int32_t peer, int32_t tag, tutti_stream_t stream) {
  tutti_call_t call = message_of(TUTTI_SEND, peer, tag);
  call.input = buffer_of(input, count, type);
  return tutti_call(team, &call, stream);
}

tutti_status_t tutti_recv(tutti_team_t* team, void* output, int64_t count, tutti_type_t type,
                          int32_t peer, int32_t tag, tutti_stream_t stream) {
  tutti_call_t call = message_of(TUTTI_RECV, peer, tag);
  call.output = buffer_of(output, count, type);
  return tutti_call(team, &call, stream);
}
