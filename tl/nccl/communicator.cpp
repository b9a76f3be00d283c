#include "tl/nccl/communicator.h"

#include <pthread.h>

#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

namespace tutti::nccl {
namespace {

using namespace std::chrono_literals;

// How often the ranks tell each other how their set-up is going.
constexpr auto kReportInterval = 100ms;
// How long an abort waits for a call to leave NCCL, and a team's end for NCCL's.
constexpr auto kAbortGrace = 1s;
constexpr auto kEndGrace = 3s;

}  // namespace

// Shared with the thread that starts and ends the communicator.
struct Communicator::State {
  enum class Phase { starting, ready, failed, ended };
  enum class Wish { go_on, destroy, abort };

  Library library = find_library();
  std::unique_ptr<Gpu> gpu;
  Comm comm = nullptr;
  std::string failure;

  std::mutex mutex;
  std::condition_variable changed;
  Phase phase = Phase::starting;
  std::atomic<Wish> wish = Wish::go_on;
  Clock::time_point wished_at;
  std::atomic<int> calls_inside = 0;

  // While one lives, an end that was not wished for before waits.
  struct Inside {
    explicit Inside(State& state) : state(state) { ++state.calls_inside; }
    Inside(const Inside&) = delete;
    Inside& operator=(const Inside&) = delete;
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
  void ask(Wish next) {
    const std::scoped_lock lock(mutex);
    if (wish != Wish::go_on) return;
    wish = next;
    wished_at = Clock::now();
    changed.notify_all();
  }

  void check_async_error() const {
    Result found = kSuccess;
    library.check(library.async_error(comm, &found), "report its state");
    if (found != kInProgress) library.check(found, "go on");
  }

  void start(UniqueId id, int rank, int size, int most_blocks, WarmUp warm_up, Extent scratch) {
    Config config;
    if (most_blocks > 0) config.max_blocks = most_blocks;
    library.check(library.init(&comm, size, id, rank, &config), "start");
    warm_up.queue({library, comm, rank, size}, scratch, gpu->stream());
    while (wish == Wish::go_on && !gpu->idle()) {
      check_async_error();
      std::this_thread::sleep_for(200us);
    }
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
    changed.wait(lock, [&] { return wish != Wish::go_on; });
    const bool aborts = wish == Wish::abort || phase == Phase::failed;
    lock.unlock();
    if (!comm) return;
    if (aborts) std::this_thread::sleep_for(kHeadStart);
    if (!lets_calls_leave() && aborts) {
      end_kernels();
      lets_calls_leave();
    }
    (aborts ? library.abort : library.destroy)(comm);
  }

  void live(GpuRuntime& runtime, UniqueId id, int rank, int size, int most_blocks, WarmUp warm_up) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    pthread_setname_np(pthread_self(), "tutti-nccl");
    gpu->with_current([&] {
      std::shared_ptr<void> scratch;
      try {
        scratch = runtime.allocate_scratch(gpu->ordinal(), warm_up.bytes);
        start(id, rank, size, most_blocks, warm_up,
              {static_cast<std::byte*>(scratch.get()), warm_up.bytes});
        if (wish == Wish::go_on) scratch.reset();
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

Communicator::Communicator(TeamContext& team, int rank, int size, int most_blocks)
    : team_(team), rank_(rank), size_(size), most_blocks_(most_blocks) {}

void Communicator::close() {
  state_->ask(team_.health.failed() ? State::Wish::abort : State::Wish::destroy);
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

Task Communicator::open(const Gather& gather, WarmUp warm_up) {
  GpuRuntime& runtime = *team_.platform.runtime;
  std::shared_ptr<State> state;
  const Parcel loaded = attempt([&] {
    state = std::make_shared<State>();
    state->gpu = runtime.open(team_.gpu->ordinal());
  });
  std::vector<Parcel> all;
  co_await gather("NCCL", loaded, all);
  // An id starts a thread that listens until all ranks have come, so first all need the library.
  const Parcel offer = attempt([&] {
    UniqueId id{};
    if (rank_ != 0) return Parcel{};
    state->gpu->with_current([&] { state->library.check(state->library.unique_id(&id), "start"); });
    return Parcel::of(id);
  });
  co_await gather("NCCL's id", offer, all);
  std::thread(&State::live, state, std::ref(runtime), all[0].as<UniqueId>(), rank_, size_,
              most_blocks_, warm_up)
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
      const Parcel report = attempt([&] {
        const State::Phase phase = state->current();
        if (phase == State::Phase::failed) throw std::runtime_error(state->failure);
        if (phase == State::Phase::starting &&
            team_.health.time_running(Seconds(Clock::now() - began).count()) >
                team_.settings.timeout) {
          fail(TUTTI_ERROR_TIMEOUT, "NCCL did not start in {:g} s; NCCL_DEBUG=INFO shows where",
               team_.settings.timeout);
        }
        return Parcel::of(phase == State::Phase::ready);
      });
      co_await gather("NCCL's start", report, all);
      all_ready = std::ranges::all_of(all, &Parcel::as<bool>);
    }
  } catch (const SetUpFailed&) {
    std::exchange(state_, nullptr)->ask(State::Wish::abort);
    throw;
  }
}

void Communicator::use_by_reference(const std::function<void(const Handle&)>& calls) {
  const State::Inside inside(*state_);
  // The team fails before an abort is wished for.
  team_.health.check();
  const Handle handle{state_->library, state_->comm, rank_, size_};
  team_.gpu->with_current([&] { calls(handle); });
}

void Communicator::watch() {
  team_.health.listen();
  try {
    const State::Inside inside(*state_);
    if (state_->wish == State::Wish::go_on) state_->check_async_error();
  } catch (...) {
    team_.health.fail_by_current();
  }
  if (team_.health.failed()) close();
}

}  // namespace tutti::nccl
