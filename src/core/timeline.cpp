#include "core/timeline.h"

#include <array>
#include <new>

namespace tutti {

Timeline::Timeline() : page_(map_pages(sizeof(Signals))), signals_(new (page_.get()) Signals{}) {}

void Timeline::attach(Gpu& gpu) {
  own_marker_ = gpu.marker();
  pin_ = gpu.pin(signals_, sizeof(Signals));
  gpu_ = &gpu;
}

void Timeline::detach() {
  end_ = offered_ = own_marker_ = nullptr;
  pin_.reset();
}

void Timeline::finish_on_host(uint64_t ticket) {
  std::atomic_ref(signals_->host_done).store(ticket, std::memory_order_release);
}

uint64_t Timeline::enter(tutti_stream_t stream) {
  const uint64_t before = last_device_ticket();
  const uint64_t id = gpu_->stream_id(stream);
  const bool waits = std::exchange(last_stream_, id) != id && !device_reached(before);
  if (waits && !announced_ && marks_.empty()) {
    end_->hold(stream);
  } else if (waits) {
    const Marks words = announced_ ? Marks(&signals_on_device()->device_done, 1) : marks_;
    std::array<WordOp, Gpu::kMostOps> ops{};
    for (size_t i = 0; i < words.size(); ++i) ops.at(i) = {WordOp::wait, &words[i], before};
    gpu_->signal(stream, std::span(ops).first(words.size()));
  }
  wait_for_host(stream, host_issued_);
  return before + 1;
}

void Timeline::leave(tutti_stream_t stream, Marks marks, bool announces) {
  const uint64_t ticket = last_device_ticket() + 1;
  end_ = std::move(offered_);
  if (marks.empty() && announces) {
    signal(stream, {WordOp::write, &signals_on_device()->device_done, ticket});
  } else if (marks.empty() && !end_) {
    end_ = own_marker_;
    end_->set(stream);
  }
  announced_ = announces;
  marks_ = marks;
  device_issued_.store(ticket, std::memory_order_release);
}

void Timeline::wait_for_host(tutti_stream_t stream, uint64_t ticket) {
  if (load(signals_->host_done) >= ticket) return;
  signal(stream, {WordOp::wait, &signals_on_device()->host_done, ticket});
}

// Not on the work's own stream, which by now may be destroyed, captured or busy with other things.
void Timeline::announce() {
  if (announced_) return;
  enter(gpu_->stream());
  leave(gpu_->stream(), {}, true);
}

}  // namespace tutti
