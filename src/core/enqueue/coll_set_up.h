// The tasks of a team's set-up queue: its own ops, as forming and registering, and what a call has
// to wait for before it is issued. For CollIssuer, under that one's lock.
#pragma once

#include <functional>

#include "core/enqueue/coll_launcher.h"
#include "core/enqueue/memory_type_vote.h"
#include "core/enqueue/p2p_issuer.h"
#include "core/enqueue/run_ahead.h"

namespace tutti {

class CollSetUp {
 public:
  struct Options {
    int device;                           // the team's GPU, if the caller has named it
    bool connects_lazily;                 // then a prepare leaves out the pairs
    std::function<Task(Selector&)> form;  // makes the task that joins the ranks
  };
  CollSetUp(TeamState& team, Routes& routes, Selector& selector, CollLauncher& launcher,
            HostQueue& host_queue, P2pIssuer& p2p, MemoryTypeVote& memory_vote, RunAhead& run_ahead,
            const Options& options)
      : team_(team),
        routes_(routes),
        selector_(selector),
        launcher_(launcher),
        host_queue_(host_queue),
        p2p_(p2p),
        memory_vote_(memory_vote),
        run_ahead_(run_ahead),
        options_(options) {}

  Task run(CollOp& coll);

 private:
  template <class Done>
  Task behind_calls(Done done);
  Task drain();
  Task connect_pairs(const CollOp& coll);
  Task run_team_op(CollOp& coll);
  Task find_on_host(SelectionKey key, Route*& route);
  Task settle_memory(CollOp& coll, bool& has_run);
  Task vote_with_lengths(CollOp& coll, Route& route, bool& has_run);
  Task set_up_and_issue(CollOp& coll);

  TeamState& team_;
  Routes& routes_;
  Selector& selector_;
  CollLauncher& launcher_;
  HostQueue& host_queue_;
  P2pIssuer& p2p_;
  MemoryTypeVote& memory_vote_;
  RunAhead& run_ahead_;
  const Options& options_;
};

}  // namespace tutti
