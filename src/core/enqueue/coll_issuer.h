// Takes a team's collectives in the order issued, and sees each to its algorithm. It is all the
// state that this order needs, and Enqueue keeps it under one lock.
//
// A call whose channel is open is issued at once: onto a stream, or into the host queue. One that
// needs set-up waits in the set-up queue, and so does every call behind it.
#pragma once

#include <functional>

#include "core/enqueue/host_queue.h"
#include "core/enqueue/memory_type_vote.h"
#include "core/enqueue/p2p_issuer.h"
#include "core/enqueue/run_ahead.h"
#include "core/ops/even_call.h"
#include "core/progress/stream_order.h"
#include "core/route/selector.h"

namespace tutti {

class CollIssuer {
 public:
  struct Options {
    int device;                           // the team's GPU, if the caller has named it
    bool mixes_memory;                    // then the ranks vote on each call's kind of memory
    bool connects_lazily;                 // then a prepare leaves out the pairs
    std::function<Task(Selector&)> form;  // makes the task that joins the ranks
  };
  CollIssuer(TeamState& team, Routes& routes, OpQueue<CollOp>& setup_queue, HostQueue& host_queue,
             P2pIssuer& p2p, Options options);

  // Refuses all of the request's collectives, or takes them. Never waits for a peer.
  void submit(Request& request);
  // Takes a blocking call on host memory, if it finds the team idle and set up, and gives its
  // route. Null, with nothing done, for any other. Unless the route's `run_short` ends the call,
  // `go_on` has to get it before this lock is let go.
  Route* begin_on_idle_host(EvenCall& call);
  void go_on(CollOp& coll, Route& route);
  // Takes the set-up queue as far as it goes without waiting. True if anything moved.
  bool advance_set_up();

  // Gives the team a GPU for the messages of `request`, unless it has one.
  void attach_for_p2p(const Request& request);
  // The ticket that the host sees once all device work so far has ended.
  uint64_t announce();
  bool has_deferred() const { return selector_.has_deferred(); }
  TeamDescription description() const { return selector_.description(); }
  // Once all calls have ended.
  void release_gpu();

 private:
  int guess_gpu(const Request& request, const void* data) const;
  void find_gpu(CollOp& coll) const;
  void note_gpu();
  void check(CollOp& coll, int& device);
  Signature record(uint64_t number, const SelectionKey& key, Signature call);
  void record(CollOp& coll);

  void issue(CollOp& coll);
  void issue_on_gpu(CollOp& coll);
  void issue_captured(CollOp& coll);
  void issue_eager(CollOp& coll);
  void issue_on_host(CollOp& coll);
  void scale_input(Call& call, tutti_stream_t stream);
  bool enqueue(const CollOp& coll, Launch launch) const;
  bool launch(CollOp& coll, Launch launch);
  StreamOrder::Stream stream_of(const Request& request) const;
  void show_host_ops(StreamOrder::Stream stream);

  template <class Done>
  Task behind_calls(Done done);
  bool is_drained() const;
  Task drain();
  Task connect_pairs(const CollOp& coll);
  Task run_team_op(CollOp& coll);
  Task find_on_host(SelectionKey key, Route*& route);
  Task settle_memory(CollOp& coll, bool& has_run);
  Task set_up_and_issue(CollOp& coll);

  TeamState& team_;
  Routes& routes_;
  CompletionFlags& completion_;
  OpQueue<CollOp>& setup_queue_;
  HostQueue& host_queue_;
  P2pIssuer& p2p_;
  Options options_;
  Selector selector_{team_, routes_};
  MemoryTypeVote memory_vote_{team_, routes_, selector_};
  RunAhead run_ahead_{team_, memory_vote_, options_.mixes_memory};
  std::optional<StreamOrder> order_;  // once the team has a GPU
  std::shared_ptr<void> scaled_;      // the input of one call after another, where that is scaled
  uint64_t calls_ = 0;
};

}  // namespace tutti
