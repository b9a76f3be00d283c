// A one-way queue of slots between two ranks, in shared memory.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "core/ops/exchange.h"
#include "support/arithmetic.h"
#include "tl/shm/piece_writer.h"

namespace tutti::shm {

// The head of a slot. A small piece shares its cache line; a larger one follows it.
struct alignas(kCacheLine) Slot {
  static constexpr size_t kSmall = 24;
  static constexpr uint8_t kHere = 0xff;

  uint32_t number;   // of the piece in it, from 1; stored last
  uint16_t receipt;  // how many pieces its sender has taken from the FIFO that runs the other way
  uint8_t place;     // kHere, or which slot of the sender's FIFO to itself holds the piece
  Header header;     // with the bytes in the whole extent
  std::byte small[kSmall];

  std::byte* data(size_t bytes) {
    return bytes <= kSmall ? small : reinterpret_cast<std::byte*>(this + 1);
  }
};
static_assert(sizeof(Slot) == kCacheLine);

// Either end of a FIFO: a count of the slots that the receiver has freed, then the slots. All
// counts wrap.
class Fifo {
 public:
  static constexpr size_t kSlots = 4;

  // A rank's FIFOs take about 2 MiB together.
  static size_t piece_bytes(int ranks) {
    return std::clamp(round_down(2 * kMiB / ranks / kSlots, kCacheLine), kKiB, 256 * kKiB);
  }
  static size_t bytes(size_t piece) { return kCacheLine + kSlots * (sizeof(Slot) + piece); }

  Fifo(std::byte* memory, size_t piece) : memory_(memory), stride_(sizeof(Slot) + piece) {}

  Slot& slot(size_t number) const {
    return *reinterpret_cast<Slot*>(memory_ + kCacheLine + number % kSlots * stride_);
  }
  Slot& slot() const { return slot(done_); }
  Slot& slot_behind(uint32_t behind) const { return slot(done_ + behind); }
  // For memory that an earlier Fifo has used, before either end does.
  void clear() const {
    freed().store(0, std::memory_order_relaxed);
    for (size_t i = 0; i < kSlots; ++i)
      std::atomic_ref(slot(i).number).store(0, std::memory_order_relaxed);
  }

  // The sender reads the shared count only when the one that it last heard of leaves no room.
  bool has_room(size_t pieces = 1) {
    if (unfreed() + pieces > kSlots) freed_seen_ = freed().load(std::memory_order_acquire);
    return unfreed() + pieces <= kSlots;
  }
  bool wants_lines(size_t bytes) const { return writer_.wants_lines(bytes); }
  void take_receipt(uint16_t receipt) { freed_seen_ = receipt; }
  void post(const Header& header, Extent piece, uint16_t receipt = 0, uint8_t place = Slot::kHere) {
    Slot& next = slot();
    if (place == Slot::kHere) writer_.write({next.data(piece.bytes), piece.bytes}, piece.data);
    next.header = header;
    next.receipt = receipt;
    next.place = place;
    std::atomic_ref(next.number).store(++done_, std::memory_order_release);
  }

  // The next one, or one so many `behind` it.
  bool has_piece(uint32_t behind = 0) const {
    return std::atomic_ref(slot_behind(behind).number).load(std::memory_order_acquire) ==
           done_ + behind + 1;
  }
  void free() { freed().store(++done_, std::memory_order_release); }
  uint16_t receipt() const { return done_; }

  std::atomic_ref<uint16_t> freed() const {
    return std::atomic_ref(*reinterpret_cast<uint16_t*>(memory_));
  }

 private:
  uint16_t unfreed() const { return done_ - freed_seen_; }

  std::byte* memory_;
  size_t stride_;
  uint32_t done_ = 0;  // pieces that this end has posted or freed
  uint16_t freed_seen_ = 0;
  PieceWriter writer_;
};

}  // namespace tutti::shm
