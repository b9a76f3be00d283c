// Keeps a team's calls in the order issued, across streams and between host and GPU.
//
// Each piece of work takes a ticket on its side and publishes it when done, so calls need no
// events. A kernel that the host waits for announces its ticket in pinned memory. That takes it
// about 4 us, so any other only marks it in device memory, where another stream can wait for it.
// Another library's kernel cannot do that, and a Marker behind it serves instead.
#pragma once

#include <atomic>
#include <cstdint>

#include "core/signals.h"
#include "memory/gpu.h"
#include "support/os.h"

namespace tutti {

// Words in device memory that all reach a kernel's ticket as it ends.
using Marks = std::span<uint64_t>;

class Timeline {
 public:
  Timeline();

  Signals& signals() const { return *signals_; }
  Signals* signals_on_device() const { return static_cast<Signals*>(pin_.get()); }

  bool device_reached(uint64_t ticket) const { return load(signals_->device_done) >= ticket; }
  uint64_t last_device_ticket() const { return device_issued_.load(std::memory_order_acquire); }
  // Changes whenever either side finishes something.
  uint64_t progress() const {
    return load(signals_->device_done) + load(signals_->host_done) + seen_to_end_;
  }
  // For work whose end the host learns of in another way.
  void note_end() { ++seen_to_end_; }

  void finish_on_host(uint64_t ticket);
  bool host_is_done() const { return load(signals_->host_done) >= host_issued_; }

  // The rest is for the one thread that is issuing calls.
  void attach(Gpu& gpu);
  void detach();
  uint64_t take_host_ticket() { return ++host_issued_; }

  // Makes `stream` wait for all earlier work, and gives the ticket for its next piece.
  uint64_t enter(tutti_stream_t stream);
  // Spares the timeline its own marker, where the piece has set one behind itself.
  void offer_marker(std::shared_ptr<Marker> marker) { offered_ = std::move(marker); }
  // That piece is queued. With no marks, the stream does what a kernel would have done.
  void leave(tutti_stream_t stream, Marks marks, bool announces);
  void wait_for_host(tutti_stream_t stream, uint64_t ticket);
  // Sees to it that the host hears of the end of all device work so far.
  void announce();

 private:
  static uint64_t load(uint64_t& word) {
    return std::atomic_ref(word).load(std::memory_order_acquire);
  }

  void signal(tutti_stream_t stream, WordOp op) { gpu_->signal(stream, {&op, 1}); }

  Mapping page_;
  Signals* signals_;
  Gpu* gpu_ = nullptr;
  Pin pin_;
  std::atomic<uint64_t> device_issued_ = 0;
  std::atomic<uint64_t> host_issued_ = 0;
  std::atomic<uint64_t> seen_to_end_ = 0;
  uint64_t last_stream_ = 0;
  // Of the latest work. Unless it announces, it ends at its marks, or with none at `end_`.
  bool announced_ = true;
  Marks marks_;
  std::shared_ptr<Marker> end_;
  std::shared_ptr<Marker> offered_;
  std::shared_ptr<Marker> own_marker_;
};

}  // namespace tutti
