#include "core/progress/stream_order.h"

#include <new>

namespace tutti {

StreamOrder::StreamOrder()
    : page_(map_pages(sizeof(DeviceStatus))), device_status_(new (page_.get()) DeviceStatus{}) {}

void StreamOrder::attach(Gpu& gpu, const void* team) {
  HostRegistration pin = gpu.pin(device_status_, sizeof(DeviceStatus));
  order_.emplace(gpu, team);
  pin_ = std::move(pin);
  gpu_ = &gpu;
  attached_ = true;
}

void StreamOrder::detach() {
  attached_ = false;
  order_.reset();
  pin_.reset();
}

// Only `release_streams` can have gone further.
void StreamOrder::finish_on_host(uint64_t ticket) {
  if (load(device_status_->host_done) < ticket)
    std::atomic_ref(device_status_->host_done).store(ticket, std::memory_order_release);
}

uint64_t StreamOrder::enter(tutti_stream_t stream) {
  const uint64_t before = last_device_ticket();
  const uint64_t id = gpu_->stream_id(stream);
  if (std::exchange(last_stream_, id) != id && !device_reached(before))
    order_->eager_end()->event().make_wait(stream);
  order_->follow_replays(stream);
  wait_for_host(stream, host_issued_);
  return before + 1;
}

void StreamOrder::leave(tutti_stream_t stream, bool announces, bool writes_ticket) {
  const uint64_t ticket = last_device_ticket() + 1;
  if (writes_ticket) signal(stream, {StreamMemOp::write, &status_on_device()->device_done, ticket});
  order_->eager_end()->event().record(stream);
  announced_ = announces;
  device_issued_.store(ticket, std::memory_order_release);
}

void StreamOrder::wait_for_host(tutti_stream_t stream, uint64_t ticket) {
  if (load(device_status_->host_done) >= ticket) return;
  signal(stream, {StreamMemOp::wait, &status_on_device()->host_done, ticket});
}

// Not on the work's own stream, which by now may be destroyed, captured or busy with other things.
void StreamOrder::announce() {
  if (announced_ && (!order_ || order_->replays_have_ended())) return;
  enter(gpu_->stream());
  leave(gpu_->stream(), true, true);
}

}  // namespace tutti
