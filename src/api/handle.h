// What a tutti_team_t* points to, and how an entry point gets from there to the team: safely while
// another thread destroys it, and not at all in a forked child.
#pragma once

#include <atomic>
#include <memory>

#include "api/gate.h"
#include "core/team.h"

// Never freed, and used again only long after its team has gone. So a thread that comes a moment
// after tutti_team_destroy is refused, like one that comes during it.
struct tutti_team {
  // Destroy shuts the first as it begins. The second stays open while it waits for the team's
  // calls, so that another thread can still wait for them, ask after them or abort them.
  tutti::Gate new_work;
  tutti::Gate other_uses;
  std::atomic<bool> destroyed = false;  // the team changes no more

  std::shared_ptr<tutti::Team> team;  // requests that outlive it share it
  int32_t rank = -1;
  int32_t size = -1;
  uint32_t fork_depth = 0;  // of the process that made it
};

namespace tutti {

// How many forks lie between this process and the first that made a team.
inline std::atomic<uint32_t> fork_depth = 0;

inline bool is_inherited(const tutti_team_t& handle) {
  return handle.fork_depth != fork_depth.load(std::memory_order_relaxed);
}
[[noreturn]] void refuse_inherited();
[[noreturn]] void refuse_destroyed();

// Keeps a team from being destroyed while it lives. Throws TUTTI_ERROR_ARGUMENT where it cannot.
class TeamInUse {
 public:
  using Purpose = Gate tutti_team::*;
  static constexpr Purpose kNewWork = &tutti_team::new_work;
  static constexpr Purpose kOther = &tutti_team::other_uses;

  TeamInUse(const tutti_team_t* handle, Purpose purpose)
      : handle_(own(handle)), pass_(const_cast<tutti_team_t&>(handle_).*purpose) {
    if (!pass_) refuse_destroyed();
  }

  Team& operator*() const { return *handle_.team; }
  Team* operator->() const { return handle_.team.get(); }

  static const tutti_team_t& own(const tutti_team_t* handle) {
    if (!handle) refuse("team is null");
    if (is_inherited(*handle)) refuse_inherited();
    return *handle;
  }

 private:
  const tutti_team_t& handle_;
  Gate::Pass pass_;
};

// For a team that the caller is about to get.
tutti_team_t* new_handle(std::unique_ptr<Team>&& team);
// Waits for the team's calls and for the threads that are using it. Throws the team's failure.
void destroy_handle(tutti_team_t* handle);

// For a test of a request or a wait for it, which may also follow its team's destruction.
class RequestInUse {
 public:
  explicit RequestInUse(const Request& request);

 private:
  Gate::Pass pass_;
};

}  // namespace tutti
