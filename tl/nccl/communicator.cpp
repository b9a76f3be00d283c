#include "tl/nccl/communicator.h"

#include <pthread.h>

#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "core/transport/team_topology.h"
#include "support/resources.h"

namespace tutti::nccl {
namespace {

using namespace std::chrono_literals;

// How often the ranks tell each other how their set-up is going.
constexpr auto kReportInterval = 100ms;
// How long an abort waits for a call to leave NCCL, and a team's end for NCCL's.
constexpr auto kAbortGrace = 1s;
constexpr auto kEndGrace = 3s;
// How long a start waits for work on the GPU to end, at most.
constexpr double kLongestWaitForQuiet = 10;

// The GPUs on which NCCL has run both kinds of kernel.
class WarmGpus {
 public:
  static WarmGpus& all() {
    static auto* const gpus = new WarmGpus;  // its threads outlive statics
    return *gpus;
  }
  bool has(int ordinal) {
    const std::scoped_lock lock(mutex_);
    return ordinals_.contains(ordinal);
  }
  void add(int ordinal) {
    const std::scoped_lock lock(mutex_);
    ordinals_.insert(ordinal);
  }

 private:
  std::mutex mutex_;
  std::set<int> ordinals_;
};

// Such a write faults where the buffer is from cuMemCreate, which only its own GPU can reach.
void check_threads(const Library& library) {
  const char* const disabled = std::getenv("NCCL_P2P_DIRECT_DISABLE");
  if (library.version >= 22300 || (disabled && std::string_view(disabled) == "1")) return;
  fail(TUTTI_ERROR_SYSTEM,
       "between threads of one process, NCCL before 2.23 writes directly into the peer's buffer; "
       "install a later one, or set NCCL_P2P_DIRECT_DISABLE=1");
}

// CUDA makes room for a larger kernel only on an idle GPU, so a process's first communicator runs
// what any later one will.
void run_both_kinds(const Handle& nccl, std::byte* scratch, tutti_stream_t stream) {
  const Library& library = nccl.library;
  nccl.check(library.allreduce(scratch, scratch, 1, kUint64, kSum, nccl.comm, stream), "connect");
  nccl.group([&] {
    nccl.check(library.send(scratch, 1, kUint8, nccl.rank, nccl.comm, stream), "connect");
    nccl.check(library.receive(scratch + 1, 1, kUint8, nccl.rank, nccl.comm, stream), "connect");
  });
}

}  // namespace

void Handle::check(Result result, std::string_view action) const {
  for (; result == kInProgress; std::this_thread::yield())
    library.check(library.async_error(comm, &result), action);
  library.check(result, action);
}

// Shared with the thread that starts and ends the communicator.
struct Communicator::State {
  enum class Phase { starting, ready, failed, ended };
  enum class Command { go_on, destroy, abort };

  Library library = find_library();
  std::unique_ptr<Gpu> gpu;
  Comm comm = nullptr;
  std::string failure;
  bool is_first = false;  // on some rank's GPU
  bool is_non_blocking = false;

  std::mutex mutex;
  std::condition_variable changed;
  Phase phase = Phase::starting;
  std::atomic<Command> command = Command::go_on;
  Clock::time_point wished_at;
  std::atomic<int> calls_inside = 0;

  // While one lives, an end that was not wished for before waits.
  struct Inside {
    explicit Inside(State& state) : state(state) { ++state.calls_inside; }
    Inside(Inside&&) = delete;
    ~Inside() { --state.calls_inside; }
    State& state;
  };

  Phase current() {
    const std::scoped_lock lock(mutex);
    return phase;
  }

  void enter(Phase next) {
    const std::scoped_lock lock(mutex);
    phase = next;
    changed.notify_all();
  }

  // The first wish stands.
  void ask(Command next) {
    const std::scoped_lock lock(mutex);
    if (command != Command::go_on) return;
    command = next;
    wished_at = Clock::now();
    changed.notify_all();
  }

  void check_async_error() const {
    Result found = kSuccess;
    library.check(library.async_error(comm, &found), "report its state");
    if (found != kInProgress) library.check(found, "go on");
  }

  void start(UniqueId id, int rank, int size, int max_blocks, WarmUp warm_up, Extent scratch) {
    Config config;
    if (max_blocks > 0) config.max_blocks = max_blocks;
    const Result began = library.init(&comm, size, id, rank, &config);
    is_non_blocking = began == kInProgress;
    const Handle nccl{library, comm, rank, size};
    nccl.check(began, "start");
    if (is_first) run_both_kinds(nccl, scratch.data, gpu->stream());
    warm_up.queue(nccl, scratch, gpu->stream());
    while (command == Command::go_on && !gpu->idle()) {
      check_async_error();
      std::this_thread::sleep_for(200us);
    }
    if (command == Command::go_on) WarmGpus::all().add(gpu->ordinal());
  }

  bool lets_calls_leave() const {
    for (const auto until = Clock::now() + kAbortGrace; calls_inside > 0;) {
      if (Clock::now() > until) return false;
      std::this_thread::sleep_for(1ms);
    }
    return true;
  }

  // A shrink ends the kernels, frees nothing, and then refuses the empty list. A revoke would not
  // do: an abort after it frees without waiting for kernels.
  void end_kernels() const {
    int nobody = 0;
    Comm unmade = nullptr;
    if (library.shrink) library.shrink(comm, &nobody, 0, &unmade, nullptr, kEndKernelsFirst);
  }

  // An abort would free what a call inside NCCL is about to launch. But one that is stuck in a full
  // launch queue leaves only once the kernels before it have ended.
  void end() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return command != Command::go_on; });
    const bool aborts = command == Command::abort || phase == Phase::failed;
    lock.unlock();
    if (!comm) return;
    if (aborts) std::this_thread::sleep_for(kHeadStart);
    // Its frees would wait for other teams' kernels, and hold up the launches that those wait for.
    while (!aborts && !CompletionEvent::gpu_is_quiet(gpu->ordinal()))
      std::this_thread::sleep_for(1ms);
    if (!lets_calls_leave() && aborts) {
      end_kernels();
      lets_calls_leave();
    }
    (aborts ? library.abort : library.destroy)(comm);
  }

  void live(GpuRuntime& runtime, UniqueId id, int rank, int size, int max_blocks, WarmUp warm_up) {
    pthread_setname_np(pthread_self(), "tutti-nccl");
    gpu->with_current([&] {
      std::shared_ptr<void> scratch;
      try {
        scratch = runtime.allocate_scratch(gpu->ordinal(), warm_up.bytes);
        start(id, rank, size, max_blocks, warm_up,
              {static_cast<std::byte*>(scratch.get()), warm_up.bytes});
        if (command == Command::go_on) scratch.reset();
        enter(Phase::ready);
      } catch (const std::exception& error) {
        failure = error.what();
        enter(Phase::failed);
      }
      end();
      // Where ranks are threads, an abort returns before its kernels have ended.
      attempt([&] {
        while (scratch && !gpu->idle()) std::this_thread::sleep_for(1ms);
      });
    });
    gpu.reset();
    enter(Phase::ended);
  }
};

Communicator::Communicator(const TeamView& team, int rank, int size, int max_blocks)
    : team_(team), rank_(rank), size_(size), max_blocks_(max_blocks) {}

void Communicator::close() {
  if (state_) state_->ask(team_.status.failed() ? State::Command::abort : State::Command::destroy);
}

// NCCL's end waits until no graph holds one of its calls, which may be after the team's end.
Communicator::~Communicator() {
  if (!state_) return;
  close();
  std::unique_lock lock(state_->mutex);
  if (state_->phase == State::Phase::starting) return;
  state_->changed.wait_until(lock, state_->wished_at + kEndGrace,
                             [&] { return state_->phase == State::Phase::ended; });
}

// A process's first start waits until the GPU is idle, and stops all launches meanwhile. A kernel
// of Tutti's may be waiting for a peer that goes on only after this very start.
Task Communicator::await_quiet(const Gather& gather, bool may_put_off, bool& is_first) {
  struct Report {
    bool is_first;
    bool is_busy;
    bool is_late;
  };
  const int ordinal = team_.device.gpu().ordinal();
  const double longest_wait = std::min(kLongestWaitForQuiet, team_.info.settings.timeout / 4);
  const Clock::time_point began = Clock::now();
  for (std::vector<OobMessage> all;;) {
    const bool is_cold = !WarmGpus::all().has(ordinal);
    const auto is_busy = [&] { return is_cold && !CompletionEvent::gpu_is_quiet(ordinal); };
    const Clock::time_point next = Clock::now() + kReportInterval;
    co_await until(kOwnWork, [&] { return !is_busy() || Clock::now() > next; });
    const OobMessage mine = OobMessage::of(
        Report{is_cold, is_busy(), Seconds(Clock::now() - began).count() > longest_wait});
    co_await gather("an idle GPU for NCCL", mine, all);
    const auto any = [&](bool Report::* flag) {
      return std::ranges::any_of(all,
                                 [&](const OobMessage& each) { return each.as<Report>().*flag; });
    };
    is_first = any(&Report::is_first);
    if (!any(&Report::is_busy)) co_return;
    if (!any(&Report::is_late)) continue;
    if (!may_put_off) co_return;
    throw PutOff(
        "NCCL starts only on idle GPUs, and a send, a receive or another team's call was waiting "
        "on one; call tutti_team_prepare at a time when none is");
  }
}

Task Communicator::open(const Gather& gather, WarmUp warm_up, bool may_put_off) {
  GpuRuntime& runtime = team_.device.runtime();
  std::shared_ptr<State> state;
  const OobMessage loaded = attempt([&] {
    state = std::make_shared<State>();
    state->gpu = runtime.open(team_.device.gpu().ordinal());
    return OobMessage::of(process_key());
  });
  std::vector<OobMessage> all;
  co_await gather("NCCL", loaded, all);
  co_await await_quiet(gather, may_put_off, state->is_first);
  // An id starts a thread that listens until all ranks have come, so first all need the library.
  const OobMessage offer = attempt([&] {
    if (std::ranges::count(all, process_key(), &OobMessage::as<uint64_t>) > 1)
      check_threads(state->library);
    UniqueId id{};
    if (rank_ != 0) return OobMessage{};
    state->gpu->with_current([&] { state->library.check(state->library.unique_id(&id), "start"); });
    return OobMessage::of(id);
  });
  co_await gather("NCCL's id", offer, all);
  start_thread(std::bind_front(&State::live, state, std::ref(runtime), all[0].as<UniqueId>(), rank_,
                               size_, max_blocks_, warm_up))
      .detach();
  state_ = state;

  // Where one rank fails, NCCL leaves the others waiting.
  const Clock::time_point began = Clock::now();
  try {
    for (bool all_ready = false; !all_ready;) {
      const Clock::time_point next = Clock::now() + kReportInterval;
      co_await until(kOwnWork, [&] {
        return state->current() != State::Phase::starting || Clock::now() > next;
      });
      const OobMessage report = attempt([&] {
        const State::Phase phase = state->current();
        if (phase == State::Phase::failed) throw std::runtime_error(state->failure);
        if (phase == State::Phase::starting &&
            team_.status.time_running(Seconds(Clock::now() - began).count()) >
                team_.info.settings.timeout) {
          fail(TUTTI_ERROR_TIMEOUT, "NCCL did not start in {:g} s; NCCL_DEBUG=INFO shows where",
               team_.info.settings.timeout);
        }
        return OobMessage::of(phase == State::Phase::ready);
      });
      co_await gather("NCCL's start", report, all);
      all_ready = std::ranges::all_of(all, &OobMessage::as<bool>);
    }
  } catch (const SetUpFailed&) {
    std::exchange(state_, nullptr)->ask(State::Command::abort);
    throw;
  }
}

bool Communicator::is_non_blocking() const { return state_->is_non_blocking; }

void Communicator::use_by_reference(bool captured,
                                    const std::function<void(const Handle&)>& calls) {
  const State::Inside inside(*state_);
  // The team fails before an abort is wished for.
  team_.status.check();
  std::optional<NoGraphRegistration> unregistered;
  if (captured) unregistered.emplace();
  const Handle handle{state_->library, state_->comm, rank_, size_};
  team_.device.gpu().with_current([&] { calls(handle); });
}

void Communicator::watch() {
  team_.status.listen();
  team_.status.fail_on_error([&] {
    const State::Inside inside(*state_);
    if (state_->command == State::Command::go_on) state_->check_async_error();
  });
  if (team_.status.failed()) close();
}

}  // namespace tutti::nccl
