// The one way in which device data reaches a transport that runs on the host, for collectives and
// send/recv alike. A stream downloads into pinned memory, hands the work to the proxy thread, waits
// for it, and uploads. A caller with no stream makes the same copies and runs the work itself.
#pragma once

#include <bit>

#include "core/ops/exchange.h"
#include "core/progress/proxy_handoff.h"
#include "support/lock.h"

namespace tutti {

template <class Work>
class HostStage : public ProxyHandoff<Work> {
 public:
  using ProxyHandoff<Work>::ProxyHandoff;
  static constexpr size_t kLeastBytes = 64 * kKiB;

  // Outgrown blocks stay, because graphs may use them and unpinning waits for the whole GPU.
  std::byte* reserve(Gpu& gpu, size_t bytes) {
    const auto blocks = blocks_.lock();
    if (blocks->empty() || bytes > blocks->back().extent.bytes) {
      bytes =
          std::max(kLeastBytes, round_up(bytes, std::max<size_t>(1, std::bit_floor(bytes) / 2)));
      Mapping pages = map_pages(bytes);
      const Extent extent{pages.get(), bytes};
      HostRegistration pin = gpu.pin(pages.get(), bytes);
      if (is_poisoned_) poison(extent);
      blocks->push_back({extent, std::move(pages), std::move(pin)});
    }
    return blocks->back().extent.data;
  }

  // For a failed team, whose streams go on to upload whatever is there. It lasts.
  void poison_all() {
    const auto blocks = blocks_.lock();
    if (is_poisoned_.exchange(true)) return;
    for (const Block& each : *blocks) poison(each.extent);
  }

  // Down for what is sent, and up for what is received.
  static void copy(Gpu& gpu, tutti_stream_t stream, bool sends, Extent user, std::byte* staged) {
    sends ? gpu.copy(stream, staged, user.data, user.bytes)
          : gpu.upload(stream, user.data, staged, user.bytes);
  }

 private:
  struct Block {
    Extent extent;
    Mapping pages;
    HostRegistration pin;
  };
  Guarded<std::deque<Block>> blocks_;
  std::atomic<bool> is_poisoned_ = false;
};

}  // namespace tutti
