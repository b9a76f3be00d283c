// A team's life, from forming to closing. The C API holds one, and calls it on any thread.
#pragma once

#include <atomic>
#include <map>

#include "core/enqueue/enqueue.h"
#include "core/fault/exit_notice.h"
#include "core/team_monitor.h"

namespace tutti {

struct TeamOptions {
  Membership membership;
  std::string name;
  JobRankId job_rank = 0;  // as in its parent; 0 for this process
  uint64_t flags = 0;
  int device = -1;
  Settings settings;  // with the caller's options applied
  Tuning tuning;
  std::optional<Topology> loaded_topology;
  // Why a setting or its file could not be read. The rank joins all the same, to tell the others.
  std::string bad_setting;
  void (*progress)(void*) = nullptr;
  void* progress_context = nullptr;
  TeamStatus::Callback on_failure;
};

class Team {
 public:
  // Involves no other rank. The first request has to be CollOp::Kind::form.
  Team(const Platform& platform, TeamOptions options);
  ~Team();

  int rank() const { return state_.info.rank; }
  int size() const { return state_.info.size; }
  TeamStatus& status() { return state_.status; }
  Enqueue& enqueue() { return enqueue_; }
  const char* last_choice() const { return routes_.last_choice(); }
  TeamDescription description();
  std::vector<int> survivors();
  // As TeamMonitor::gather.
  JobWaits gather_waits();
  // For a child's options.
  JobRankId job_rank() const { return state_.formed ? state_.recorder.own_id() : 0; }
  // With a null `folder`, the setting says where.
  void record(const char* folder);

  // For the next team of these `members`, who all get the same key without talking.
  Membership membership_of(std::span<const int32_t> members, uint64_t tag);

  // Waits for all calls. False if the GPU may still use some of what the team holds:
  // then the team has to live on. `become_alone` comes between the two, and returns once no other
  // thread of the caller's is using the team.
  bool close(const std::function<void()>& become_alone);
  // After that. CUDA frees only once the GPU is idle, and holds up all launches until then, so it
  // must not be asked to while another team's work may be waiting for those.
  bool can_free_at_once() const;
  void free_resources();

 private:
  Task form(Selector& selector);
  void report_interface();
  void print_statistics();
  void end_statistics();
  Urgency answer_hosts();
  void stop_threads();

  TeamOptions options_;
  TeamState state_;
  Routes routes_{state_};
  Enqueue enqueue_;
  TeamMonitor monitor_{state_, routes_};
  std::atomic<bool> owes_statistics_ = state_.info.settings.stats;
  ExitNotice exit_notice_{state_.recorder, state_.oob,
                          [this] { attempt([this] { end_statistics(); }); }};

  std::atomic<bool> has_key_;
  std::atomic<bool> has_addresses_ = false;
  Clock::time_point next_listen_;                   // the proxy thread's
  std::vector<Affinity> affinities_;                // once it has formed
  Guarded<std::map<uint64_t, uint64_t>> children_;  // how many teams each list of members has made
};

}  // namespace tutti
