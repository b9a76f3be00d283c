// A team: its life from forming to closing, and its callers' requests and waits.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "bootstrap/membership.h"
#include "core/enqueue/coll_enqueue.h"
#include "core/enqueue/p2p_enqueue.h"
#include "core/enqueue/request.h"
#include "core/fault/exit_notice.h"
#include "core/fault/watchdog.h"
#include "core/route/selector.h"
#include "core/transport/transport.h"

namespace tutti {

struct TeamOptions {
  Membership membership;
  std::string name;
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
  // Involves no other rank. The first request has to be the step `form`.
  Team(const Platform& platform, TeamOptions options);
  ~Team();

  int rank() const { return context_.info.rank; }
  int size() const { return context_.info.size; }
  TeamStatus& status() { return context_.status; }
  const char* last_choice() const { return selector_.last_choice(); }
  TeamDescription description();
  std::vector<int> survivors();
  // With a null `folder`, the setting says where.
  void record(const char* folder);

  // For the next team of these `members`, who all get the same key without talking.
  Membership membership_of(std::span<const int32_t> members, uint64_t tag);

  struct GiveBack {
    Team* team;
    void operator()(Request* request) const { team->requests_.give_back(*request); }
  };
  using OwnedRequest = std::unique_ptr<Request, GiveBack>;

  // Checks the calls, each of which `call_at` gives.
  OwnedRequest new_request(size_t count, const std::function<tutti_call_t(size_t)>& call_at);
  OwnedRequest new_team_op(CollOp::Kind kind, tutti_memory_t memory = TUTTI_MEMORY_HOST);

  // Collective. Does now what first uses would.
  void prepare(tutti_memory_t memory);
  // With a stream, returns once the request is queued on it.
  void start(Request& request, tutti_stream_t stream);
  // Starts it and waits.
  void run(Request& request);
  // Runs a blocking call on the thread that made the team, if it is that thread's last one again.
  // That takes half the instructions.
  bool repeat(const tutti_call_t& call);
  // True once it has ended. Throws if it failed.
  bool test(Request& request);
  void wait(Request& request);
  // For a wait that has no request and no deadline of its own.
  void drive_until(const std::function<bool()>& done);

  // Waits for all calls. False if the GPU may still use some of what the team holds:
  // then the team has to live on. `become_alone` comes between the two, and returns once no other
  // thread of the caller's is using the team.
  bool close(const std::function<void()>& become_alone);
  // After that. CUDA frees only once the GPU is idle, and holds up all launches until then, so it
  // must not be asked to while another team's work may be waiting for those.
  bool can_free_at_once() const;
  void free_resources();

 private:
  Task form();
  Need serve_hosts();
  void describe(CollOp& coll, const tutti_call_t& call);
  bool mixes_memory() const { return (options_.flags & TUTTI_TEAM_MIXED_MEMORY) != 0; }
  void submit(Request& request, CallMode mode);
  void submit_messages(Request& request);
  P2pEnqueue::Wait waiter(Request& request);
  bool drive();
  bool has_ended(Request& request);
  void supervise(Request& request);
  template <class Done>
  void spin_until(Request& request, const Done& done);
  void start_threads();
  void stop_threads();

  TeamOptions options_;
  TeamState context_;
  Selector selector_;
  RequestPool requests_;
  CollEnqueue collectives_;
  P2pEnqueue p2p_;
  Watchdog watchdog_{context_, [this] {
                       CompletionFlags& completion = context_.device.completion();
                       completion.finish_on_host(completion.last_host_ticket());
                       selector_.release_streams();
                       p2p_.release_streams();
                     }};
  ExitNotice exit_notice_{context_.recorder, context_.oob};

  std::atomic<bool> has_key_;
  std::atomic<bool> has_addresses_ = false;
  std::atomic<bool> crowded_ = true;
  std::atomic<bool> closed_ = false;
  // Replays and messages on streams take no tickets.
  std::atomic<bool> has_unticketed_work_ = false;
  // Only the driver knows when a graph without events has ended.
  std::atomic<bool> has_unordered_graphs_ = false;
  Clock::time_point next_mail_;
  std::vector<Affinity> affinities_;  // once it has formed

  std::mutex children_mutex_;
  std::map<uint64_t, uint64_t> children_;  // how many teams each list of members has made
};

}  // namespace tutti
