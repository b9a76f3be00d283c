// The one way in for a team's work: makes requests, starts them and waits for them. Works on any
// thread. A waiting caller drives the team itself, and the progress threads do while none waits.
#pragma once

#include <atomic>
#include <functional>

#include "core/enqueue/coll_issuer.h"
#include "core/enqueue/p2p_issuer.h"

namespace tutti {

class Enqueue {
 public:
  struct Options {
    CollIssuer::Options collectives;
    void (*progress)(void*);  // the caller's, for while it waits
    void* progress_context;
  };
  Enqueue(TeamState& team, Routes& routes, const Options& options);

  // A request is made by `add` for each call, which checks it, and then `seal`.
  OwnedRequest new_request() { return requests_.take(); }
  void add(Request& request, const tutti_call_t& call);
  void seal(Request& request);
  OwnedRequest new_team_op(CollOp::Kind kind, tutti_memory_t memory = TUTTI_MEMORY_HOST);
  void give_back(Request& request) { requests_.give_back(request); }

  // With a stream, returns once the request is queued on it: its collectives first, then its
  // messages.
  void start(Request& request, tutti_stream_t stream);
  // Starts it and waits.
  void run(Request& request);
  // The same for a request of this call alone.
  void run(const tutti_call_t& call);
  // Starts it with no stream. Gives no request if it has ended already.
  OwnedRequest start(const tutti_call_t& call);
  // True once it has ended. Throws if it failed.
  bool test(Request& request);
  void wait(Request& request);
  // The sender of a message on host memory that has this tag and no receive, or -1.
  int probe(int32_t tag);
  // For a wait that has no request and no deadline of its own.
  void drive_until(const std::function<bool()>& done);

  // Does now what the first messages with these ranks would. They alone take part.
  void connect(std::span<const int32_t> peers, tutti_memory_t memory);
  // As a Channel's. The set-up thread does what has to wait for the peers.
  void unshare_locally(const Registration* shared);
  // Whether the host's ranks outnumber their cores, so that a wait should not spin.
  void note_crowded(bool crowded) { crowded_ = crowded; }
  TeamDescription description() { return collectives_.lock()->description(); }

  // For the progress thread of that role.
  Urgency progress(ProgressRole role);
  // As a Channel's.
  void release_streams();

  // Waits for all calls, and closes the channels. `become_alone` returns once no other thread of
  // the caller's is using the team. False if the GPU may still use some of what the team holds.
  bool close(const std::function<void()>& become_alone);
  bool is_closed() const { return closed_; }
  void release_gpu();

 private:
  P2pGroup::Rules p2p_rules() const;
  CollOp& add_coll(Request& request, const tutti_call_t& call) const;
  void add_scaled(Request& request, const tutti_call_t& call);
  bool is_on_host(const tutti_call_t& given, const ShortCall& call) const;
  // False, with nothing done, unless it is such a call on host memory. Then there is a `request`
  // only if it has not ended at once.
  template <std::derived_from<ShortCall> Read>
  bool begin_short(const tutti_call_t& given, CallMode mode, OwnedRequest& request);
  OwnedRequest request_of(const tutti_call_t& call);
  int polls_at_once(CallMode mode) const;
  void submit(Request& request, CallMode mode);
  void check_messages(Request& request);
  void submit_collectives(Request& request);
  void note_capture(const Request& request);
  void submit_messages(Request& request);
  void attach_for_p2p(const Request& request);
  bool advance(ProgressRole role);
  bool drive();
  bool has_ended(Request& request);
  void supervise(Request& request);
  template <class Done>
  void spin_until(Request& request, const Done& done);
  P2pIssuer::Wait waiter(Request& request);

  TeamState& team_;
  Routes& routes_;
  const Options options_;
  const bool is_profiled_ = NvtxRange::is_wanted();
  RequestPool requests_;
  OpQueue<CollOp> setup_queue_{team_.status};
  HostQueue host_queue_{team_};
  P2pIssuer p2p_;
  Guarded<CollIssuer> collectives_;

  // By role. A progress thread leaves its work to a caller who has come by since it last did.
  std::atomic<bool> attended_[2] = {};
  std::atomic<bool> crowded_ = true;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> has_buffers_to_unmap_ = false;  // changed under the issuer's lock
  std::atomic<bool> has_captured_collectives_ = false;
  // Replays and messages on streams take no tickets.
  std::atomic<bool> has_unticketed_work_ = false;
  // Only the driver knows when a graph without events has ended.
  std::atomic<bool> has_unordered_graphs_ = false;
};

}  // namespace tutti
