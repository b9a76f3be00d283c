#include "core/transport/pinned_slots.h"

#include <bit>
#include <list>

#include "core/transport/pinned_budget.h"

namespace tutti {
namespace {

constexpr size_t kChunkBytes = PinnedSlots::kMaxSlotBytes;

// They halve with every 32 teams, so that 160 fit.
size_t next_reserve_bytes() {
  return std::max(16 * kKiB, std::bit_floor(budget_for_reserves.left() / 32));
}

}  // namespace

// Of one CUDA context. It only grows while any team uses it, as unpinning waits for the whole GPU.
struct PinnedSlots::Pool {
  struct Chunk {
    std::shared_ptr<void> share;
    Mapping pages;
    HostRegistration pin;
    const PinnedSlots* holder = nullptr;  // may lose it while it is idle
  };

  void grow(Gpu& gpu) {
    Chunk chunk{budget_for_rounds.try_take(kChunkBytes)};
    if (!chunk.share) return;
    chunk.pages = map_pages(kChunkBytes);
    chunk.pin = gpu.pin(chunk.pages.get(), kChunkBytes);
    chunks.lock()->push_back(std::move(chunk));
  }

  Guarded<std::list<Chunk>> chunks;
  std::atomic<size_t> chunks_wanted = 0;  // by the teams that live
};

PinnedSlots::PinnedSlots(const Device& device, size_t slot_bytes, size_t wanted,
                         std::function<uint64_t()> ended)
    : slot_bytes_(slot_bytes),
      ended_(std::move(ended)),
      pool_(pool_of<Pool>(device.gpu())),
      reserve_bytes_(next_reserve_bytes()),
      share_(budget_for_reserves.take(reserve_bytes_)),
      demand_(counted(pool_->chunks_wanted, chunks_for(wanted))),
      reserve_(map_pages(reserve_bytes_)),
      pin_(device.gpu().pin(reserve_.get(), reserve_bytes_)) {
  for (size_t i = 0; i < chunks_for(wanted); ++i) {
    const size_t has = pool_->chunks.lock()->size();
    if (has < pool_->chunks_wanted) pool_->grow(device.gpu());
  }
}

// Unpinning waits for whatever copies a failed team has left on the GPU.
PinnedSlots::~PinnedSlots() {
  pin_.reset();
  const auto chunks = pool_->chunks.lock();
  for (Pool::Chunk& each : *chunks) {
    if (each.holder == this) each.holder = nullptr;
  }
}

// A team's own chunks come first, and then those that no team has.
PinnedSlots::Slots PinnedSlots::take(size_t wanted) {
  Slots slots{};
  size_t count = 0;
  const auto chunks = pool_->chunks.lock();
  const auto take_if = [&](auto suits) {
    for (Pool::Chunk& each : *chunks) {
      if (count == wanted || !suits(each.holder)) continue;
      each.holder = this;
      for (size_t at = 0; at < kChunkBytes && count < wanted; at += slot_bytes_)
        slots[count++] = each.pages.get() + at;
    }
  };
  take_if([&](const PinnedSlots* holder) { return holder == this; });
  take_if([&](const PinnedSlots* holder) { return !holder; });
  take_if([&](const PinnedSlots* holder) { return holder && holder != this && holder->is_idle(); });
  if (count < 2) return {};
  ++takers_;
  return slots;
}

}  // namespace tutti
