// Starts and ends the real library's communicator beside one of the drop-in's.
#include <cstdio>
#include <thread>

#include "real.h"

namespace tutti::drop_in {
namespace {

// From rank 0 it has the id. A rank that could not join would leave the others waiting inside NCCL.
struct Offer {
  ncclUniqueId id;
  bool can_start;
};

ncclUniqueId agree_on_id(ncclComm& comm) {
  Offer mine{};
  std::exception_ptr error;
  try {
    real_symbol("ncclCommInitRankConfig");
    if (comm.rank == 0) finish_real(call_real("ncclGetUniqueId", &mine.id));
    mine.can_start = true;
  } catch (const Failure&) {
    error = std::current_exception();
  }
  std::vector<Offer> all;
  on_side_team(comm, SideTeam::for_real_library,
               [&](tutti_team_t* team) { all = allgather(team, comm.device, mine); });
  if (error) std::rethrow_exception(error);
  for (int rank = 0; rank < comm.size; ++rank) {
    if (!all[rank].can_start) fail(ncclInvalidUsage, "rank ", rank, " cannot start the real NCCL");
  }
  return all.front().id;
}

void start_real(ncclComm& comm) {
  const ncclUniqueId id = agree_on_id(comm);
  ncclConfig_t config = comm.config.whole;
  config.blocking = 1;
  config.commName = comm.config.name.empty() ? nullptr : comm.config.name.c_str();
  config.netName = comm.config.network.empty() ? nullptr : comm.config.network.c_str();
  ncclComm_t real = nullptr;
  const ncclResult_t began =
      call_real("ncclCommInitRankConfig", &real, comm.size, id, comm.rank, &config);
  finish_real(began, real);
  log(Level::info, text("comm ", &comm, " has started the real NCCL"));
  comm.real = real;
  if (comm.is_stopped) end_real(comm, /*aborts=*/true);
}

std::shared_future<void> begin_real(const Communicator& comm) {
  const std::scoped_lock lock(comm->mutex);
  if (!comm->real_start.valid())
    comm->real_start = start_thread(comm, [&own = *comm] { start_real(own); });
  return comm->real_start;
}

}  // namespace

void finish_real(ncclResult_t result, ncclComm_t real) {
  while (result == ncclInProgress && real) {
    finish_real(call_real("ncclCommGetAsyncError", real, &result));
    if (result == ncclInProgress) std::this_thread::yield();
  }
  if (result == ncclSuccess || result == ncclInProgress) return;
  fail(result, "the real NCCL reports: ", call_real<const char*>("ncclGetErrorString", result),
       "; ", call_real<const char*>("ncclGetLastError", ncclComm_t{}));
}

// A start that is given up on goes on, so that ranks which come later still find it.
ncclComm_t real_of(ncclComm& comm, Asked asked) {
  constexpr std::chrono::seconds kLongestWait{60};
  if (ncclComm_t real = comm.real) return real;
  const std::shared_future<void> start = begin_real(comm.shared_from_this());
  // One thread may drive them all.
  for (const Communicator& each : ranks_in_process(comm)) {
    if (each->team && each->phase == ncclComm::Phase::open) begin_real(each);
  }
  real_symbol("ncclCommInitRankConfig");
  const auto until = std::chrono::steady_clock::now() + kLongestWait;
  while (start.wait_for(std::chrono::milliseconds(10)) != std::future_status::ready) {
    if (comm.is_stopped) fail(ncclInvalidUsage, "comm was aborted");
    check(tutti_team_status(comm.team));
    if (asked == Asked::by_this_rank && std::chrono::steady_clock::now() > until) {
      fail(ncclInvalidUsage, "this starts the real NCCL, for which all ranks have to make such a ",
           "call, and after ", kLongestWait.count(), " s some have not");
    }
  }
  start.get();
  if (ncclComm_t real = comm.real) return real;
  fail(ncclInvalidUsage, "comm was aborted");
}

void add_to_real_group(const Call& call, ncclComm_t real) {
  const auto collective = [&](const char* name, auto... more) {
    call_real(name, call.input, call.output, call.count, call.type, more..., real, call.stream);
  };
  switch (call.collective) {
    case TUTTI_ALLGATHER: return collective("ncclAllGather");
    case TUTTI_ALLTOALL: return collective("ncclAlltoAll");
    case TUTTI_ALLREDUCE: return collective("ncclAllReduce", call.op);
    case TUTTI_REDUCE_SCATTER: return collective("ncclReduceScatter", call.op);
    case TUTTI_REDUCE: return collective("ncclReduce", call.op, call.root);
    case TUTTI_BCAST: return collective("ncclBroadcast", call.root);
    case TUTTI_GATHER: return collective("ncclGather", call.root);
    case TUTTI_SCATTER: return collective("ncclScatter", call.root);
    default:
      const bool sends = call.collective == TUTTI_SEND;
      call_real(sends ? "ncclSend" : "ncclRecv", sends ? call.input : call.output, call.count,
                call.type, call.root, real, call.stream);
  }
}

// The lock keeps an abort from freeing it meanwhile.
void check_real_state(ncclComm& comm) {
  if (!comm.real) return;
  const std::scoped_lock lock(comm.mutex);
  ncclResult_t state = ncclSuccess;
  if (ncclComm_t real = comm.real) finish_real(call_real("ncclCommGetAsyncError", real, &state));
  finish_real(state);
}

void end_real(ncclComm& comm, bool aborts) {
  std::unique_lock lock(comm.mutex);
  ncclComm_t real = comm.real.exchange(nullptr);
  lock.unlock();
  if (!real) return;
  if (comm.rank == 0 && tutti_statistics_wanted() != 0) {
    std::fputs(text("tutti: team \"", name_of(comm), "\" passed ", comm.forwarded.load(),
                    " calls that Tutti does not serve to the real NCCL\n")
                   .c_str(),
               stderr);
  }
  call_real(aborts ? "ncclCommAbort" : "ncclCommDestroy", real);
}

}  // namespace tutti::drop_in
