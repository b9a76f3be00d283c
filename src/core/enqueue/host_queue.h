// The collectives that the host runs, in the team's order. The issuer adds them, and any thread
// advances them. It is apart from the issuer's lock because a launch can block until it moves.
#pragma once

#include "core/enqueue/op_queue.h"
#include "core/enqueue/request.h"
#include "core/enqueue/run_ahead.h"
#include "core/ops/scaled_call.h"
#include "core/transport/nvtx.h"

namespace tutti {

class HostQueue {
 public:
  explicit HostQueue(TeamState& team)
      : team_(team), completion_(team.device.completion()), queue_(team.status) {}

  bool empty() const { return queue_.empty(); }
  // It holds a call on device memory. That issues copies as it goes, which a stream that waited
  // for it could block, so no later call is issued meanwhile.
  bool is_copying() const { return copying_ > 0; }

  // The call follows all device work so far. True if it found the team idle and has ended already;
  // otherwise it has its `host_ticket`.
  bool add(CollOp& coll) {
    const Request& request = *coll.request;
    coll.after_device = completion_.last_device_ticket();
    if (coll.route->algorithm->enqueue) {
      ++copying_;
    } else if (!request.on_stream() && empty() && completion_.device_reached(coll.after_device) &&
               queue_.run_at_once(coll, request.polls_at_once, [&] { return begin(coll); })) {
      range_.reset();
      return true;
    }
    coll.host_ticket = completion_.take_host_ticket();
    queue_.push(coll);
    return false;
  }

  // True if anything moved.
  bool advance() {
    return queue_.advance([this](CollOp& coll) { return run(coll); },
                          [this](CollOp& coll) { end(coll); });
  }

 private:
  Task begin(CollOp& coll) {
    range_.emplace(NvtxRange::Kind::on_host, coll.label.what, coll.call.bytes, coll.route->name);
    if (const std::optional<InputScale>& step = coll.call.input_scale) {
      if (!step->to) scaled_.resize(std::max(scaled_.size(), step->rows * step->row_bytes));
      host_scale(place_scaled_input(coll.call, scaled_.data()));
    }
    return coll.call.key.fused ? run_fused(coll) : run_collective(coll);
  }

  static Task run_collective(CollOp& coll) {
    const Algorithm& algorithm = *coll.route->algorithm;
    if (coll.call.key.runs_ahead && algorithm.run_ahead) return RunAhead::run(coll);
    const bool blocks = algorithm.run_blocking && coll.request->mode == CallMode::blocking;
    return (blocks ? algorithm.run_blocking : algorithm.run)(*coll.route->channel,
                                                             coll.call.exchange);
  }
  // On host memory.
  static Task run_fused(CollOp& coll) {
    if (coll.call.widening) host_widen(*coll.call.widening);
    co_await run_collective(coll);
    if (coll.call.norm) host_normalize(*coll.call.norm);
  }

  Task run(CollOp& coll) {
    co_await behind_own_work([&] { return completion_.device_reached(coll.after_device); },
                             [this] { return completion_.count_ends(); });
    co_await begin(coll);
  }

  // One that has failed also gives up its ticket, so that the streams behind it drain.
  void end(const CollOp& coll) {
    range_.reset();
    if (coll.request->on_stream() && team_.status.failed())
      coll.call.for_each_output(team_.info.rank, [](Extent each) { poison(each); });
    completion_.finish_on_host(coll.host_ticket);
    if (coll.route->algorithm->enqueue) --copying_;
  }

  TeamState& team_;
  CompletionFlags& completion_;
  OpQueue<CollOp> queue_;
  std::optional<NvtxRange> range_;  // of the call that is running
  std::vector<std::byte> scaled_;   // its input, where that is scaled
  std::atomic<int> copying_ = 0;
};

}  // namespace tutti
