#include "group.h"

#include <algorithm>
#include <thread>

#include "real.h"

namespace tutti::drop_in {
namespace {

// What a group holds for one communicator.
struct Part {
  Communicator comm;
  std::optional<ncclUniqueId> id;  // of a new one, which has nothing else
  std::vector<std::function<void()>> jobs;
  std::vector<Call> calls;
  bool is_taken = false;  // some thread sees to its calls
};

struct Group {
  int depth = 0;
  ncclResult_t error = ncclSuccess;
  std::vector<Part> parts;  // in the order of first use
  std::vector<std::pair<Communicator, void (*)(ncclComm&)>> endings;
  std::vector<ncclComm_t> reals;  // with calls in a group of the real library's, which is then open
};

thread_local Group group;

Part& part_for(ncclComm& comm) {
  const auto found =
      std::ranges::find(group.parts, &comm, [](const Part& each) { return each.comm.get(); });
  if (found != group.parts.end()) return *found;
  return group.parts.emplace_back(Part{comm.shared_from_this()});
}

// Threads that work on the caller's data, and so are always waited for.
class Helpers {
 public:
  Helpers() = default;
  Helpers(Helpers&&) = delete;
  ~Helpers() { wait(); }

  void start(const Communicator& comm, std::function<void()> work) {
    threads_.push_back(start_thread(comm, std::move(work)));
  }
  // Throws the first one's error.
  void join() {
    wait();
    for (const std::shared_future<void>& each : threads_) each.get();
  }

 private:
  void wait() {
    for (const std::shared_future<void>& each : threads_) each.wait();
  }

  std::vector<std::shared_future<void>> threads_;
};

bool needs_peers(const Part& part) {
  return part.id || !part.jobs.empty() || !new_peers(*part.comm, part.calls).empty();
}

void meet_peers(Part& part) {
  for (const std::function<void()>& job : part.jobs) job();
  if (const auto peers = new_peers(*part.comm, part.calls); !peers.empty())
    connect(*part.comm, peers);
}

// That handle means another stream on another thread.
bool is_tied_to_thread(const Part& part) {
  return std::ranges::count(part.calls, cudaStreamPerThread, &Call::stream) > 0;  // NOLINT(*-ptr)
}

// Tutti tells of most waits, but not of those for room in CUDA's launch queue, nor for an algorithm
// that the real NCCL connects at its first large call.
bool may_wait_unseen(const Part& part) {
  constexpr size_t kLarge = size_t{32} << 20;
  constexpr size_t kMany = 128;
  const auto is_large = [&](const Call& each) {
    return !each.is_message() && each.bytes() * part.comm->size > kLarge;
  };
  return part.calls.size() > kMany || std::ranges::any_of(part.calls, is_large);
}

// Such parts keep their order.
bool share_a_stream(const Part& one, const Part& other) {
  return one.comm->device == other.comm->device &&
         one.calls.front().stream == other.calls.front().stream;
}

// The caller issues one part after another. Should one wait, it may be for a later one, so those of
// other streams then go to helpers.
void issue_all(std::span<Part> parts) {
  for (Part& each : parts) each.is_taken = each.calls.empty();
  Helpers helpers;
  const Part* current = nullptr;
  const auto hand_over = [&] {
    for (Part& first : parts) {
      if (first.is_taken || share_a_stream(first, *current) || is_tied_to_thread(first)) continue;
      std::vector<Part*> lane;
      for (Part& each : parts) {
        if (each.is_taken || !share_a_stream(each, first) || is_tied_to_thread(each)) continue;
        lane.push_back(&each);
      }
      helpers.start(first.comm, [lane] {
        for (Part* each : lane) issue(*each->comm, each->calls);
      });
      for (Part* each : lane) each->is_taken = true;
    }
  };
  const WhileWaiting hands_over(std::cref(hand_over));
  for (Part& each : parts) {
    if (std::exchange(each.is_taken, true)) continue;
    current = &each;
    if (parts.size() > 1 && may_wait_unseen(each)) hand_over();
    issue(*each.comm, each.calls);
  }
  helpers.join();
}

void run_parts(std::span<Part> parts) {
  Helpers helpers;
  std::vector<Joining> joining;
  for (Part& each : parts) {
    if (each.id) {
      joining.push_back({each.comm.get(), each.comm.get(), each.id});
    } else if (needs_peers(each)) {
      helpers.start(each.comm, [&each] { meet_peers(each); });
    }
  }
  if (!joining.empty()) set_up(joining);
  helpers.join();
  issue_all(parts);
}

void end_real_group(const std::vector<ncclComm_t>& reals) {
  if (reals.empty()) return;
  const ncclResult_t result = call_real("ncclGroupEnd");
  for (ncclComm_t each : reals) finish_real(result, each);
}

// NCCL would do so with any group of non-blocking communicators. It is needed only for one that
// waits for a peer.
bool goes_to_background(std::span<const Part> parts) {
  return std::ranges::none_of(parts, [](const Part& each) { return each.comm->config.blocks; }) &&
         std::ranges::any_of(parts, needs_peers) && std::ranges::none_of(parts, is_tied_to_thread);
}

void run_in_background(std::vector<Part> parts) {
  const auto owned = std::make_shared<std::vector<Part>>(std::move(parts));
  const auto finish = [owned](const std::optional<Failure>& failure) {
    for (const Part& each : *owned) {
      if (failure) note_failure(*each.comm, *failure);
      --each.comm->in_background;
    }
  };
  for (const Part& each : *owned) ++each.comm->in_background;
  try {
    std::thread([owned, finish] {
      std::optional<Failure> failure;
      try {
        run_parts(*owned);
      } catch (...) {
        failure = current_failure();
      }
      finish(failure);
    }).detach();
  } catch (...) {
    finish(current_failure());
    throw;
  }
}

// A communicator whose set-up is dropped would be in progress for ever.
void drop_parts(std::span<const Part> parts, ncclResult_t error) {
  for (const Part& each : parts) {
    if (!each.comm->team) note_failure(*each.comm, {error, "the group that made comm has failed"});
  }
}

ncclResult_t end_group() {
  Group ended = std::exchange(group, {});
  ncclResult_t result = ended.error;
  std::exception_ptr error;
  try {
    end_real_group(ended.reals);
    if (result != ncclSuccess) {
      drop_parts(ended.parts, result);
    } else if (ended.endings.empty() && goes_to_background(ended.parts)) {
      run_in_background(std::move(ended.parts));
      result = ncclInProgress;
    } else {
      run_parts(ended.parts);
    }
  } catch (...) {
    drop_parts(ended.parts, current_failure().result);
    error = std::current_exception();
  }
  Helpers helpers;
  for (const auto& ending : ended.endings)
    helpers.start(ending.first, [&ending] { ending.second(*ending.first); });
  helpers.join();
  if (error) std::rethrow_exception(error);
  return result;
}

// Takes the group's calls out of it, and has the real library estimate them.
void simulate_calls(ncclSimInfo_t* info) {
  real_symbol("ncclGroupSimulateEnd");
  for (const Part& each : group.parts) {
    if (!each.calls.empty()) real_of(*each.comm, Asked::by_this_rank);
  }
  if (std::exchange(group.reals, {}).empty()) finish_real(call_real("ncclGroupStart"));
  for (Part& each : group.parts) {
    for (const Call& call : std::exchange(each.calls, {})) add_to_real_group(call, each.comm->real);
  }
  finish_real(call_real("ncclGroupSimulateEnd", info));
}

ncclResult_t end_unless_grouped() { return group.depth > 0 ? ncclSuccess : end_group(); }

}  // namespace

ncclResult_t add_call(ncclComm& comm, const Call& call) {
  if (group.depth == 0 && (!call.is_message() || comm.is_connected[call.root])) {
    issue(comm, {&call, 1});
    return ncclSuccess;
  }
  part_for(comm).calls.push_back(call);
  return end_unless_grouped();
}

ncclResult_t add_init(ncclComm& comm, const ncclUniqueId& id) {
  part_for(comm).id = id;
  return end_unless_grouped();
}

ncclResult_t add_job(ncclComm& comm, std::function<void()> job) {
  part_for(comm).jobs.push_back(std::move(job));
  return end_unless_grouped();
}

ncclResult_t add_forwarded(ncclComm_t real, const std::function<void()>& call) {
  return in_group([&] {
    if (group.reals.empty()) finish_real(call_real("ncclGroupStart"));
    group.reals.push_back(real);
    call();
  });
}

ncclResult_t add_ending(ncclComm& comm, void (*end)(ncclComm&)) {
  group.endings.emplace_back(comm.shared_from_this(), end);
  return end_unless_grouped();
}

ncclResult_t in_group(const std::function<void()>& add) {
  ++group.depth;
  try {
    add();
  } catch (...) {
    note_group_error(current_failure().result);
    --group.depth;
    end_unless_grouped();
    throw;
  }
  --group.depth;
  return end_unless_grouped();
}

void note_group_error(ncclResult_t result) {
  if (group.depth > 0 && group.error == ncclSuccess) group.error = result;
}

}  // namespace tutti::drop_in

using namespace tutti::drop_in;

extern "C" {

ncclResult_t ncclGroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return guarded(__func__, [] {
    if (group.depth == 0) fail(ncclInvalidUsage, "this thread is in no group");
    --group.depth;
    return end_unless_grouped();
  });
}

// It ends the group, and runs none of its calls.
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* simInfo) {
  return guarded(__func__, [&] {
    if (group.depth == 0) fail(ncclInvalidUsage, "this thread is in no group");
    const bool is_outermost = --group.depth == 0;
    return in_group([&] {
      if (is_outermost && group.error == ncclSuccess) simulate_calls(simInfo);
    });
  });
}

}  // extern "C"
