// Takes a team's ops in the order issued, and sees each to its algorithm.
//
// A call whose channel is open is issued at once: onto a stream, or into the host queue, which it
// skips if that is empty and it ends within a few polls. One that needs set-up waits in the set-up
// queue, and so does every call behind it.
#pragma once

#include <atomic>
#include <functional>

#include "core/enqueue/memory_type_vote.h"
#include "core/enqueue/nvtx.h"
#include "core/enqueue/op_queue.h"
#include "core/enqueue/request.h"
#include "core/progress/stream_order.h"
#include "core/route/selector.h"

namespace tutti {

class CollEnqueue {
 public:
  // `form` makes the task that joins the ranks.
  CollEnqueue(TeamState& team, Selector& selector, int device, bool votes,
              std::function<Task()> form);

  // Refuses the whole request, or takes it. Never waits for a peer.
  void submit(Request& request);
  // Takes a blocking call on host memory again by the route that it last took, if that still holds.
  bool repeat(CollOp& coll);

  // For a caller's thread. True if anything moved.
  bool drive();
  // For the two progress threads.
  Need serve_calls();
  Need serve_set_up();

  // Opens `p2p_gpu` for the messages of `request`, taking a GPU if the team has none.
  void lend_gpu(const Request& request);
  // After that, refuses them if a buffer or the stream belongs to another GPU.
  void check_messages(const Request& request) const;
  // The ticket that the host sees once all device work so far has ended.
  uint64_t announce();
  bool host_is_idle() const { return host_queue_.empty(); }
  bool uses_gpu() const { return uses_gpu_; }
  TeamDescription description();
  // Once all calls have ended.
  void let_go_of_gpu() {
    memory_vote_.free_stage();
    order_.reset();
  }
  bool has_graphs() const { return has_graphs_; }

 private:
  int guess_gpu(const Request& request, const void* data) const;
  void find_gpu(CollOp& coll) const;
  void check(CollOp& coll, int& device);
  void check_stream(const Request& request, int device) const;
  void issue(CollOp& coll);
  void enqueue(CollOp& coll, const Launch& launch);
  void issue_captured(CollOp& coll);
  void issue_eager(CollOp& coll);
  void issue_on_stream(CollOp& coll);
  void show_host_ops(tutti_stream_t stream, uint64_t id);
  void issue_on_host(CollOp& coll);
  void note(CollOp& coll);
  void note_gpu();

  bool advance_set_up();
  bool advance_host();
  Task run_team_op(CollOp& coll);
  Task elect(CollOp& coll, bool& has_run);
  Task set_up_and_issue(CollOp& coll);
  Task begin_on_host(CollOp& coll);
  template <class Done>
  Task behind_calls(Done done);
  Task run_on_host(CollOp& coll);
  Task drain();

  TeamState& team_;
  Selector& selector_;
  const bool votes_;
  std::function<Task()> form_;

  // Its mutex also guards the selector, the issuing side of the stream order and these four. The
  // host queue has its own, because a launch can block until the host queue moves.
  OpQueue<CollOp> setup_queue_;
  int device_;
  uint64_t calls_ = 0;
  uint64_t era_ = 1;  // routes change only in the set-up queue, and each op there ends an era
  MemoryTypeVote memory_vote_;
  std::optional<StreamOrder> order_;
  OpQueue<CollOp> host_queue_;
  std::optional<NvtxRange> host_range_;  // of the op that it runs

  // Device calls in the host queue. They issue copies as they go, which a stream that waited for
  // them could block, so no later call is issued meanwhile.
  std::atomic<int> copying_ = 0;
  std::atomic<bool> uses_gpu_ = false;
  std::atomic<bool> has_graphs_ = false;
};

}  // namespace tutti
