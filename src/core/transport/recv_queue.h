// The receives that are posted for one peer on host memory. They end as their messages come, in any
// order of tags, and a look costs the same however many wait. Callers' threads and both progress
// threads use it.
#pragma once

#include <atomic>
#include <list>
#include <optional>
#include <span>

#include "core/progress/task_runner.h"
#include "core/transport/nvtx.h"
#include "core/transport/p2p_transport.h"
#include "core/transport/tag_matcher.h"
#include "support/lock.h"

namespace tutti {

// Receives that were posted together.
struct PostedRecv {
  std::list<PostedRecv>::iterator place;
  std::atomic<int>* pending = nullptr;  // its owner's count, which includes it until it ends
  size_t missing = 0;                   // messages
  const Label* label = nullptr;         // null where its owner keeps the deadline
  std::optional<NvtxRange> range;

  // It was first seen in the wait that followed so many moves, when that had lasted so long.
  std::optional<uint64_t> seen_after;
  double seen_at = 0;
};

// An error fails the team, and a failed team's receives all end.
class RecvQueue {
 public:
  RecvQueue(Status& status, HostP2p& host_p2p, int rank, int peer)
      : status_(status), host_p2p_(host_p2p), peer_(peer), matcher_(rank, peer), runner_(status) {}

  // Whether the op receives into host memory alone, so that nothing is left to do once it has.
  static bool can_post(const P2pOp& op);
  // Returns at once. The op counts as `pending` until it has ended.
  void post(const P2pOp& op);
  // Posts them and waits. The memory is not touched once the task has ended or is destroyed.
  Task receive(std::span<const Message> messages);

  // Whether a whole message with the label's tag is set aside. If not, begins to take the next.
  bool probe(const Label& label);

  bool empty() const { return length_.load(std::memory_order_acquire) == 0; }
  // Takes what has come. Gives way to another thread that is at it. True if anything moved.
  bool advance();
  // For a failed team. Once it returns, no receive's memory is touched.
  void cancel();

 private:
  void add(std::span<const Message> messages, std::atomic<int>& pending, const P2pOp* op);

  // These need the mutex.
  PostedRecv& append(size_t missing, std::atomic<int>& pending, const Label* label);
  void end(PostedRecv& op);
  void end_all();
  void check_deadlines(double waited);

  Status& status_;
  HostP2p& host_p2p_;
  int peer_;

  Lock mutex_;
  std::list<PostedRecv> ops_;  // oldest first
  std::list<PostedRecv> spares_;
  std::atomic<size_t> length_ = 0;
  std::atomic<uint64_t> moves_ = 0;
  // An op of no receives, which lasts for one message and gives that a deadline.
  PostedRecv* probe_ = nullptr;
  std::atomic<int> probes_ = 0;
  Label probe_label_;
  TagMatcher matcher_;
  TaskRunner runner_;
};

}  // namespace tutti
