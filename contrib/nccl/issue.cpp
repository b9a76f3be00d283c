#include "issue.h"

#include <algorithm>
#include <array>

#include "gpu.h"

namespace tutti::drop_in {
namespace {

// By ncclDataType_t and ncclRedOp_t.
constexpr std::array kTypes = {TUTTI_INT8,    TUTTI_UINT8,    TUTTI_INT32,       TUTTI_UINT32,
                               TUTTI_INT64,   TUTTI_UINT64,   TUTTI_FLOAT16,     TUTTI_FLOAT32,
                               TUTTI_FLOAT64, TUTTI_BFLOAT16, TUTTI_FLOAT8_E4M3, TUTTI_FLOAT8_E5M2};
constexpr std::array<uint8_t, kTypes.size()> kSizes = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
constexpr std::array kOps = {TUTTI_SUM, TUTTI_PROD, TUTTI_MAX, TUTTI_MIN, TUTTI_AVG};

// Tutti takes so many in one request.
constexpr size_t kMaxMessages = 1024;

bool is_one_of(tutti_collective_t collective, std::initializer_list<tutti_collective_t> some) {
  return std::ranges::find(some, collective) != some.end();
}

size_t input_blocks(const ncclComm& comm, const Call& call) {
  return is_one_of(call.collective, {TUTTI_ALLTOALL, TUTTI_REDUCE_SCATTER, TUTTI_SCATTER})
             ? comm.size
             : 1;
}

// Data that is only copied goes as bytes, since NCCL lets the ranks differ in its type.
tutti_call_t translate(const ncclComm& comm, const Call& call) {
  const bool reduces =
      is_one_of(call.collective, {TUTTI_ALLREDUCE, TUTTI_REDUCE, TUTTI_REDUCE_SCATTER});
  const bool gathers = is_one_of(call.collective, {TUTTI_ALLGATHER, TUTTI_ALLTOALL, TUTTI_GATHER});
  const auto buffer = [&](const void* data, size_t blocks) {
    return tutti_buffer_t{
        .data = const_cast<void*>(data),
        .count = static_cast<int64_t>(blocks * (reduces ? call.count : call.bytes())),
        .type = reduces ? kTypes[call.type] : TUTTI_UINT8,
        .memory = TUTTI_MEMORY_CUDA};
  };
  tutti_call_t made = tutti_call_of(call.collective);
  made.op = kOps[call.op];
  (call.is_message() ? made.peer : made.root) = call.root;
  made.input = buffer(call.input, input_blocks(comm, call));
  made.output = buffer(call.output, gathers ? comm.size : 1);
  if (const std::optional<Scalar>& scalar = call.scalar) {
    made.input_scale = scalar->on_device ? scalar->on_device : &scalar->bits;
    made.flags = scalar->on_device ? TUTTI_CALL_DEVICE_SCALE : 0;
  }
  return made;
}

void run_as_it_is(const ncclComm& comm, const Call& call, cudaStream_t stream) {
  const tutti_call_t made = translate(comm, call);
  check(tutti_call(comm.team, &made, stream));
}

bool has_result(const ncclComm& comm, const Call& call) {
  return call.collective != TUTTI_REDUCE || call.root == comm.rank;
}

// In float32. It goes in pieces, since a program's allocator may have left little of the GPU's
// memory.
void run_float8_product(const ncclComm& comm, const Call& call, cudaStream_t stream) {
  const size_t blocks = input_blocks(comm, call);
  const size_t most = std::min(call.count, gpu::kScratchBytes / blocks / sizeof(float));
  const auto scratch = gpu::scratch(comm.device, blocks * most * sizeof(float), stream);
  Step widen{.kind = Step::widen,
             .type = call.type,
             .to = scratch.get(),
             .rows = blocks,
             .pitch = call.count};
  Call piece = call;
  piece.type = ncclFloat32;
  piece.input = scratch.get();
  for (size_t first = 0; first < call.count; first += most) {
    widen.from = static_cast<const std::byte*>(call.input) + first;
    widen.count = piece.count = std::min(most, call.count - first);
    gpu::run(comm.device, widen, stream);
    piece.output = scratch.get() + (blocks > 1 ? comm.rank * piece.bytes() : 0);
    run_as_it_is(comm, piece, stream);
    if (!has_result(comm, call)) continue;
    void* const output = static_cast<std::byte*>(call.output) + first;
    gpu::run(comm.device, {Step::narrow, call.type, piece.output, output, piece.count}, stream);
  }
}

// NCCL's sum wraps before it is divided, where Tutti's own average is exact.
void run_integer_average(const ncclComm& comm, Call call, cudaStream_t stream) {
  call.op = ncclSum;
  run_as_it_is(comm, call, stream);
  if (!has_result(comm, call)) return;
  gpu::run(comm.device, {Step::divide, call.type, call.output, call.output, call.count, comm.size},
           stream);
}

void run_collective(const ncclComm& comm, const Call& call, cudaStream_t stream) {
  // Ahead of the launch, as NCCL itself does before CUDA 12.3.
  if (call.launched) gpu::record(comm.device, call.launched, stream);
  if (call.op == ncclAvg && call.type <= ncclUint64) return run_integer_average(comm, call, stream);
  if (call.op == ncclProd && call.type >= ncclFloat8e4m3)
    return run_float8_product(comm, call, stream);
  run_as_it_is(comm, call, stream);
}

tutti_status_t start_together(const ncclComm& comm, std::span<const tutti_call_t> messages,
                              cudaStream_t stream) {
  if (messages.size() == 1) return tutti_call(comm.team, messages.data(), stream);
  tutti_request_t* request = nullptr;
  const tutti_status_t status =
      tutti_prepare(comm.team, messages.data(), messages.size(), &request);
  if (status != TUTTI_OK) return status;
  const Request owned(request, tutti_request_free);
  return tutti_start(request, stream);
}

bool overlap(const tutti_call_t& receive, const tutti_call_t& other) {
  const tutti_buffer_t& buffer = other.collective == TUTTI_SEND ? other.input : other.output;
  const auto* const first = static_cast<const std::byte*>(receive.output.data);
  const auto* const second = static_cast<const std::byte*>(buffer.data);
  return &receive != &other && first < second + buffer.count &&
         second < first + receive.output.count;
}

// NCCL takes a receive into a buffer that the group also sends, and Tutti refuses it. It goes by
// way of scratch memory then, so that the send has the old data.
void run_together(const ncclComm& comm, std::span<tutti_call_t> messages, cudaStream_t stream) {
  const tutti_status_t status = start_together(comm, messages, stream);
  if (status != TUTTI_ERROR_ARGUMENT) return check(status);
  std::vector<std::pair<tutti_buffer_t, std::shared_ptr<std::byte>>> detours;
  for (tutti_call_t& each : messages) {
    if (each.collective != TUTTI_RECV ||
        std::ranges::none_of(messages, [&](const auto& other) { return overlap(each, other); }))
      continue;
    detours.emplace_back(each.output, gpu::scratch(comm.device, each.output.count, stream));
    each.output.data = detours.back().second.get();
  }
  check(detours.empty() ? status : start_together(comm, messages, stream));
  for (const auto& [output, scratch] : detours)
    gpu::copy(comm.device, output.data, scratch.get(), output.count, stream);
}

// A message has the same place in this order on both of its ranks: by its number between the two,
// and then by their distance. So the first that is left can always go, wherever each rank cuts.
void run_in_rounds(const ncclComm& comm, std::span<const tutti_call_t> messages,
                   cudaStream_t stream) {
  std::map<std::pair<int, tutti_collective_t>, int> counts;
  std::map<std::pair<int, int>, std::vector<tutti_call_t>> by_place;
  for (const tutti_call_t& each : messages) {
    const int ahead = each.collective == TUTTI_SEND ? each.peer - comm.rank : comm.rank - each.peer;
    const int number = counts[{each.peer, each.collective}]++;
    by_place[{number, (ahead + comm.size) % comm.size}].push_back(each);
  }
  std::vector<tutti_call_t> round;
  for (const auto& [place, pair] : by_place) {
    if (round.size() + pair.size() > kMaxMessages) {
      run_together(comm, round, stream);
      round.clear();
    }
    round.insert(round.end(), pair.begin(), pair.end());
  }
  run_together(comm, round, stream);
}

void run_messages(const ncclComm& comm, std::span<const Call> calls, cudaStream_t stream) {
  std::vector<tutti_call_t> messages;
  messages.reserve(calls.size());
  int unmatched = 0;
  for (const Call& each : calls) {
    if (!each.is_message()) continue;
    messages.push_back(translate(comm, each));
    if (each.root == comm.rank) unmatched += each.collective == TUTTI_SEND ? 1 : -1;
  }
  if (unmatched != 0)
    fail(ncclInvalidUsage, "a send to this rank itself needs its receive in the same group");
  messages.size() > kMaxMessages ? run_in_rounds(comm, messages, stream)
                                 : run_together(comm, messages, stream);
}

}  // namespace

size_t size_of(ncclDataType_t type) { return kSizes[type]; }
size_t Call::bytes() const { return count * size_of(type); }

std::vector<int32_t> new_peers(const ncclComm& comm, std::span<const Call> calls) {
  std::vector<int32_t> peers;
  for (const Call& each : calls) {
    if (each.is_message() && !comm.is_connected[each.root]) peers.push_back(each.root);
  }
  return peers;
}

void connect(ncclComm& comm, const std::vector<int32_t>& peers) {
  check(tutti_team_connect(comm.team, peers.data(), peers.size(), TUTTI_MEMORY_CUDA));
  for (const int32_t peer : peers) comm.is_connected[peer] = true;
}

void issue(ncclComm& comm, std::span<const Call> calls) {
  cudaStream_t stream = calls.front().stream;
  std::vector<cudaStream_t> others;
  for (const Call& each : calls) {
    if (each.stream != stream && std::ranges::count(others, each.stream) == 0)
      others.push_back(each.stream);
  }
  for (cudaStream_t other : others) gpu::order(comm.device, other, stream);
  for (const Call& each : calls) {
    if (!each.is_message()) run_collective(comm, each, stream);
  }
  if (std::ranges::any_of(calls, &Call::is_message)) run_messages(comm, calls, stream);
  for (cudaStream_t other : others) gpu::order(comm.device, stream, other);
}

}  // namespace tutti::drop_in
