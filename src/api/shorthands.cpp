// The shorthands: each fills a tutti_call_t and hands it to tutti_call, on the caller's thread.
#include "api/boundary.h"

using namespace tutti;

namespace {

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
