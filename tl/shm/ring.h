// A one-way queue of pieces of any length in shared memory, with one writer and any number of
// readers. Unlike a Fifo it holds thousands of short pieces, so that its writer can run ahead.
#pragma once

#include "support/sparse_segment.h"
#include "tl/shm/fifo.h"

namespace tutti::shm {

// One end of it. A piece is a Slot and its data, so an old piece's data may lie where the next Slot
// will. The writer clears that Slot's number first. A lap's last piece may reach past `capacity`.
class Ring {
 public:
  // As a Slot's `place`: it has a whole block, and also stands for the piece with that one's
  // length.
  static constexpr uint8_t kHereWithLength = 0;

  static size_t piece_bytes(size_t capacity) { return std::min(capacity / 4, 16 * kKiB); }
  static size_t bytes(size_t capacity) { return capacity + piece_bytes(capacity); }

  // `capacity` is a power of two.
  Ring(std::byte* memory, size_t capacity) : memory_(memory), capacity_(capacity) {}

  size_t piece_bytes() const { return piece_bytes(capacity_); }
  Slot& slot() const { return slot_at(at_); }

  // For memory that an earlier Ring has used, before any end does.
  void clear() const { std::atomic_ref(slot_at(0).number).store(0, std::memory_order_relaxed); }

  // A fault for each page would double the time of a first lap's short pieces.
  void populate() const { populate_pages(memory_, bytes(capacity_)); }
  // For the writer: a `taken` that leaves room for only so many bytes of the first lap.
  int64_t taken_for_first(size_t bytes) const { return -static_cast<int64_t>(capacity_ - bytes); }
  // For the writer: how far all readers have to be before a piece of so many bytes is posted.
  int64_t needs_taken(size_t bytes) const {
    return after(bytes) + static_cast<int64_t>(sizeof(Slot)) - static_cast<int64_t>(capacity_);
  }
  // `number` is not 0. It also takes a later short piece's lines from the readers, if they are so
  // far that they have `taken` those.
  void post(uint32_t number, const Header& header, Extent piece, int64_t taken,
            uint8_t place = Slot::kHere) {
    constexpr int64_t kAhead = 8 * kCacheLine;
    const int64_t start = at_;
    const int64_t end = at_ = after(piece.bytes);
    Slot& next = slot_at(start);
    if (end - start <= kAhead && end + kAhead - taken < static_cast<int64_t>(capacity_)) {
      for (int64_t at = start + kAhead; at < end + kAhead; at += kCacheLine)
        fetch_to_write(reinterpret_cast<std::byte*>(&slot_at(at)), 1);
    }
    std::atomic_ref(slot_at(end).number).store(0, std::memory_order_relaxed);
    writer_.write({next.data(piece.bytes), piece.bytes}, piece.data);
    next.header = header;
    next.place = place;
    std::atomic_ref(next.number).store(number, std::memory_order_release);
  }

  // For a reader: that of the next piece, or 0.
  uint32_t number() const { return std::atomic_ref(slot().number).load(std::memory_order_acquire); }
  // A writer that waits polls `taken`, so it is stored seldom.
  void free(size_t bytes, int64_t& taken) {
    const int64_t before = std::exchange(at_, after(bytes));
    if (static_cast<size_t>(before ^ at_) >= capacity_ / 8)
      std::atomic_ref(taken).store(at_, std::memory_order_release);
  }

 private:
  Slot& slot_at(int64_t at) const {
    return *reinterpret_cast<Slot*>(memory_ + (at & (capacity_ - 1)));
  }
  int64_t after(size_t bytes) const {
    const size_t room = sizeof(Slot) + (bytes > Slot::kSmall ? round_up(bytes, kCacheLine) : 0);
    return static_cast<int64_t>(std::min(at_ + room, (at_ | (capacity_ - 1)) + 1));
  }

  std::byte* memory_;
  size_t capacity_;
  int64_t at_ = 0;  // bytes that this end has posted or freed, in whole laps
  PieceWriter writer_;
};

}  // namespace tutti::shm
