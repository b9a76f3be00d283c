// Keeps a team's collectives in the order issued, across streams and between host and GPU. For the
// one thread that is issuing them.
//
// Each piece of work on the GPU records an event behind itself, for which other streams and graphs
// wait. If the host is waiting too, it also announces its ticket, which takes about 4 us.
#pragma once

#include <utility>

#include "core/progress/completion_flags.h"
#include "core/progress/graph_order.h"

namespace tutti {

class StreamOrder {
 public:
  struct Stream {
    tutti_stream_t handle;
    uint64_t id;
  };

  // `page` is the GPU's address for the flags, and `team` is as for a CompletionEvent.
  StreamOrder(Gpu& gpu, CompletionFlags& flags, DeviceStatus* page, const void* team)
      : gpu_(gpu), flags_(flags), page_(page), graphs_(gpu, team) {}

  GraphOrder& graphs() { return graphs_; }
  Stream own_stream() const { return own_stream_; }

  // Makes `stream` wait for all earlier work. Gives its next ticket.
  uint64_t enter(Stream stream) {
    const uint64_t before = flags_.last_device_ticket();
    if (std::exchange(last_stream_, stream.id) != stream.id && !flags_.device_reached(before))
      graphs_.eager_end()->event().make_wait(stream.handle);
    graphs_.follow_replays(stream.handle);
    wait_for_host(stream.handle, flags_.last_host_ticket());
    return before + 1;
  }

  // That work is queued. With `writes_ticket` the stream announces it, as no kernel of it does.
  void leave(Stream stream, bool announces, bool writes_ticket) {
    const uint64_t ticket = flags_.last_device_ticket() + 1;
    if (writes_ticket) queue(stream.handle, {StreamMemOp::write, &page_->device_done, ticket});
    graphs_.eager_end()->event().record(stream.handle);
    announced_ = announces;
    flags_.note_device_ticket(ticket);
  }

  void wait_for_host(tutti_stream_t stream, uint64_t ticket) {
    if (!flags_.host_reached(ticket)) queue(stream, {StreamMemOp::wait, &page_->host_done, ticket});
  }

  // Sees to it that the host hears of the end of all device work so far, replays included. Not on
  // the work's own stream, which by now may be destroyed, captured or busy with other things.
  void announce() {
    if (announced_ && graphs_.replays_have_ended()) return;
    enter(own_stream_);
    leave(own_stream_, true, true);
  }

 private:
  void queue(tutti_stream_t stream, StreamMemOp op) { gpu_.signal(stream, {&op, 1}); }

  Gpu& gpu_;
  CompletionFlags& flags_;
  DeviceStatus* page_;
  GraphOrder graphs_;
  const Stream own_stream_{gpu_.stream(), gpu_.stream_id(gpu_.stream())};
  uint64_t last_stream_ = 0;
  bool announced_ = true;  // the latest work
};

}  // namespace tutti
