#include "core/progress/progress_thread.h"

#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <thread>
#include <utility>

#include "core/fault/status.h"
#include "support/float_mode.h"
#include "support/resources.h"

namespace tutti {
namespace {

using namespace std::chrono_literals;

constexpr auto kPollInterval = 200us;
constexpr auto kNap = 15us;
constexpr auto kLongestNap = 2ms;
// How long the thread stays alert after it was last needed, so that a run of calls wakes it once.
constexpr auto kKeepSpinning = 2ms;
constexpr auto kKeepPolling = 20ms;

// Never freed, as their threads may outlive static destructors. A forked child has no threads and
// cannot use its parent's teams, so it starts afresh.
struct ProgressThreads {
  ProgressThread proxy{"tutti-proxy"};
  ProgressThread setup{"tutti-setup"};
  ProgressThread watchdog{"tutti-watchdog"};
};
ProgressThreads& progress_threads() {
  static ProgressThreads* current = [] {
    pthread_atfork(nullptr, nullptr, [] { current = new ProgressThreads; });
    return new ProgressThreads;
  }();
  return *current;
}

// mpirun binds a rank to one core, on which the caller may be spinning in a stream wait. A thread
// that yields then loses a whole time slice, while one that naps gets the core back as it wakes.
bool shares_its_only_core() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 && CPU_COUNT(&cores) == 1;
}

// Linux lets a waking thread cut in only if it has had no more of the core than the caller. Any
// other waits for the next tick, which is up to 10 ms away. So while the caller runs, a sleep is
// longer by the time that this thread has run since the last one.
class CoreShare {
 public:
  // Before each sleep.
  Clock::duration take_debt() {
    const auto own = cpu_time(CLOCK_THREAD_CPUTIME_ID);
    const auto others = cpu_time(CLOCK_PROCESS_CPUTIME_ID) - own;
    const auto ran = own - std::exchange(own_, own);
    const bool competes = others - std::exchange(others_, others) > kNap / 4;
    return competes ? std::min<Clock::duration>(ran, kLongestNap) : 0ns;
  }

 private:
  static std::chrono::nanoseconds cpu_time(clockid_t clock) {
    timespec time{};
    clock_gettime(clock, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  }

  std::chrono::nanoseconds own_{};
  std::chrono::nanoseconds others_{};
};

// Linux 6.12 and later let a waking thread cut in only if it has asked for shorter slices.
void ask_for_prompt_wake_ups() {
  struct {  // the kernel's sched_attr
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t slice_ns, deadline, period;
  } policy{};
  prctl(PR_SET_TIMERSLACK, 1000);
  if (has_system_call_filter()) return;
  if (syscall(SYS_sched_getattr, 0, &policy, sizeof policy, 0) != 0) return;
  policy.slice_ns = 100'000;
  if (policy.policy == SCHED_OTHER) syscall(SYS_sched_setattr, 0, &policy, 0);
}

}  // namespace

ProgressThread& proxy_thread() { return progress_threads().proxy; }
ProgressThread& setup_thread() { return progress_threads().setup; }
ProgressThread& watchdog_thread() { return progress_threads().watchdog; }

void ProgressThread::add(const void* owner, Duty duty) {
  const std::scoped_lock lock(duties_mutex_, sleep_mutex_);
  duties_.emplace(owner, std::move(duty));
}

void ProgressThread::remove(const void* owner) {
  const std::scoped_lock lock(duties_mutex_, sleep_mutex_);
  duties_.erase(owner);
  alarm_.notify_one();
}

void ProgressThread::start() {
  if (running_.load(std::memory_order_relaxed)) return;
  const std::scoped_lock lock(sleep_mutex_);
  start_locked();
}

void ProgressThread::start_locked() {
  if (!running_) start_thread([this] { run(); }).detach();
  running_ = true;
}

void ProgressThread::wake(Urgency urgency) {
  // No work is missed: the thread looks once more after it lowers its alertness.
  if (alertness_.load() >= urgency) return;
  {
    const std::scoped_lock lock(sleep_mutex_);
    woken_for_ = std::max(woken_for_, urgency);
    start_locked();
    alarm_.notify_one();
  }
  // A caller that has just slept itself would keep the core until the next tick.
  if (urgency == Urgency::spin && shares_its_only_core()) std::this_thread::yield();
}

Urgency ProgressThread::run_duties() {
  const std::scoped_lock lock(duties_mutex_);
  Urgency most = Urgency::nothing;
  for (const auto& [owner, duty] : duties_) {
    try {
      most = std::max(most, duty());
    } catch (const std::bad_alloc&) {  // even for the words of its failure, so it gets another go
      most = std::max(most, Urgency::poll);
    }
  }
  return most;
}

void ProgressThread::run() {
  const IeeeFloatMode ieee;  // not that of the thread which happened to start this one
  pthread_setname_np(pthread_self(), name_);
  current = this;

  const bool naps = shares_its_only_core();
  if (naps) ask_for_prompt_wake_ups();

  CoreShare share;
  Clock::time_point spin_until;
  Clock::time_point poll_until;
  for (;;) {
    heartbeat_.store(heartbeat() + 1, std::memory_order_relaxed);
    Urgency urgency = run_duties();
    heartbeat_.store(heartbeat() + 1, std::memory_order_relaxed);
    std::unique_lock lock(sleep_mutex_);
    if (duties_.empty()) {
      running_ = false;
      alertness_ = Urgency::nothing;
      return;
    }
    urgency = std::max(urgency, std::exchange(woken_for_, Urgency::nothing));
    const Clock::time_point now = Clock::now();
    if (urgency >= Urgency::spin) spin_until = now + kKeepSpinning;
    if (urgency >= Urgency::poll) poll_until = now + kKeepPolling;
    urgency = now < spin_until ? Urgency::spin : now < poll_until ? Urgency::poll : urgency;
    if (alertness_.exchange(urgency) > urgency) continue;

    const Clock::duration debt = naps ? share.take_debt() : 0ns;
    switch (urgency) {
      case Urgency::nothing: alarm_.wait(lock); break;
      case Urgency::glance: alarm_.wait_for(lock, kGlanceInterval); break;
      case Urgency::watch: alarm_.wait_for(lock, WaitTimer::kInterval); break;
      case Urgency::poll: alarm_.wait_for(lock, kPollInterval + debt); break;
      case Urgency::spin:
        lock.unlock();
        naps ? std::this_thread::sleep_for(kNap + debt) : std::this_thread::yield();
    }
  }
}

}  // namespace tutti
