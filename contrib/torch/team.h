// A process group's Tutti teams: how they form and end, and how their errors are raised.
#pragma once

#include <tutti/tutti.h>
#include <unistd.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <numeric>
#include <shared_mutex>
#include <string>
#include <utility>
#include <vector>

#include "options.h"
#include "store_bootstrap.h"
#include "watchdog.h"

namespace tutti_torch {

// No transport can do this. All ranks get it, and the team goes on.
struct Unsupported : c10::DistBackendError {
  using c10::DistBackendError::DistBackendError;
};

// Shared with works, which may outlive their group.
class Team {
 public:
  // Set where the program ends by an exception or in mid-call, and its peers may never come.
  static inline std::atomic<bool> abandoned = false;

  Team(c10d::Store& store, int rank, const GroupOptions& given)
      : watchdog_(given.team_name(), false) {
    tutti_team_options_t options = options_of(given);
    StoreBootstrap bootstrap(store, rank, options.size, given.timeout, watchdog_.name());
    options.rank = rank;
    options.bootstrap = bootstrap.callbacks();
    const tutti_status_t status = tutti_team_create(&options, &handle_);
    bootstrap.rethrow();
    check(status);
    watchdog_.watch(handle_);
  }

  Team(Team& parent, const std::vector<int>& members, const GroupOptions& given,
       bool for_cuda = false)
      : watchdog_(given.team_name() + (for_cuda ? ":cuda" : ""), for_cuda && given.ends_process) {
    tutti_team_options_t options = options_of(given);
    options.members = members.data();
    parent.use([&](tutti_team_t* handle) {
      options.parent = handle;
      return tutti_team_create(&options, &handle_);
    });
    watchdog_.watch(handle_);
  }

  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  Watchdog& watchdog() { return watchdog_; }

  // A forked child does not speak for its parent.
  bool is_inherited() const { return getpid() != owner_; }

  void check(tutti_status_t status) {
    if (status >= TUTTI_OK) return;
    if (status <= TUTTI_ERROR_TIMEOUT) owes_verdict_ = false;
    if (status == TUTTI_ERROR_UNSUPPORTED)
      throw Unsupported(reworded(tutti_last_error(), watchdog_.name()), nullptr);
    raise(tutti_last_error());
  }

  [[noreturn]] void raise(const std::string& sentence) const {
    C10_THROW_ERROR(DistBackendError, reworded(sentence, watchdog_.name()));
  }

  // Calls `verb` with the handle, and raises the error that it returns.
  template <class Verb>
  void use(Verb verb) {
    const std::shared_lock lock(mutex_);
    if (closed_) raise("the process group has been destroyed");
    check(verb(handle_));
  }

  tutti_status_t status() const {
    const std::shared_lock lock(mutex_);
    return handle_ ? tutti_team_status(handle_) : TUTTI_OK;
  }

  void abort() {
    const std::shared_lock lock(mutex_);
    watchdog_.disarm();
    owes_verdict_ = false;
    if (handle_) tutti_team_abort(handle_);
  }

  // Until the team is destroyed, or lets go of it.
  void keep(std::shared_ptr<void> registered) {
    const std::scoped_lock lock(keeping_);
    registered_.push_back(std::move(registered));
  }

  void let_go(const void* registered) {
    const std::scoped_lock lock(keeping_);
    std::erase_if(registered_, [&](const auto& each) { return each.get() == registered; });
  }

  // A call on a stream has returned before it can fail.
  void note_queued_call() { owes_verdict_ = true; }

  // Around a plan's messages on the host.
  void begin_messages(bool sends) { ++(sends ? sending_ : receiving_); }
  void end_messages(bool sends) {
    --(sends ? sending_ : receiving_);
    if (lingers_ && receiving_ == 0) destroy();
  }

  // Gives the team's failure if it may have spoilt a call on a stream, and has not been raised.
  // Waits for messages here, where `abort` can end that. A receive may never be matched, so after a
  // while the team is left to live on until the last one has ended.
  tutti_status_t close() {
    constexpr double kGraceSeconds = 1;
    const Clock::time_point since = Clock::now();
    const auto goes_on = [&] { return !lingers_ && status() == TUTTI_OK; };
    closed_ = true;
    while ((sending_ > 0 || (receiving_ > 0 && !is_overdue(since, kGraceSeconds))) && goes_on())
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    lingers_ = true;
    return receiving_ > 0 && status() == TUTTI_OK ? TUTTI_OK : destroy();
  }

 private:
  tutti_team_options_t options_of(const GroupOptions& given) {
    tutti_team_options_t options = tutti_team_defaults();
    options.name = watchdog_.name().c_str();
    options.size = static_cast<int32_t>(given.global_ranks_in_group.size());
    options.timeout = seconds_of(given.timeout);
    options.max_sms = given.max_sms;
    watchdog_.subscribe(options);
    return options;
  }

  tutti_status_t destroy() {
    const std::unique_lock lock(mutex_);
    const tutti_status_t status = tutti_team_destroy(std::exchange(handle_, nullptr));
    const std::scoped_lock keeping(keeping_);
    registered_.clear();
    return owes_verdict_ ? status : TUTTI_OK;
  }

  Watchdog watchdog_;
  mutable std::shared_mutex mutex_;
  tutti_team_t* handle_ = nullptr;
  std::mutex keeping_;
  std::vector<std::shared_ptr<void>> registered_;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> owes_verdict_ = false;
  std::atomic<bool> lingers_ = false;
  std::atomic<int> sending_ = 0;
  std::atomic<int> receiving_ = 0;  // plans that only receive
  pid_t owner_ = getpid();
};

// A group's CPU calls and its CUDA calls are two sequences, as under "cpu:gloo,cuda:nccl". So one
// thread can save a checkpoint while another trains.
struct Teams {
  Teams(std::shared_ptr<Team> first, const GroupOptions& options) : cpu(std::move(first)) {
    std::vector<int> everyone(options.global_ranks_in_group.size());
    std::iota(everyone.begin(), everyone.end(), 0);
    try {
      cuda = std::make_shared<Team>(*cpu, everyone, options, true);
    } catch (...) {
      cpu->close();
      throw;
    }
  }

  // The CUDA team comes first, as the other may be aborted for its failure.
  tutti_status_t status() const {
    const tutti_status_t status = cuda->status();
    return status != TUTTI_OK ? status : cpu->status();
  }
  void check() const {
    cuda->check(cuda->status());
    cpu->check(cpu->status());
  }
  void abort() const {
    cuda->abort();
    cpu->abort();
  }

  std::shared_ptr<Team> cpu;
  std::shared_ptr<Team> cuda;
};

}  // namespace tutti_torch
