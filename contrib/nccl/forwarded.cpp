// What Tutti does not serve: the device API, one-sided calls, suspension and NCCL's parameters,
// which go to the real library. An older nccl.h lacks their types, so what
// only passes through is a void*.
#include "group.h"
#include "real.h"

namespace tutti::drop_in {

// NCCL's ncclTeam, which goes by value.
struct RankRange {
  int size;
  int rank;
  int stride;
};

namespace {

template <class Argument>
Argument as_real(Argument argument) {
  return argument;
}
ncclWindow_t as_real(ncclWindow_t window) { return real_window(window); }
ncclComm_t as_real(ncclComm_t comm) {
  ++ready(comm).forwarded;
  return real_of(*comm, Asked::by_this_rank);
}

// A function that gives no status has `fallback` for an error.
template <class Result, class... Arguments>
Result forward_or(Result fallback, const char* name, Arguments... arguments) {
  guarded(name, [&] {
    real_symbol(name);
    fallback = call_real<Result>(name, as_real(arguments)...);
  });
  return fallback;
}

template <class... Arguments>
ncclResult_t forward(const char* name, Arguments... arguments) {
  return guarded(name, [&] {
    real_symbol(name);
    finish_real(call_real(name, as_real(arguments)...));
  });
}

// For a call that NCCL's groups hold back.
template <class... Arguments>
ncclResult_t forward_in_group(const char* name, Asked asked, ncclComm_t comm,
                              Arguments... arguments) {
  return guarded_in_group(name, [&] {
    real_symbol(name);
    return add_forwarded(real_of(ready(comm), asked),
                         [&] { finish_real(call_real(name, as_real(arguments)...)); });
  });
}

}  // namespace

// Defines the export `name` under another name in C++, so that its types need not be the header's.
// NOLINTBEGIN(bugprone-macro-parentheses, readability-identifier-naming, misc-use-internal-linkage)
#define TUTTI_EXPORT(Result, name, ...)         \
  Result export_##name(__VA_ARGS__) asm(#name); \
  Result export_##name(__VA_ARGS__)
#define TUTTI_ARGUMENTS(...) __VA_OPT__(, ) __VA_ARGS__
#define TUTTI_FORWARD(name, arguments, ...) \
  TUTTI_EXPORT(ncclResult_t, name, __VA_ARGS__) { return forward(#name TUTTI_ARGUMENTS arguments); }
#define TUTTI_FORWARD_OR(fallback, name, arguments, ...)          \
  TUTTI_EXPORT(decltype(fallback), name, __VA_ARGS__) {           \
    return forward_or(fallback, #name TUTTI_ARGUMENTS arguments); \
  }

TUTTI_FORWARD(ncclCommQueryProperties, (comm, properties), ncclComm_t comm, void* properties)
TUTTI_FORWARD(ncclDevCommDestroy, (comm, device_comm), ncclComm_t comm, void* device_comm)

TUTTI_EXPORT(ncclResult_t, ncclDevCommCreate, ncclComm_t comm, void* requirements, void* made) {
  return forward_in_group("ncclDevCommCreate", Asked::by_all_ranks, comm, comm, requirements, made);
}

TUTTI_FORWARD_OR(RankRange{}, ncclTeamWorld, (comm), ncclComm_t comm)
TUTTI_FORWARD_OR(RankRange{}, ncclTeamLsa, (comm), ncclComm_t comm)
TUTTI_FORWARD_OR(RankRange{}, ncclTeamRail, (comm), ncclComm_t comm)
TUTTI_FORWARD_OR(RankRange{}, ncclTeamCft, (comm, mode), ncclComm_t comm, int mode)
TUTTI_FORWARD_OR(RankRange{}, ncclTeamCftMultimem, (comm), ncclComm_t comm)
TUTTI_FORWARD_OR(-1, ncclTeamRankToWorld, (comm, team, rank), ncclComm_t comm, RankRange team,
                 int rank)
TUTTI_FORWARD_OR(-1, ncclTeamRankToLsa, (comm, team, rank), ncclComm_t comm, RankRange team,
                 int rank)

TUTTI_FORWARD_OR(-1, ncclLLA2ACalcSlots, (count, bytes), int count, int bytes)
TUTTI_FORWARD(ncclLLA2ACreateRequirement, (blocks, slots, handle, made), int blocks, int slots,
              void* handle, void* made)
TUTTI_FORWARD(ncclLsaBarrierCreateRequirement, (team, count, handle, made), RankRange team,
              int count, void* handle, void* made)
TUTTI_FORWARD(ncclGinBarrierCreateRequirement, (comm, team, count, handle, made), ncclComm_t comm,
              RankRange team, int count, void* handle, void* made)
TUTTI_FORWARD(ncclGinOutboxCreateRequirement, (blocks, size, handle, made), int blocks, int size,
              void* handle, void* made)
TUTTI_FORWARD(ncclGinInboxA2ACreateRequirement, (team, blocks, size, handle, made), RankRange team,
              int blocks, int size, void* handle, void* made)

TUTTI_FORWARD(ncclGetLsaDevicePointer, (window, offset, rank, found), ncclWindow_t window,
              size_t offset, int rank, void* found)
TUTTI_FORWARD(ncclGetPeerDevicePointer, (window, offset, rank, found), ncclWindow_t window,
              size_t offset, int rank, void* found)
TUTTI_FORWARD(ncclGetLsaMultimemDevicePointer, (window, offset, found), ncclWindow_t window,
              size_t offset, void* found)
TUTTI_FORWARD(ncclGetMultimemDevicePointer, (window, offset, multimem, found), ncclWindow_t window,
              size_t offset, void* multimem, void* found)
TUTTI_FORWARD(ncclGetMultimemDeviceLeInfo, (window, offset, id, found), ncclWindow_t window,
              size_t offset, void* id, void* found)
TUTTI_FORWARD(ncclGetPeerDeviceLeInfo, (window, offset, rank, id, found), ncclWindow_t window,
              size_t offset, int rank, void* id, void* found)
TUTTI_FORWARD(ncclGetCftDeviceLeInfo, (window, offset, rank, team, id, found), ncclWindow_t window,
              size_t offset, int rank, RankRange team, void* id, void* found)

TUTTI_EXPORT(ncclResult_t, ncclPutSignal, const void* data, size_t count, ncclDataType_t type,
             int peer, ncclWindow_t window, size_t offset, int signal, int context, unsigned flags,
             ncclComm_t comm, cudaStream_t stream) {
  return forward_in_group("ncclPutSignal", Asked::by_this_rank, comm, data, count, type, peer,
                          window, offset, signal, context, flags, comm, stream);
}

TUTTI_EXPORT(ncclResult_t, ncclSignal, int peer, int signal, int context, unsigned flags,
             ncclComm_t comm, cudaStream_t stream) {
  return forward_in_group("ncclSignal", Asked::by_this_rank, comm, peer, signal, context, flags,
                          comm, stream);
}

TUTTI_EXPORT(ncclResult_t, ncclWaitSignal, int count, void* waits, ncclComm_t comm,
             cudaStream_t stream) {
  return forward_in_group("ncclWaitSignal", Asked::by_this_rank, comm, count, waits, comm, stream);
}

TUTTI_FORWARD(ncclParamBind, (made, key), void* made, const char* key)
TUTTI_FORWARD(ncclParamGet, (handle, value, room, size), void* handle, void* value, int room,
              int* size)
TUTTI_FORWARD(ncclParamGetI8, (handle, value), void* handle, void* value)
TUTTI_FORWARD(ncclParamGetI16, (handle, value), void* handle, void* value)
TUTTI_FORWARD(ncclParamGetI32, (handle, value), void* handle, void* value)
TUTTI_FORWARD(ncclParamGetI64, (handle, value), void* handle, void* value)
TUTTI_FORWARD(ncclParamGetU8, (handle, value), void* handle, void* value)
TUTTI_FORWARD(ncclParamGetU16, (handle, value), void* handle, void* value)
TUTTI_FORWARD(ncclParamGetU32, (handle, value), void* handle, void* value)
TUTTI_FORWARD(ncclParamGetU64, (handle, value), void* handle, void* value)
TUTTI_FORWARD(ncclParamGetStr, (handle, value), void* handle, void* value)
TUTTI_FORWARD(ncclParamGetParameter, (key, value, size), const char* key, void* value, int* size)
TUTTI_FORWARD(ncclParamGetAllParameterKeys, (keys, count), void* keys, int* count)

TUTTI_EXPORT(void, ncclParamDumpAll, ) {
  guarded("ncclParamDumpAll", [] { call_real<void>("ncclParamDumpAll"); });
}

TUTTI_EXPORT(void, ncclResetDebugInitInternal, ) {
  forget_log_level();
  guarded("ncclResetDebugInit", [] {
    if (find_real("ncclResetDebugInit")) call_real<void>("ncclResetDebugInit");
  });
}

TUTTI_EXPORT(void, ncclResetDebugInit, ) { export_ncclResetDebugInitInternal(); }

TUTTI_EXPORT(ncclResult_t, ncclCommSuspend, ncclComm_t comm, int flags) {
  return forward_in_group("ncclCommSuspend", Asked::by_all_ranks, comm, comm, flags);
}

TUTTI_EXPORT(ncclResult_t, ncclCommResume, ncclComm_t comm) {
  return forward_in_group("ncclCommResume", Asked::by_all_ranks, comm, comm);
}

TUTTI_FORWARD(ncclCommMemStats, (comm, which, value), ncclComm_t comm, int which, uint64_t* value)

// The real library would accept it, and leave the caller to think that all traffic is encrypted.
TUTTI_EXPORT(ncclResult_t, ncclSetEncryption, const void* /*config*/) {
  return guarded("ncclSetEncryption",
                 [] { fail(ncclInvalidUsage, "Tutti does not encrypt its connections"); });
}
// NOLINTEND(bugprone-macro-parentheses, readability-identifier-naming, misc-use-internal-linkage)

}  // namespace tutti::drop_in
