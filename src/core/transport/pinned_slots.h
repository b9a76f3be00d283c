// The pinned memory through which a process's teams stage collectives' device data for a network.
//
// A stream holds its slots while it waits for peers, so teams that waited for each other's could
// deadlock. Nothing here waits: a call takes what is free, and its team has a small reserve that
// no other can take. Any thread may call these.
#pragma once

#include <array>
#include <functional>

#include "core/ops/exchange.h"
#include "core/transport/device.h"
#include "support/arithmetic.h"

namespace tutti {

class PinnedSlots {
 public:
  static constexpr size_t kMaxSlotBytes = 8 * kMiB;
  using Slots = std::array<std::byte*, 4>;

  // Pins the reserve, and adds `wanted` slots to the GPU's pool while the process has room. Their
  // size is a power of two. `ended` counts the takers that need their slots no more.
  PinnedSlots(const Device& device, size_t slot_bytes, size_t wanted,
              std::function<uint64_t()> ended);
  PinnedSlots(PinnedSlots&&) = delete;
  ~PinnedSlots();

  Extent reserve() const { return {reserve_.get(), reserve_bytes_}; }
  // Gives at least two of the `wanted`, and then nulls; or none. With any, the caller is a taker.
  // All of one team's takers get the same memory, so they have to run one after another.
  Slots take(size_t wanted);

 private:
  struct Pool;
  bool is_idle() const { return ended_() == takers_; }
  size_t chunks_for(size_t slots) const { return divide_up(slots * slot_bytes_, kMaxSlotBytes); }

  size_t slot_bytes_;
  std::function<uint64_t()> ended_;
  uint64_t takers_ = 0;  // under the pool's lock
  std::shared_ptr<Pool> pool_;
  size_t reserve_bytes_;
  std::shared_ptr<void> share_;   // of the process's room for reserves
  std::shared_ptr<void> demand_;  // on the pool
  Mapping reserve_;
  HostRegistration pin_;
};

}  // namespace tutti
