// NCCL's collectives, send and receive, and its reduction operators.
#include "group.h"

namespace tutti::drop_in {
namespace {

void check_type(ncclDataType_t type) {
  if (static_cast<unsigned>(type) > ncclFloat8e5m2)
    fail(ncclInvalidArgument, "datatype is unknown (", static_cast<int>(type), ")");
}

// The operator may be destroyed before the group ends.
void read_operator(ncclComm& comm, Call& call) {
  const std::scoped_lock lock(comm.mutex);
  const auto found = comm.ops.find(call.op);
  if (found == comm.ops.end())
    fail(ncclInvalidArgument, "op is unknown to comm (", static_cast<int>(call.op), ")");
  if (found->second.type != call.type) fail(ncclInvalidArgument, "op is for another datatype");
  call.scalar = found->second.scalar;
  call.op = ncclSum;
}

void check_buffers(const ncclComm& comm, const Call& call) {
  constexpr size_t kMaxCount = size_t{1} << 48;
  if (call.count > kMaxCount) fail(ncclInvalidArgument, "count is ", call.count);
  const auto is = [&](tutti_collective_t collective) { return call.collective == collective; };
  const bool is_root = call.root == comm.rank;
  if (!call.input && !is(TUTTI_RECV) && (is_root || !(is(TUTTI_BCAST) || is(TUTTI_SCATTER))))
    fail(ncclInvalidArgument, "sendbuff is null");
  if (!call.output && !is(TUTTI_SEND) && (is_root || !(is(TUTTI_REDUCE) || is(TUTTI_GATHER))))
    fail(ncclInvalidArgument, "recvbuff is null");
}

// Its limits on blocks are hints, which Tutti has no use for.
void read_config([[maybe_unused]] const void* given, [[maybe_unused]] Call& call) {
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 32, 0)
  const auto& config = *static_cast<const ncclCollConfig_t*>(given);
  if (config.magic != NCCL_API_MAGIC || config.size < offsetof(ncclCollConfig_t, userProfilerTag))
    fail(ncclInvalidArgument, "config was not made with NCCL_COLLCONFIG_INITIALIZER");
  if (config.algSelection && *config.algSelection != '\0' && config.forceAlgSelection != 0)
    fail(ncclInvalidArgument, "config forces one of NCCL's algorithms; Tutti takes a tune string");
  if (config.size >= sizeof config) call.launched = config.launchCompletionEvent;
#else
  fail(ncclInvalidUsage, "to read a call's config, build the drop-in with the nccl.h of 2.32");
#endif
}

// With the fields of NCCL's own line.
void log_call(const char* function, const ncclComm& comm, const Call& call) {
  log(Level::call,
      text(function, ": sendbuff ", call.input, " recvbuff ", call.output, " count ", call.count,
           " datatype ", static_cast<int>(call.type), " op ", static_cast<int>(call.op), " root ",
           call.root, " comm ", &comm, " [nranks=", comm.size, "] stream ", call.stream));
}

// As in NCCL, a call with no data does not involve the other ranks.
ncclResult_t submit(const char* function, ncclComm_t handle, Call call,
                    const void* config = nullptr) {
  return guarded_in_group(function, [&] {
    ncclComm& comm = ready(handle);
    if (call.root < 0 || call.root >= comm.size) {
      fail(ncclInvalidArgument, call.is_message() ? "peer" : "root", " is ", call.root,
           ", and comm has ranks 0 to ", comm.size - 1);
    }
    if (logs(Level::call)) log_call(function, comm, call);
    check_type(call.type);
    if (static_cast<unsigned>(call.op) > ncclAvg) read_operator(comm, call);
    if (config) read_config(config, call);
    if (call.count == 0) return ncclSuccess;
    check_buffers(comm, call);
    return add_call(comm, call);
  });
}

}  // namespace
}  // namespace tutti::drop_in

using namespace tutti::drop_in;

// Defines a collective, and its form with a config, whose type an older nccl.h lacks. `parameters`
// are those between the datatype and the communicator, and the rest are Call's last fields.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TUTTI_UNWRAP(...) __VA_ARGS__
#define TUTTI_COLLECTIVE(name, collective, parameters, ...)                                    \
  ncclResult_t name(const void* input, void* output, size_t count, ncclDataType_t type,        \
                    TUTTI_UNWRAP parameters ncclComm_t comm, cudaStream_t stream) {            \
    return submit(#name, comm, {collective, input, output, count, type, stream, __VA_ARGS__}); \
  }                                                                                            \
  ncclResult_t name##WithConfig(const void*, void*, size_t, ncclDataType_t,                    \
                                TUTTI_UNWRAP parameters ncclComm_t, cudaStream_t,              \
                                const void*) asm(#name "Config");                              \
  ncclResult_t name##WithConfig(const void* input, void* output, size_t count,                 \
                                ncclDataType_t type, TUTTI_UNWRAP parameters ncclComm_t comm,  \
                                cudaStream_t stream, const void* config) {                     \
    return submit(#name "Config", comm,                                                        \
                  {collective, input, output, count, type, stream, __VA_ARGS__}, config);      \
  }
// NOLINTEND(bugprone-macro-parentheses)

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, *-identifier-naming)
extern "C" {

TUTTI_COLLECTIVE(ncclAllGather, TUTTI_ALLGATHER, (), 0)
TUTTI_COLLECTIVE(ncclAllReduce, TUTTI_ALLREDUCE, (ncclRedOp_t op, ), 0, op)
TUTTI_COLLECTIVE(ncclAlltoAll, TUTTI_ALLTOALL, (), 0)
TUTTI_COLLECTIVE(ncclBroadcast, TUTTI_BCAST, (int root, ), root)
TUTTI_COLLECTIVE(ncclGather, TUTTI_GATHER, (int root, ), root)
TUTTI_COLLECTIVE(ncclReduce, TUTTI_REDUCE, (ncclRedOp_t op, int root, ), root, op)
TUTTI_COLLECTIVE(ncclReduceScatter, TUTTI_REDUCE_SCATTER, (ncclRedOp_t op, ), 0, op)
TUTTI_COLLECTIVE(ncclScatter, TUTTI_SCATTER, (int root, ), root)

ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return submit(__func__, comm, {TUTTI_BCAST, buffer, buffer, count, type, stream, root});
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return submit(__func__, comm, {TUTTI_SEND, input, nullptr, count, type, stream, peer});
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return submit(__func__, comm, {TUTTI_RECV, nullptr, output, count, type, stream, peer});
}

// Its number is the process's, so that another communicator does not take it for one of its own.
ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t handle) {
  return guarded(__func__, [&] {
    static std::atomic<uint32_t> made = 0;
    ncclComm& comm = settled(handle);
    required(op, "op");
    required(static_cast<std::byte*>(scalar), "scalar");
    check_type(type);
    PreMulSum sum{type};
    if (residence == ncclScalarHostImmediate) {
      std::memcpy(&sum.scalar.bits, scalar, size_of(type));
    } else {
      sum.scalar.on_device = scalar;
    }
    const std::scoped_lock lock(comm.mutex);
    do {
      *op = static_cast<ncclRedOp_t>(ncclNumOps + made++ % (ncclMaxRedOp - ncclNumOps));
    } while (!comm.ops.emplace(*op, sum).second);
  });
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t handle) {
  return guarded(__func__, [&] {
    ncclComm& comm = valid(handle);
    const std::scoped_lock lock(comm.mutex);
    if (comm.ops.erase(op) == 0)
      fail(ncclInvalidArgument, "op is built in, or unknown to comm (", static_cast<int>(op), ")");
  });
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name, *-identifier-naming)
