// What an ncclComm_t points to: a prepared team of Tutti's, and the state that NCCL's API adds.
#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "settings.h"
#include "status.h"

namespace tutti::drop_in {

// A PreMulSum's factor, which has the type of the data.
struct Scalar {
  uint64_t bits = 0;
  const void* on_device = nullptr;  // in place of those
};

struct PreMulSum {
  ncclDataType_t type;
  Scalar scalar;
};

struct Window {
  ncclWindow_t handle = nullptr;  // the real library's, or else this struct's address
  void* data = nullptr;
  tutti_registration_t* registration = nullptr;
  std::shared_ptr<void> allocation;  // no other buffer may take its address while that lasts
};

}  // namespace tutti::drop_in

// It is freed only long after its end, so a thread that an abort overtakes gets an error. As in
// NCCL, one thread at a time makes calls on it, and any thread may ask after it or abort it.
struct ncclComm : std::enable_shared_from_this<ncclComm> {  // NOLINT(*-identifier-naming)
  static constexpr uint64_t kMagic = 0x6c63636e'69747475;
  enum class Phase { open, revoked, finalized, ended };

  ncclComm(int rank, int size, int device, tutti::drop_in::Config config, uint64_t key)
      : rank(rank), size(size), device(device), config(std::move(config)), key(key) {}

  const uint64_t magic = kMagic;
  const int rank;
  const int size;
  const int device;
  const tutti::drop_in::Config config;
  const uint64_t key;  // the same on all of its ranks

  std::atomic<tutti_team_t*> team = nullptr;  // from the end of set-up
  std::atomic<Phase> phase = Phase::open;
  std::atomic<bool> is_stopped = false;  // its set-up, and that of its children, is to give up
  std::atomic<int> in_background = 0;    // groups that have returned ncclInProgress
  std::atomic<bool> has_failure = false;
  std::atomic<ncclComm_t> real = nullptr;  // the real library's, once that has started
  std::atomic<uint64_t> forwarded = 0;     // calls of that

  // The calling thread's.
  std::vector<bool> is_connected = std::vector<bool>(size);  // by peer
  uint64_t splits = 0;

  std::mutex mutex;                                // for the rest
  std::optional<tutti::drop_in::Failure> failure;  // of set-up, or of a group in the background
  std::map<int, tutti::drop_in::PreMulSum> ops;
  std::multiset<void*> buffers;  // of ncclCommRegister
  std::list<tutti::drop_in::Window> windows;
  std::shared_future<void> real_start;
  std::shared_future<void> closing;
};

namespace tutti::drop_in {

using Communicator = std::shared_ptr<ncclComm>;
using Team = std::unique_ptr<tutti_team_t, decltype(&tutti_team_destroy)>;
using Request = std::unique_ptr<tutti_request_t, decltype(&tutti_request_free)>;

Communicator new_communicator(int rank, int size, int device, Config config, uint64_t key);
// The other ranks of the same communicator in this process, and this one.
std::vector<Communicator> ranks_in_process(const ncclComm& comm);
std::string name_of(const ncclComm& comm);

// These three throw for what NCCL refuses. The first takes any that has not ended.
inline ncclComm& valid(ncclComm_t comm) {
  if (required(comm, "comm").magic != ncclComm::kMagic || comm->phase == ncclComm::Phase::ended)
    fail(ncclInvalidArgument, "comm has been destroyed, or is no communicator");
  return *comm;
}
// One that has formed and is not busy. It may be revoked, or have lost a rank.
ncclComm& settled(ncclComm_t comm);
// One that takes calls.
ncclComm& ready(ncclComm_t comm);

// The first stands.
void note_failure(ncclComm& comm, const Failure& failure);

// While this lives, its thread calls `action` again and again whenever Tutti waits.
class WhileWaiting {
 public:
  explicit WhileWaiting(std::function<void()> action);
  WhileWaiting(WhileWaiting&&) = delete;
  ~WhileWaiting();

 private:
  std::function<void()> action_;
  std::function<void()>* outer_;
};

// Runs `then` on a new team of all ranks of `comm`, which works whatever state their own is in.
// Stopping `comm` ends it.
enum class SideTeam : uint8_t { for_real_library = 1, after_revoke };
void on_side_team(ncclComm& comm, SideTeam purpose, const std::function<void(tutti_team_t*)>& then);

// Who a new communicator's ranks are: those with the `id`, or else `members` of the `owner`.
// Stopping the owner ends the wait for them.
struct Joining {
  ncclComm* comm;
  const ncclComm* owner;
  std::optional<ncclUniqueId> id;
  std::vector<int32_t> members;
};
// Gives each its team, ready for any collective or capture. They form together, so they may be
// ranks of each other. As in NCCL, they also fail together.
void set_up(std::span<const Joining> all);

void allgather_bytes(tutti_team_t* team, int device, const void* mine, void* all, size_t bytes);
template <class T>
std::vector<T> allgather(tutti_team_t* team, int device, const T& mine) {
  std::vector<T> all(tutti_team_size(team));
  allgather_bytes(team, device, &mine, all.data(), sizeof mine);
  return all;
}

// On a thread of its own, with the communicator's GPU current. Nothing has to wait for it.
std::shared_future<void> start_thread(const Communicator& comm, std::function<void()> work);

// The ways to end, as NCCL's functions of those names.
void finalize(ncclComm& comm);
void destroy(ncclComm& comm);
void abort(ncclComm& comm);

}  // namespace tutti::drop_in
