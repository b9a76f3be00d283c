// Issues a collective whose channel is open: onto a stream, or into the host queue. It takes the
// team's GPU, and keeps the order of the work there. For CollIssuer, under that one's lock.
#pragma once

#include "core/enqueue/host_queue.h"
#include "core/progress/stream_order.h"
#include "core/route/selector.h"

namespace tutti {

class CollLauncher {
 public:
  CollLauncher(TeamState& team, Routes& routes, Selector& selector, HostQueue& host_queue, int gpu)
      : team_(team),
        routes_(routes),
        selector_(selector),
        completion_(team.device.completion()),
        host_queue_(host_queue),
        gpu_(gpu) {}

  // The team's GPU, or -1. It is chosen before the team has it.
  int gpu() const { return gpu_; }
  void choose_gpu(int ordinal) { gpu_ = ordinal; }
  bool has_gpu() const { return order_.has_value(); }
  int guess_gpu(const Request& request, const void* data) const;
  // After anything that may have attached the team's Device.
  void note_gpu();
  void attach_for_p2p(const Request& request);
  void release_gpu();

  void issue(CollOp& coll);
  // Has the GPU tell the host when all its work so far has ended.
  void announce() {
    if (order_) order_->announce();
  }
  bool is_drained() const {
    return host_queue_.empty() && completion_.device_reached(completion_.last_device_ticket());
  }

 private:
  void issue_on_gpu(CollOp& coll);
  void issue_captured(CollOp& coll);
  void issue_eager(CollOp& coll);
  void issue_on_host(CollOp& coll);
  void scale_input(Call& call, tutti_stream_t stream);
  bool enqueue(const CollOp& coll, Launch launch) const;
  bool launch(CollOp& coll, Launch launch);
  StreamOrder::Stream stream_of(const Request& request) const;
  void show_host_ops(StreamOrder::Stream stream);

  TeamState& team_;
  Routes& routes_;
  Selector& selector_;
  CompletionFlags& completion_;
  HostQueue& host_queue_;
  int gpu_;
  std::optional<StreamOrder> order_;  // once the team has a GPU
  std::shared_ptr<void> scaled_;      // the input of one call after another, where that is scaled
};

}  // namespace tutti
