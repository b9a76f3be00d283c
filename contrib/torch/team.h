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
#include <utility>
#include <vector>

#include "store_bootstrap.h"

namespace tutti_torch {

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
    C10_THROW_ERROR(DistBackendError, reworded(tutti_last_error()));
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
