// NCCL's functions that make, describe and end communicators.
#include <algorithm>
#include <array>
#include <bit>

#include "gpu.h"
#include "group.h"
#include "real.h"

namespace tutti::drop_in {
namespace {

static_assert(sizeof(ncclUniqueId) == sizeof(tutti_id_t));

template <class... Values>
uint64_t key_from(const Values&... values) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
  return std::hash<std::string>{}(bytes);
}

ncclUniqueId new_id() {
  tutti_id_t id;
  check(tutti_id_create_for_hosts(interface_name().c_str(), &id));
  return std::bit_cast<ncclUniqueId>(id);
}

void check_place(int rank, int size) {
  if (size < 1 || rank < 0 || rank >= size) fail(ncclInvalidArgument, "rank ", rank, " of ", size);
  if (size > TUTTI_MOST_RANKS)
    fail(ncclInvalidUsage, "Tutti takes up to ", TUTTI_MOST_RANKS, " ranks, and not ", size);
}

ncclResult_t init(ncclComm_t* handle, int size, const ncclUniqueId& id, int rank, int device,
                  const ncclConfig_t* config) {
  required(handle, "comm") = nullptr;
  check_place(rank, size);
  static std::once_flag greeted;
  std::call_once(greeted, [] {
    log(Level::version, text("version ", tutti_version(), " stands in for libnccl.so.2"));
  });
  ncclComm& comm = *new_communicator(rank, size, device, Config(config), key_from(id));
  *handle = &comm;
  return add_init(comm, id);
}

Config config_of_child(const ncclComm& parent, const ncclConfig_t* given) {
  if (given) return Config(given);
  Config inherited = parent.config;
  inherited.name.clear();
  return inherited;
}

// As in NCCL, the caller gets a child only once it is ready, and an abort of the parent ends the
// wait for it.
ncclComm_t bear(const Joining& child) try {
  set_up({&child, 1});
  return child.comm;
} catch (...) {
  abort(*child.comm);
  throw;
}

ncclComm_t child_of(const ncclComm& parent, const std::vector<int32_t>& members,
                    const Config& config, uint64_t key) {
  const auto rank = static_cast<int>(std::ranges::find(members, parent.rank) - members.begin());
  const Communicator child =
      new_communicator(rank, static_cast<int>(members.size()), parent.device, config, key);
  return bear({child.get(), &parent, {}, members});
}

// A revoked communicator's own team has failed.
template <class T>
std::vector<T> ask_all_ranks(ncclComm& comm, const T& mine) {
  if (comm.phase != ncclComm::Phase::revoked) return allgather(comm.team, comm.device, mine);
  std::vector<T> all;
  on_side_team(comm, SideTeam::after_revoke,
               [&](tutti_team_t* team) { all = allgather(team, comm.device, mine); });
  return all;
}

ncclComm_t split(ncclComm& parent, int color, int key, const Config& config) {
  auto all = ask_all_ranks(parent, std::array{color, key, parent.rank});
  const uint64_t number = ++parent.splits;
  if (color == NCCL_SPLIT_NOCOLOR) return nullptr;
  std::ranges::sort(all);
  std::vector<int32_t> members;
  for (const auto& [its_color, its_key, rank] : all) {
    if (its_color == color) members.push_back(rank);
  }
  return child_of(parent, members, config, key_from(parent.key, number, color));
}

// Only one of the old ranks has to know the id.
ncclComm_t grow(ncclComm& parent, int size, const std::optional<ncclUniqueId>& mine,
                const Config& config) {
  const auto all = ask_all_ranks(parent, mine);
  const auto found = std::ranges::find_if(all, [](const auto& each) { return each.has_value(); });
  if (found == all.end()) fail(ncclInvalidArgument, "no rank of comm has passed a uniqueId");
  const ncclUniqueId id = found->value_or(ncclUniqueId{});
  const Communicator child =
      new_communicator(parent.rank, size, parent.device, config, key_from(id));
  return bear({child.get(), &parent, id});
}

// Tutti's abort reaches all ranks, which are about to do the same.
void revoke(ncclComm& comm) {
  comm.phase = ncclComm::Phase::revoked;
  tutti_team_abort(comm.team);
  end_real(comm, /*aborts=*/true);
}

ncclResult_t state_of(ncclComm& comm) {
  if (comm.in_background > 0) return ncclInProgress;
  if (comm.has_failure) settled(&comm);
  if (!comm.team) return ncclInProgress;
  if (comm.phase != ncclComm::Phase::open) return ncclSuccess;
  // Another thread may be ending it.
  const tutti_status_t status = tutti_team_status(comm.team);
  if (comm.phase == ncclComm::Phase::open) check(status);
  check_real_state(comm);
  return ncclSuccess;
}

}  // namespace
}  // namespace tutti::drop_in

using namespace tutti::drop_in;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, *-identifier-naming)
extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return guarded(__func__, [&] {
    required(id, "uniqueId");
    // With it, each rank of NCCL's makes the id for itself. These would wait for each other in
    // vain.
    if (!variable("NCCL_COMM_ID").empty())
      fail(ncclInvalidUsage, "Tutti does not take NCCL_COMM_ID; unset it, and pass one id around");
    *id = new_id();
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return guarded_in_group(__func__,
                          [&] { return init(comm, size, id, rank, gpu::current(), nullptr); });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return guarded_in_group(__func__,
                          [&] { return init(comm, size, id, rank, gpu::current(), config); });
}

// One id is enough for the largest team.
ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int size, int rank, int id_count,
                                      ncclUniqueId* ids, ncclConfig_t* config) {
  return guarded_in_group(__func__, [&] {
    if (id_count < 1 || id_count > size) fail(ncclInvalidArgument, "nId is ", id_count);
    return init(comm, size, required(ids, "commIds"), rank, gpu::current(), config);
  });
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int count, const int* devices) {
  return guarded_in_group(__func__, [&] {
    required(comms, "comms");
    if (count == 0) return ncclSuccess;
    check_place(0, count);
    const auto device_of = [&](int rank) { return devices ? devices[rank] : rank; };
    for (int rank = 0; rank < count; ++rank) {
      if (device_of(rank) < 0 || device_of(rank) >= gpu::count())
        fail(ncclInvalidArgument, "there is no GPU ", device_of(rank));
    }
    tutti_id_t id;  // which needs no port
    check(tutti_id_create(&id));
    return in_group([&] {
      for (int rank = 0; rank < count; ++rank)
        init(&comms[rank], count, std::bit_cast<ncclUniqueId>(id), rank, device_of(rank), nullptr);
    });
  });
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* child,
                           ncclConfig_t* config) {
  return guarded_in_group(__func__, [&] {
    ncclComm& parent = settled(comm);
    required(child, "newcomm") = nullptr;
    return add_job(parent, [=, &parent, kept = config_of_child(parent, config)] {
      *child = split(parent, color, key, kept);
    });
  });
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int* excluded, int count, ncclComm_t* child,
                            ncclConfig_t* config, int flags) {
  return guarded_in_group(__func__, [&] {
    ncclComm& parent = settled(comm);
    required(child, "newcomm") = nullptr;
    if (count < 1) fail(ncclInvalidArgument, "excludeRanksCount is ", count);
    const std::set<int> gone(&required(excluded, "excludeRanksList"), excluded + count);
    if (*gone.begin() < 0 || *gone.rbegin() >= parent.size || gone.contains(parent.rank))
      fail(ncclInvalidArgument, "excludeRanksList holds this rank, or one that comm lacks");
    std::vector<int32_t> members;
    uint64_t key = parent.key;
    for (int rank = 0; rank < parent.size; ++rank) {
      if (!gone.contains(rank)) key = key_from(key, members.emplace_back(rank));
    }
    return add_job(parent, [=, &parent, kept = config_of_child(parent, config)] {
      if ((flags & NCCL_SHRINK_ABORT) != 0) revoke(parent);
      *child = child_of(parent, members, kept, key);
    });
  });
}

ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId* id) {
  return guarded(__func__, [&] {
    settled(comm);
    required(id, "uniqueId");
    *id = new_id();
  });
}

ncclResult_t ncclCommGrow(ncclComm_t comm, int size, const ncclUniqueId* id, int rank,
                          ncclComm_t* child, ncclConfig_t* config) {
  return guarded_in_group(__func__, [&] {
    if (!comm) return init(child, size, required(id, "uniqueId"), rank, gpu::current(), config);
    ncclComm& parent = settled(comm);
    required(child, "newcomm") = nullptr;
    if (rank != -1) fail(ncclInvalidArgument, "rank is ", rank, "; a rank of comm passes -1");
    check_place(parent.size, size);
    return add_job(parent, [=, &parent, mine = id ? std::optional(*id) : std::nullopt,
                            kept = config_of_child(parent, config)] {
      *child = grow(parent, size, mine, kept);
    });
  });
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags) {
  return guarded_in_group(__func__, [&] {
    if (!comm) return;
    if (flags != 0) fail(ncclInvalidArgument, "revokeFlags is ", flags);
    if (valid(comm).phase != ncclComm::Phase::open || !comm->team)
      fail(ncclInvalidArgument, "comm has yet to form, or has been revoked or finalized");
    revoke(*comm);
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return guarded_in_group(__func__, [&] {
    if (!comm) return ncclSuccess;
    if (settled(comm).phase == ncclComm::Phase::revoked)
      fail(ncclInvalidArgument, "comm has been revoked");
    comm->phase = ncclComm::Phase::finalized;
    return add_job(*comm, [comm] { finalize(*comm); });
  });
}

// A set-up may never end, and only an abort stops it.
ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return guarded(__func__, [&] {
    if (!comm) return ncclSuccess;
    if (valid(comm).in_background > 0 && comm->phase != ncclComm::Phase::finalized) settled(comm);
    return add_ending(*comm, destroy);
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return guarded(__func__, [&] {
    return comm ? add_ending(valid(comm), tutti::drop_in::abort) : ncclSuccess;
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  return guarded(__func__, [&] {
    valid(comm);
    required(state, "asyncError");
    *state = guarded("ncclCommGetAsyncError", [&] { return state_of(*comm); });
  });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  return guarded(__func__, [&] { required(count, "count") = valid(comm).size; });
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  return guarded(__func__, [&] { required(device, "device") = valid(comm).device; });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return guarded(__func__, [&] { required(rank, "rank") = valid(comm).rank; });
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name, *-identifier-naming)
