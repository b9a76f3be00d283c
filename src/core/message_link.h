// One route between this rank and a peer: its set-up at first use, and the order of its legs.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "core/lane.h"
#include "core/recv_queue.h"
#include "core/router.h"

namespace tutti {

class MessageLink {
 public:
  // One direction.
  struct Way {
    explicit Way(Health& health) : lane(health) {}

    std::mutex issuing;                 // held from taking a ticket until the leg is on its stream
    uint64_t tickets = 0;               // under the lane's mutex
    Lane<const Leg> lane;               // those with no stream
    std::shared_ptr<WorkEnd> last_end;  // of those on streams

    // From its first capture on. Graphs cannot wait for the lane, so legs with no stream then go
    // onto this hold's.
    std::unique_ptr<Gpu> hold;
    std::optional<GraphOrder> order;
    std::atomic<bool> has_graphs = false;
  };

  // Set-up has the deadline of `label`.
  MessageLink(TeamContext& team, Router& router, int peer, bool on_device, const Label& label);

  int peer() const { return peer_; }
  bool on_device() const { return on_device_; }
  Way& way(bool sends) { return sends ? out_ : in_; }

  // Once set-up has ended there is a route, or else a refusal or a failed team.
  bool settled() const { return settled_.load(std::memory_order_acquire); }
  Route* route() const { return settled() ? route_ : nullptr; }
  const std::optional<Error>& refusal() const { return refusal_; }

  // In this order, as a receive enters the queue before it leaves its lane.
  bool busy() const {
    return !settled() || !out_.lane.empty() || !in_.lane.empty() ||
           (receives_ && !receives_->empty());
  }
  // Takes set-up, and then the lanes, as far as they go without waiting. True if anything moved.
  bool advance();

 private:
  Task set_up();
  Task carry(const Leg& leg);

  TeamContext& team_;
  Router& router_;
  int peer_;
  bool on_device_;

  std::mutex set_up_mutex_;
  Runner set_up_;
  std::atomic<bool> settled_ = false;
  Route* route_ = nullptr;
  RecvQueue* receives_ = nullptr;  // the route's, if it has one
  std::optional<Error> refusal_;

  Way out_;
  Way in_;
};

}  // namespace tutti
