// One route between this rank and a peer: its set-up at first use, and the order of its ops.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "core/enqueue/op_queue.h"
#include "core/progress/graph_order.h"
#include "core/route/routes.h"
#include "core/transport/recv_queue.h"

namespace tutti {

class P2pConnection {
 public:
  // One direction.
  struct Direction {
    explicit Direction(Status& status) : queue(status) {}

    OpQueue<const P2pOp> queue;  // the ops with no stream

    std::mutex issuing;  // for the rest; held from taking a ticket until the op is on its stream
    std::shared_ptr<CompletionEvent> last_end;  // of the ops on streams
    // From its first capture on. Graphs cannot wait for the queue, so ops with no stream then go
    // onto this hold's.
    std::unique_ptr<Gpu> hold;
    std::optional<GraphOrder> order;
    std::atomic<bool> has_graphs = false;
  };

  // Set-up has the deadline of `label`. With `prepares`, no message is waiting for it.
  P2pConnection(TeamState& team, Routes& routes, int peer, bool on_device, bool prepares,
                const Label& label);
  // Takes over from one that is unused, and whose route stands in for a costly one.
  P2pConnection(P2pConnection& stand_in, const Label& label);

  int peer() const { return peer_; }
  bool on_device() const { return on_device_; }
  Direction& direction(bool sends) { return sends ? out_ : in_; }

  // Once set-up has ended there is a route, or else a refusal or a failed team.
  bool settled() const { return settled_.load(std::memory_order_acquire); }
  Route* route() const { return settled() ? made_.route : nullptr; }
  const std::optional<Error>& refusal() const { return made_.refusal; }

  // For each op, under the issuer's lock. True if it is the first, and finds a stand-in.
  bool note_use() { return !std::exchange(is_used_, true) && settled() && made_.deferred; }
  // After that: it is in a graph, so the stand-in stays.
  void keep_stand_in();
  bool takes_over() const { return stand_in_ != nullptr; }

  // In this order, as a receive enters the queue before it leaves its queue.
  bool busy() const {
    return !settled() || !out_.queue.empty() || !in_.queue.empty() ||
           (receives_ && !receives_->empty());
  }
  // Takes set-up, and then the queues, as far as they go without waiting. True if anything moved.
  bool advance();
  // As a RecvQueue's. A receive that has yet to get there may be the one for the message.
  bool probe(const Label& label) {
    return settled() && receives_ && in_.queue.empty() && receives_->probe(label);
  }

 private:
  Task set_up(bool prepares, double timeout);
  Task run(const P2pOp& op);

  TeamState& team_;
  Routes& routes_;
  int peer_;
  bool on_device_;
  P2pConnection* stand_in_ = nullptr;
  bool is_used_ = false;

  Guarded<TaskRunner> set_up_;
  std::atomic<bool> settled_ = false;
  PairRoute made_;
  RecvQueue* receives_ = nullptr;  // the route's, if it has one

  Direction out_;
  Direction in_;
};

}  // namespace tutti
