// The shorthands: each fills a tutti_call_t and hands it to tutti_call, on the caller's thread.
#include "api/boundary.h"
#include "support/vocabulary.h"

using namespace tutti;

namespace {

// The calls whose input, or output, holds a block of `count` elements for each rank.
constexpr EnumSet kInputForEachRank = set_of(TUTTI_ALLTOALL, TUTTI_REDUCE_SCATTER, TUTTI_SCATTER);
constexpr EnumSet kOutputForEachRank = set_of(TUTTI_ALLTOALL, TUTTI_ALLGATHER, TUTTI_GATHER);

// `call` holds all but its buffers.
tutti_status_t issue(tutti_team_t* team, tutti_call_t call, const void* input, void* output,
                     int64_t count, tutti_type_t type, tutti_stream_t stream) {
  if (call.op == TUTTI_SCALED_SUM) {
    return guarded(
        [&] { refuse("{}: scaled_sum needs a scale; use tutti_call", name_of(call.collective)); });
  }
  int64_t total = 0;
  if (__builtin_mul_overflow(count, tutti_team_size(team), &total)) total = count;  // refused too
  const auto count_in = [&](EnumSet set) { return contains(set, call.collective) ? total : count; };
  call.struct_size = sizeof call;
  call.input = {const_cast<void*>(input), count_in(kInputForEachRank), nullptr, nullptr, type};
  call.output = {output, count_in(kOutputForEachRank), nullptr, nullptr, type};
  return tutti_call(team, &call, stream);
}

}  // namespace

tutti_status_t tutti_allgather(tutti_team_t* team, const void* input, void* output, int64_t count,
                               tutti_type_t type, tutti_stream_t stream) {
  return issue(team, {.collective = TUTTI_ALLGATHER}, input, output, count, type, stream);
}

tutti_status_t tutti_allreduce(tutti_team_t* team, const void* input, void* output, int64_t count,
                               tutti_type_t type, tutti_op_t op, tutti_stream_t stream) {
  return issue(team, {.collective = TUTTI_ALLREDUCE, .op = op}, input, output, count, type, stream);
}

tutti_status_t tutti_alltoall(tutti_team_t* team, const void* input, void* output, int64_t count,
                              tutti_type_t type, tutti_stream_t stream) {
  return issue(team, {.collective = TUTTI_ALLTOALL}, input, output, count, type, stream);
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
  return issue(team, {.collective = TUTTI_BARRIER}, nullptr, nullptr, 0, TUTTI_UINT8, stream);
}

tutti_status_t tutti_bcast(tutti_team_t* team, const void* input, void* output, int64_t count,
                           tutti_type_t type, int32_t root, tutti_stream_t stream) {
  return issue(team, {.collective = TUTTI_BCAST, .root = root}, input, output, count, type, stream);
}

tutti_status_t tutti_gather(tutti_team_t* team, const void* input, void* output, int64_t count,
                            tutti_type_t type, int32_t root, tutti_stream_t stream) {
  const tutti_call_t call{.collective = TUTTI_GATHER, .root = root};
  return issue(team, call, input, output, count, type, stream);
}

tutti_status_t tutti_reduce(tutti_team_t* team, const void* input, void* output, int64_t count,
                            tutti_type_t type, tutti_op_t op, int32_t root, tutti_stream_t stream) {
  const tutti_call_t call{.collective = TUTTI_REDUCE, .op = op, .root = root};
  return issue(team, call, input, output, count, type, stream);
}

tutti_status_t tutti_reduce_scatter(tutti_team_t* team, const void* input, void* output,
                                    int64_t count, tutti_type_t type, tutti_op_t op,
                                    tutti_stream_t stream) {
  const tutti_call_t call{.collective = TUTTI_REDUCE_SCATTER, .op = op};
  return issue(team, call, input, output, count, type, stream);
}

tutti_status_t tutti_scatter(tutti_team_t* team, const void* input, void* output, int64_t count,
                             tutti_type_t type, int32_t root, tutti_stream_t stream) {
  const tutti_call_t call{.collective = TUTTI_SCATTER, .root = root};
  return issue(team, call, input, output, count, type, stream);
}

tutti_status_t tutti_send(tutti_team_t* team, const void* input, int64_t count, tutti_type_t type,
                          int32_t peer, int32_t tag, tutti_stream_t stream) {
  const tutti_call_t call{.collective = TUTTI_SEND, .peer = peer, .tag = tag};
  return issue(team, call, input, nullptr, count, type, stream);
}

tutti_status_t tutti_recv(tutti_team_t* team, void* output, int64_t count, tutti_type_t type,
                          int32_t peer, int32_t tag, tutti_stream_t stream) {
  const tutti_call_t call{.collective = TUTTI_RECV, .peer = peer, .tag = tag};
  return issue(team, call, nullptr, output, count, type, stream);
}
