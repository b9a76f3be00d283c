// How far a team's collectives have come, on the GPU and on the host. Works on any thread.
//
// Each piece of work takes a ticket on its side. Each side publishes the latest that it has
// finished in pinned memory, where the other side can wait for it.
#pragma once

#include <atomic>
#include <cstdint>

#include "core/fault/device_status.h"

namespace tutti {

class CompletionFlags {
 public:
  explicit CompletionFlags(DeviceStatus& page) : page_(page) {}

  // For the one thread that is issuing calls.
  uint64_t take_host_ticket() { return ++host_issued_; }
  void note_device_ticket(uint64_t ticket) {
    device_issued_.store(ticket, std::memory_order_release);
  }

  uint64_t last_device_ticket() const { return device_issued_.load(std::memory_order_acquire); }
  uint64_t last_host_ticket() const { return host_issued_; }
  bool device_reached(uint64_t ticket) const { return load(page_.device_done) >= ticket; }
  bool host_reached(uint64_t ticket) const { return load(page_.host_done) >= ticket; }
  bool host_is_done() const { return host_reached(host_issued_); }

  // After a failure the watchdog may have gone further, to release the streams.
  void finish_on_host(uint64_t ticket) {
    if (!host_reached(ticket))
      std::atomic_ref(page_.host_done).store(ticket, std::memory_order_release);
  }

  // Changes whenever either side finishes something.
  uint64_t count_ends() const {
    return load(page_.device_done) + load(page_.host_done) + seen_ends_;
  }
  // For work whose end the host learns of in another way.
  void note_end() { ++seen_ends_; }

 private:
  static uint64_t load(uint64_t& word) {
    return std::atomic_ref(word).load(std::memory_order_acquire);
  }

  DeviceStatus& page_;
  std::atomic<uint64_t> device_issued_ = 0;
  std::atomic<uint64_t> host_issued_ = 0;
  std::atomic<uint64_t> seen_ends_ = 0;
};

}  // namespace tutti
