// Keeps a team's calls in the order issued, across streams and between host and GPU.
//
// Each piece of work takes a ticket on its side. One on the GPU sets an event behind itself, for
// which other streams and graphs wait. If the host is waiting too, it also announces its ticket in
// pinned memory, which takes about 4 us.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "core/fault/device_status.h"
#include "core/progress/graph_order.h"
#include "memory/gpu.h"
#include "support/os.h"

namespace tutti {

class StreamOrder {
 public:
  StreamOrder();

  DeviceStatus& device_status() const { return *device_status_; }
  DeviceStatus* status_on_device() const { return static_cast<DeviceStatus*>(pin_.get()); }

  bool device_reached(uint64_t ticket) const { return load(device_status_->device_done) >= ticket; }
  uint64_t last_device_ticket() const { return device_issued_.load(std::memory_order_acquire); }
  // Changes whenever either side finishes something.
  uint64_t progress() const {
    return load(device_status_->device_done) + load(device_status_->host_done) + seen_to_end_;
  }
  // For work whose end the host learns of in another way.
  void note_end() { ++seen_to_end_; }

  void finish_on_host(uint64_t ticket);
  // For a failed team whose host ops are stuck: no stream waits for them any more.
  void release_streams() { finish_on_host(host_issued_); }
  bool host_is_done() const { return load(device_status_->host_done) >= host_issued_; }

  // The rest is for the one thread that is issuing calls.
  void attach(Gpu& gpu, const void* team);
  void detach();
  uint64_t take_host_ticket() { return ++host_issued_; }

  // Makes `stream` wait for all earlier work, and gives the ticket for its next piece.
  uint64_t enter(tutti_stream_t stream);
  // That piece is queued. With `writes_ticket` the stream announces it, as no kernel of it does.
  void leave(tutti_stream_t stream, bool announces, bool writes_ticket);
  uint64_t last_stream() const { return last_stream_; }  // its id
  GraphOrder& order() { return *order_; }
  // On any thread.
  bool has_graphs() const { return attached_ && order_->has_graphs(); }
  void wait_for_host(tutti_stream_t stream, uint64_t ticket);
  // Sees to it that the host hears of the end of all device work so far, replays included.
  void announce();

 private:
  static uint64_t load(uint64_t& word) {
    return std::atomic_ref(word).load(std::memory_order_acquire);
  }

  void signal(tutti_stream_t stream, StreamMemOp op) { gpu_->signal(stream, {&op, 1}); }

  Mapping page_;
  DeviceStatus* device_status_;
  Gpu* gpu_ = nullptr;
  HostRegistration pin_;
  std::atomic<uint64_t> device_issued_ = 0;
  std::atomic<uint64_t> host_issued_ = 0;
  std::atomic<uint64_t> seen_to_end_ = 0;
  uint64_t last_stream_ = 0;
  bool announced_ = true;  // the latest work
  std::optional<GraphOrder> order_;
  std::atomic<bool> attached_ = false;
};

}  // namespace tutti
