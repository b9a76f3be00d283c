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

  // Set-up has the deadline of `label`.
  P2pConnection(TeamState& team, Routes& routes, int peer, bool on_device, const Label& label);

  int peer() const { return peer_; }
  bool on_device() const { return on_device_; }
  Direction& direction(bool sends) { return sends ? out_ : in_; }

  // Once set-up has ended there is a route, or else a refusal or a failed team.
  bool settled() const { return settled_.load(std::memory_order_acquire); }
  Route* route() const { return settled() ? route_ : nullptr; }
  const std::optional<Error>& refusal() const { return refusal_; }

  // In this order, as a receive enters the queue before it leaves its queue.
  bool busy() const {
    return !settled() || !out_.queue.empty() || !in_.queue.empty() ||
           (receives_ && !receives_->empty());
  }
  // Takes set-up, and then the queues, as far as they go without waiting. True if anything moved.
  bool advance();

 private:
  Task set_up();
  Task run(const P2pOp& op);

  TeamState& team_;
  Routes& routes_;
  int peer_;
  bool on_device_;

  Guarded<TaskRunner> set_up_;
  std::atomic<bool> settled_ = false;
  Route* route_ = nullptr;
  RecvQueue* receives_ = nullptr;  // the route's, if it has one
  std::optional<Error> refusal_;

  Direction out_;
  Direction in_;
};

}  // namespace tutti
