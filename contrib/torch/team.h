// A process group's Tutti team: how it forms through a store, and how its errors are raised.
#pragma once

#include <tutti/tutti.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <utility>
#include <vector>

namespace tutti_torch {

using Timeout = std::chrono::milliseconds;

inline double seconds_of(Timeout timeout) {
  return timeout.count() > 0 ? std::chrono::duration<double>(timeout).count() : TUTTI_NO_TIMEOUT;
}

// The group's timeout takes the place of the variable that the library recommends.
inline std::string last_error() {
  constexpr std::string_view kVariable = "TUTTI_TIMEOUT";
  std::string sentence = tutti_last_error();
  if (sentence.ends_with(kVariable)) {
    sentence.resize(sentence.size() - kVariable.size());
    sentence += "the timeout of the process group";
  }
  return "Tutti: " + sentence;
}

// The blocking allgather by which a team forms.
class StoreBootstrap {
 public:
  StoreBootstrap(c10d::Store& store, int rank, int size, Timeout timeout)
      : store_(store),
        rank_(rank),
        size_(size),
        timeout_(timeout),
        generation_(store.add(kGeneration, 0)) {}

  tutti_bootstrap_t callbacks() { return {&start, nullptr, this}; }
  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  // Under torchrun the store outlives a group, and the next one gets the same name.
  static constexpr const char* kGeneration = "tutti/generation";

  static tutti_status_t start(void* context, const void* mine, void* all, size_t bytes) try {
    static_cast<StoreBootstrap*>(context)->allgather(static_cast<const uint8_t*>(mine),
                                                     static_cast<uint8_t*>(all), bytes);
    return TUTTI_OK;
  } catch (...) {
    static_cast<StoreBootstrap*>(context)->error_ = std::current_exception();
    return TUTTI_ERROR_SYSTEM;
  }

  void allgather(const uint8_t* mine, uint8_t* all, size_t bytes) {
    std::vector<std::string> keys(size_);
    for (int rank = 0; rank < size_; ++rank)
      keys[rank] = c10::str("tutti/", generation_, "/", round_, "/", rank);
    store_.set(keys[rank_], std::vector(mine, mine + bytes));
    wait_for(keys);
    for (const auto& value : store_.multiGet(keys)) {
      TORCH_CHECK(value.size() == bytes, "Tutti: the ranks have different versions of it");
      all = std::copy(value.begin(), value.end(), all);
    }
    if (round_++ == 0 && rank_ == 0) store_.add(kGeneration, 1);  // all have read it by now
  }

  void wait_for(const std::vector<std::string>& keys) try {
    store_.wait(keys, timeout_);
  } catch (const std::exception&) {
    for (int rank = 0; rank < size_; ++rank) {
      TORCH_CHECK_WITH(DistBackendError, store_.check({keys[rank]}), "Tutti: rank ", rank,
                       " did not join the group within ", seconds_of(timeout_), " s");
    }
  }

  c10d::Store& store_;
  int rank_;
  int size_;
  Timeout timeout_;
  int64_t generation_;
  int round_ = 0;
  std::exception_ptr error_;
};

// Shared with works, which may outlive their group.
class Team {
 public:
  // Set where the program ends by an exception or in mid-call, and its peers may never come.
  static inline std::atomic<bool> abandoned = false;

  Team(c10d::Store& store, int rank, int size, const std::string& name, Timeout timeout) {
    StoreBootstrap bootstrap(store, rank, size, timeout);
    tutti_team_options_t options = options_of(name, size, timeout);
    options.rank = rank;
    options.bootstrap = bootstrap.callbacks();
    const tutti_status_t status = tutti_team_create(&options, &handle_);
    bootstrap.rethrow();
    check(status);
  }

  Team(Team& parent, const std::vector<int>& members, const std::string& name, Timeout timeout) {
    tutti_team_options_t options = options_of(name, static_cast<int>(members.size()), timeout);
    options.members = members.data();
    parent.use([&](tutti_team_t* handle) {
      options.parent = handle;
      return tutti_team_create(&options, &handle_);
    });
  }

  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  void check(tutti_status_t status) {
    if (status >= TUTTI_OK) return;
    if (status <= TUTTI_ERROR_TIMEOUT) owes_verdict_ = false;
    C10_THROW_ERROR(DistBackendError, last_error());
  }

  // Calls `verb` with the handle, and raises the error that it returns.
  template <class Verb>
  void use(Verb verb) {
    const std::shared_lock lock(mutex_);
    TORCH_CHECK_WITH(DistBackendError, handle_, "Tutti: the process group has been destroyed");
    check(verb(handle_));
  }

  tutti_status_t status() const {
    const std::shared_lock lock(mutex_);
    return handle_ ? tutti_team_status(handle_) : TUTTI_OK;
  }

  void abort() {
    const std::shared_lock lock(mutex_);
    owes_verdict_ = false;
    if (handle_) tutti_team_abort(handle_);
  }

  // A call on a stream has returned before it can fail.
  void note_queued_call() { owes_verdict_ = true; }

  // Gives the team's failure if it may have spoilt such a call, and has not been raised.
  tutti_status_t close() {
    if (getpid() != owner_) return TUTTI_OK;  // a forked child does not speak for its parent
    if (abandoned) abort();
    const std::unique_lock lock(mutex_);
    const tutti_status_t status = tutti_team_destroy(std::exchange(handle_, nullptr));
    return owes_verdict_ ? status : TUTTI_OK;
  }

 private:
  static tutti_team_options_t options_of(const std::string& name, int size, Timeout timeout) {
    tutti_team_options_t options = tutti_team_defaults();
    options.name = name.c_str();
    options.size = size;
    options.timeout = seconds_of(timeout);
    return options;
  }

  mutable std::shared_mutex mutex_;
  tutti_team_t* handle_ = nullptr;
  std::atomic<bool> owes_verdict_ = false;
  pid_t owner_ = getpid();
};

}  // namespace tutti_torch
