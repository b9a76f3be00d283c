#include "api/handle.h"

#include <pthread.h>

#include <deque>
#include <list>
#include <mutex>

namespace tutti {
namespace {

struct Handles {
  // So many teams go before a handle is used again.
  static constexpr size_t kQuarantine = 256;

  std::mutex mutex;
  std::deque<tutti_team_t> all;
  std::deque<tutti_team_t*> retired;  // oldest first
  // Teams whose calls are stuck on a stream behind other work. They may yet run, and need it.
  std::list<std::shared_ptr<Team>> kept;
  // Closed teams that could not be freed yet. A later destroy does it.
  std::list<std::shared_ptr<Team>> unfreed;
  Handles* parents = nullptr;
};

// Never freed, as a team may outlive static destructors. A forked child starts afresh, since its
// parent may have held the mutex.
Handles& handles() {
  static Handles* current = [] {
    pthread_atfork(nullptr, nullptr, [] {
      ++fork_depth;
      current = new Handles{.parents = current};
    });
    return new Handles;
  }();
  return *current;
}

tutti_team_t& take_handle() {
  Handles& pool = handles();
  const std::scoped_lock lock(pool.mutex);
  if (pool.retired.size() <= Handles::kQuarantine) return pool.all.emplace_back();
  tutti_team_t& oldest = *pool.retired.front();
  pool.retired.pop_front();
  return oldest;
}

template <class Done>
void sleep_until(Done done) {
  while (!done()) std::this_thread::sleep_for(std::chrono::microseconds(50));
}

// A GPU that is never idle must not fill up with them.
void free_closed(const std::shared_ptr<Team>& team) {
  constexpr std::chrono::milliseconds kWaitForIdleGpu{100};
  constexpr size_t kMaxUnfreed = 16;
  const Clock::time_point until = Clock::now() + kWaitForIdleGpu;
  sleep_until([&] { return team->can_free_at_once() || Clock::now() > until; });

  std::unique_lock lock(handles().mutex);
  std::list<std::shared_ptr<Team>> teams = std::exchange(handles().unfreed, {});
  lock.unlock();
  teams.push_back(team);
  const bool must = teams.size() > kMaxUnfreed;
  teams.remove_if([&](const std::shared_ptr<Team>& each) {
    if (!must && !each->can_free_at_once()) return false;
    each->free_resources();
    return true;
  });
  lock.lock();
  handles().unfreed.splice(handles().unfreed.end(), teams);
}

// Takes the team from its handle, and leaves the handle closed however the closing ends.
class Closing {
 public:
  explicit Closing(tutti_team_t& handle) : handle_(handle), team_(handle.team) {}
  Closing(Closing&&) = delete;
  ~Closing() {
    become_alone();
    handle_.team.reset();
    handle_.destroyed = true;
  }

  void run() {
    team_->status().hold_streams(false);  // a thread in a call may be waiting for room on one
    if (!handle_.new_work.empty())
      team_->enqueue().drive_until([this] { return handle_.new_work.empty(); });
    if (team_->close([this] { become_alone(); })) {
      free_closed(team_);
    } else {
      const std::scoped_lock lock(handles().mutex);
      handles().kept.push_back(team_);
    }
    team_->status().check();
  }

 private:
  void become_alone() const {
    handle_.other_uses.shut();
    sleep_until([this] { return handle_.new_work.empty() && handle_.other_uses.empty(); });
  }

  tutti_team_t& handle_;
  std::shared_ptr<Team> team_;
};

}  // namespace

void refuse_inherited() {
  refuse("the team belongs to the process that this one was forked from; make a new team here");
}

void refuse_destroyed() { refuse("the team has been destroyed"); }

// A request holds a share of its team, and so keeps the handle from being used again.
tutti_team_t* new_handle(std::unique_ptr<Team>&& team) {
  tutti_team_t& handle = take_handle();
  handle.rank = team->rank();
  handle.size = team->size();
  handle.fork_depth = fork_depth;
  handle.destroyed = false;
  handle.team.reset(team.release(), [&handle](Team* gone) {
    delete gone;
    const std::scoped_lock lock(handles().mutex);
    handles().retired.push_back(&handle);
  });
  handle.new_work.open();
  handle.other_uses.open();
  return &handle;
}

void destroy_handle(tutti_team_t* handle) {
  TeamInUse::own(handle);
  // As where a signal's handler calls exit, and a static destructor the team's. It would never end.
  if (handle->new_work.seats_this_thread() || handle->other_uses.seats_this_thread())
    refuse("tutti_team_destroy was called from inside another function of the same team");
  if (!handle->new_work.shut()) refuse_destroyed();
  Closing(*handle).run();
}

RequestInUse::RequestInUse(const Request& request) : pass_(request.handle->other_uses) {
  if (!pass_) sleep_until([&] { return request.handle->destroyed.load(); });
}

}  // namespace tutti
