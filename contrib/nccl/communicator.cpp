#include "communicator.h"

#include <pthread.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <numeric>
#include <thread>

#include "gpu.h"
#include "real.h"

namespace tutti::drop_in {
namespace {

using namespace std::chrono_literals;
using Phase = ncclComm::Phase;

struct Communicators {
  // So many end before the oldest is freed.
  static constexpr size_t kQuarantine = 256;

  std::mutex mutex;
  std::set<Communicator> all;
  std::deque<Communicator> ended;  // some of those, oldest first
};

Communicators& communicators() {
  static auto* const known = new Communicators;  // threads outlive statics
  return *known;
}

thread_local std::function<void()>* while_waiting = nullptr;

void retire(ncclComm& comm) {
  Communicators& known = communicators();
  const std::scoped_lock lock(known.mutex);
  known.ended.push_back(comm.shared_from_this());
  if (known.ended.size() <= Communicators::kQuarantine) return;
  known.all.erase(known.ended.front());
  known.ended.pop_front();
}

std::shared_future<void> closing_of(ncclComm& comm) {
  const std::scoped_lock lock(comm.mutex);
  return comm.closing;
}

// Frees all that it holds, once its calls have ended. A set-up that is under way frees its own.
std::shared_future<void> begin_closing(ncclComm& comm) {
  const std::scoped_lock lock(comm.mutex);
  if (comm.closing.valid()) return comm.closing;
  comm.is_stopped = true;
  return comm.closing = start_thread(comm.shared_from_this(), [&comm, team = comm.team.load()] {
           const tutti_status_t status = tutti_team_destroy(team);
           const std::optional failure =
               status < 0 ? std::optional(failure_of(status)) : std::nullopt;
           end_real(comm, /*aborts=*/failure.has_value());
           const std::scoped_lock again(comm.mutex);
           comm.windows.clear();
           if (failure) throw Failure(*failure);
         });
}

bool ends_within(const std::shared_future<void>& work, std::chrono::milliseconds time) {
  return work.wait_for(time) == std::future_status::ready;
}

// A team that forms in the background, and the request that ends with that.
struct NewTeam {
  // NCCL has no deadlines, and its callers keep their own, some of them hours long. They also take
  // whatever a stream has finished for good.
  explicit NewTeam(const Joining& joining, const char* suffix = "", uint64_t tag = 0)
      : owner(*joining.owner) {
    const ncclComm& comm = *joining.comm;
    const std::string name = name_of(comm) + suffix;
    const std::string interface = interface_name();
    const auto id = std::bit_cast<tutti_id_t>(joining.id.value_or(ncclUniqueId{}));
    tutti_team_options_t options = tutti_team_defaults();
    options.flags =
        TUTTI_TEAM_NO_DEFAULT_TIMEOUT | TUTTI_TEAM_HOLD_STREAMS | TUTTI_TEAM_LAZY_CONNECT;
    if (joining.id) {
      options.id = &id;
    } else {
      options.parent = owner.team;
      options.members = joining.members.data();
      options.tag = tag;
    }
    options.rank = comm.rank;
    options.size = comm.size;
    options.device = comm.device;
    options.max_sms = comm.config.max_blocks;
    options.name = name.c_str();
    options.interface_name = interface.c_str();
    // No exception may pass through Tutti. The wait goes on, and the action is tried again.
    options.progress = [](void* /*context*/) {
      if (while_waiting) guarded("a wait", std::cref(*while_waiting));
    };
    tutti_team_t* made = nullptr;
    tutti_request_t* formed = nullptr;
    check(tutti_team_create_async(&options, &made, &formed));
    team.reset(made);
    request.reset(formed);
  }

  void prepare() {
    tutti_request_t* prepared = nullptr;
    check(tutti_team_prepare_async(team.get(), TUTTI_MEMORY_CUDA, &prepared));
    request.reset(prepared);
  }

  void heed_stop() const {
    if (owner.is_stopped) tutti_team_abort(team.get());
  }

  const ncclComm& owner;
  Team team{nullptr, tutti_team_destroy};
  Request request{nullptr, tutti_request_free};
};

void adopt(ncclComm& comm, Team& team) {
  log(Level::info, text("comm ", &comm, " \"", name_of(comm), "\" rank ", comm.rank, " nranks ",
                        comm.size, " cudaDev ", comm.device, " - Init COMPLETE"));
  const std::scoped_lock lock(comm.mutex);
  if (comm.is_stopped) fail(ncclInvalidUsage, "comm was aborted");
  comm.team = team.release();
}

}  // namespace

Communicator new_communicator(int rank, int size, int device, Config config, uint64_t key) {
  auto comm = std::make_shared<ncclComm>(rank, size, device, std::move(config), key);
  const std::scoped_lock lock(communicators().mutex);
  communicators().all.insert(comm);
  return comm;
}

std::vector<Communicator> ranks_in_process(const ncclComm& comm) {
  std::vector<Communicator> found;
  const std::scoped_lock lock(communicators().mutex);
  std::ranges::copy_if(communicators().all, std::back_inserter(found),
                       [&](const Communicator& each) { return each->key == comm.key; });
  return found;
}

std::string name_of(const ncclComm& comm) {
  return comm.config.name.empty() ? text("nccl-", std::hex, comm.key % 0x1000000)
                                  : comm.config.name;
}

ncclComm& settled(ncclComm_t comm) {
  if (valid(comm).has_failure) {
    const std::scoped_lock lock(comm->mutex);
    if (comm->failure) throw Failure(*comm->failure);
  }
  if (comm->in_background > 0 || !comm->team) {
    fail(ncclInvalidArgument,
         "comm is still in progress; end the group, or poll ncclCommGetAsyncError");
  }
  if (comm->phase == Phase::finalized) fail(ncclInvalidArgument, "comm has been finalized");
  return *comm;
}

ncclComm& ready(ncclComm_t comm) {
  if (valid(comm).phase == Phase::revoked) fail(ncclInvalidUsage, "comm has been revoked");
  return settled(comm);
}

void note_failure(ncclComm& comm, const Failure& failure) {
  const std::scoped_lock lock(comm.mutex);
  if (!comm.failure) comm.failure = failure;
  comm.has_failure = true;
}

WhileWaiting::WhileWaiting(std::function<void()> action)
    : action_(std::move(action)), outer_(std::exchange(while_waiting, &action_)) {}

WhileWaiting::~WhileWaiting() { while_waiting = outer_; }

void on_side_team(ncclComm& comm, SideTeam purpose,
                  const std::function<void(tutti_team_t*)>& then) {
  Joining all{&comm, &comm, {}, std::vector<int32_t>(comm.size)};
  std::iota(all.members.begin(), all.members.end(), 0);
  const NewTeam side(all, " (set-up)", static_cast<uint64_t>(purpose));
  const WhileWaiting heeds_stop([&] { side.heed_stop(); });
  check(tutti_wait(side.request.get()));
  then(side.team.get());
}

void set_up(std::span<const Joining> all) {
  std::deque<NewTeam> teams;
  std::optional<Failure> first;
  const auto give_up = [&](const Failure& failure) {
    if (!first) first = failure;
    for (const NewTeam& each : teams) tutti_team_abort(each.team.get());
  };
  try {
    for (const Joining& each : all) teams.emplace_back(each).prepare();
    for (const Joining& each : all) gpu::prepare(each.comm->device);
    const WhileWaiting watches_all([&] {
      for (const NewTeam& each : teams) {
        each.heed_stop();
        const tutti_status_t status = tutti_team_status(each.team.get());
        if (status < 0) give_up(failure_of(status));
      }
    });
    for (const NewTeam& each : teams) check(tutti_wait(each.request.get()));
  } catch (...) {
    give_up(current_failure());
  }
  if (first) {
    for (const Joining& each : all) note_failure(*each.comm, *first);
    throw Failure(*first);
  }
  for (size_t i = 0; i < all.size(); ++i) adopt(*all[i].comm, teams[i].team);
}

// Between hosts, host memory needs UCX, which an NCCL program's hosts may lack.
void allgather_bytes(tutti_team_t* team, int device, const void* mine, void* all, size_t bytes) {
  const auto count = static_cast<int64_t>(bytes);
  const auto gather = [&](const void* from, void* to) {
    return tutti_allgather(team, from, to, count, TUTTI_UINT8, TUTTI_NO_STREAM);  // NOLINT(*-ptr)
  };
  if (const tutti_status_t status = gather(mine, all); status != TUTTI_ERROR_UNSUPPORTED)
    return check(status);
  const size_t total = bytes * tutti_team_size(team);
  void* data = nullptr;
  check(tutti_alloc(device, total, &data));
  const std::unique_ptr<void, decltype(&tutti_free)> owned(data, tutti_free);
  const tutti_piece_t up{static_cast<std::byte*>(data) + bytes * tutti_team_rank(team), mine,
                         bytes};
  const tutti_piece_t down{all, data, total};
  check(tutti_copy(&up, 1));
  check(gather(up.to, data));
  check(tutti_copy(&down, 1));
}

std::shared_future<void> start_thread(const Communicator& comm, std::function<void()> work) {
  std::promise<void> ended;
  std::shared_future<void> result = ended.get_future().share();
  std::thread([comm, work = std::move(work), ended = std::move(ended)]() mutable {
    pthread_setname_np(pthread_self(), "tutti-drop-in");
    try {
      gpu::make_current(comm->device);
      std::exchange(work, nullptr)();
      ended.set_value();
    } catch (...) {
      ended.set_exception(std::current_exception());
    }
  }).detach();
  return result;
}

void finalize(ncclComm& comm) { begin_closing(comm).get(); }

// A team's end may wait for its other ranks, which the same thread may be about to destroy. So, as
// in NCCL, it is the process's last rank that waits for all.
void destroy(ncclComm& comm) {
  while (comm.in_background > 0) std::this_thread::sleep_for(200us);
  const bool was_revoked = comm.phase.exchange(Phase::ended) == Phase::revoked;
  const std::shared_future<void> closing = begin_closing(comm);
  retire(comm);
  const std::vector<Communicator> ranks = ranks_in_process(comm);
  const auto is_closing = [](const Communicator& each) { return closing_of(*each).valid(); };
  if (std::ranges::all_of(ranks, is_closing)) {
    for (const Communicator& each : ranks) closing_of(*each).wait();
  }
  if (ends_within(closing, 100ms) && !was_revoked) closing.get();
}

// NCCL's abort is local, and programs call it to end a sound communicator. Tutti's fails the team
// on all ranks, some of which may be in their last call. So it comes only where leaving takes long.
void abort(ncclComm& comm) {
  constexpr auto kTimeToLeave = 500ms;
  comm.phase = Phase::ended;
  end_real(comm, /*aborts=*/true);
  const std::shared_future<void> closing = begin_closing(comm);
  if (!ends_within(closing, kTimeToLeave)) tutti_team_abort(comm.team);
  closing.wait();
  while (comm.in_background > 0) std::this_thread::sleep_for(200us);
  retire(comm);
}

}  // namespace tutti::drop_in
