// Takes a team's collectives in the order issued, and sees each to its algorithm. It is all the
// state that this order needs, and Enqueue keeps it under one lock.
//
// A call whose channel is open goes to the CollLauncher at once. One that needs set-up waits in the
// set-up queue for the CollSetUp, and so does every call behind it.
#pragma once

#include "core/enqueue/coll_set_up.h"
#include "core/ops/uneven_call.h"

namespace tutti {

class CollIssuer {
 public:
  using Options = CollSetUp::Options;
  CollIssuer(TeamState& team, Routes& routes, OpQueue<CollOp>& setup_queue, HostQueue& host_queue,
             P2pIssuer& p2p, Options options);

  // Refuses all of the request's collectives, or takes them. Never waits for a peer.
  void submit(Request& request);
  // Takes a call on host memory that has no stream, if it finds the team idle and set up, and gives
  // its route. Null, with nothing done, for any other. Unless the route's `run_short` or
  // `run_uneven` ends the call, `go_on` has to get it before this lock is let go.
  Route* begin_on_idle_host(ShortCall& call);
  void go_on(CollOp& coll, Route& route);
  // For one whose ranks first tell each other their lengths. True if it has run. Otherwise it may
  // have been posted, so `submit` has to get it before this lock is let go.
  bool run_with_lengths(UnevenCall& call, int polls);
  // Takes the set-up queue as far as it goes without waiting. True if anything moved.
  bool advance_set_up();

  // Gives the team a GPU for the messages of `request`, unless it has one.
  void attach_for_p2p(const Request& request) { launcher_.attach_for_p2p(request); }
  // The ticket that the host sees once all device work so far has ended.
  uint64_t announce();
  bool has_deferred() const { return selector_.has_deferred(); }
  TeamDescription description() const { return selector_.description(); }
  // Once all calls have ended.
  void release_gpu();

 private:
  bool is_idle();
  Route* route_on_host(const SelectionKey& key, uint64_t size);
  void find_gpu(CollOp& coll) const;
  void check(CollOp& coll, int& device);
  SignatureWords as_recorded(const SelectionKey& key, const Signature& call) const;
  void record(CollOp& coll);

  TeamState& team_;
  Routes& routes_;
  OpQueue<CollOp>& setup_queue_;
  HostQueue& host_queue_;
  Options options_;
  Selector selector_{team_, routes_};
  MemoryTypeVote memory_vote_{team_, routes_, selector_};
  RunAhead run_ahead_{team_, memory_vote_};
  CollLauncher launcher_{team_, routes_, selector_, host_queue_, options_.device};
  CollSetUp set_up_;
  uint64_t calls_ = 0;
  // What `route_on_host` last found. Only a call that is submitted can change that, by its set-up.
  SelectionKey last_key_;
  Route* last_route_ = nullptr;
  Route* route_of_ballots_ = nullptr;  // likewise
};

}  // namespace tutti
