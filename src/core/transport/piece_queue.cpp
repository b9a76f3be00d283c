#include "core/transport/piece_queue.h"

#include <bit>

#include "core/transport/copy_server.h"
#include "core/transport/pinned_budget.h"

namespace tutti {
namespace {

constexpr size_t kSlotBytes = PieceQueue::kPieceBytes + CopyServer::kAlignment;
// One for each of the server's blocks, and two for the network.
constexpr size_t kMaxInSlots = CopyServer::kBlocks + 2;
// Longer than a piece takes on any link that is worth overlapping.
constexpr std::chrono::milliseconds kStall{1};
// Servers that waited for ever could fill a small GPU, and keep out one that their peers wait for.
constexpr std::chrono::milliseconds kLongestStall{200};

// 16 for a process's first GPU, and then 4, 2 and 1.
size_t next_slot_count() {
  const size_t left = budget_for_pieces.left() / PieceQueue::kPieceBytes;
  return std::max<size_t>(1, std::bit_floor(left * 2 / 3));
}

std::shared_ptr<Piece> new_piece(Extent user, PieceSlots::Slot slot) {
  auto paged = slot ? nullptr : std::make_unique_for_overwrite<std::byte[]>(user.bytes);
  return std::make_shared<Piece>(Piece{user, std::move(slot), std::move(paged)});
}

}  // namespace

void PieceSlots::pin(Gpu& gpu) {
  const std::scoped_lock lock(pinning_);
  if (pin_) return;
  share_.reset();  // of an attempt that has failed
  const size_t count = next_slot_count();
  reserved_ = divide_up(count, 8);
  share_ = budget_for_pieces.take(count * PieceQueue::kPieceBytes);
  pages_ = map_pages(count * kSlotBytes);
  free_.lock()->reserve(count);
  pin_ = gpu.pin(pages_.get(), count * kSlotBytes);
  for (size_t i = 0; i < count; ++i) free_.lock()->push_back(pages_.get() + i * kSlotBytes);
}

PieceSlots::Slot PieceSlots::take(bool for_long) {
  const auto free = free_.lock();
  if (free->size() <= (for_long ? reserved_ : 0)) return nullptr;
  Slot slot(free->back(), [this](std::byte* same) { free_.lock()->push_back(same); });
  free->pop_back();
  return slot;
}

std::byte* Piece::staged() const {
  return slot ? slot.get() + reinterpret_cast<uintptr_t>(user.data) % CopyServer::kAlignment
              : paged.get();
}

void Piece::page_out() {
  if (!slot) return;
  paged = std::make_unique_for_overwrite<std::byte[]>(user.bytes);
  copy({paged.get(), user.bytes}, staged());
  slot.reset();
}

PieceQueue::PieceQueue(PieceSlots& slots, std::span<const Message> messages, bool sends,
                       bool on_stream)
    : slots_(slots), sends_(sends), on_stream_(on_stream), messages_(messages) {
  const auto state = state_.lock();
  for (const Message& each : messages)
    state->uncopied += each.on_device ? divide_up(each.extent.bytes, kPieceBytes) : 0;
}

// A receive cannot wait for its stream, which may be behind work that needs the sender to go on.
Task PieceQueue::await_turn() {
  return wait_for_gpu([this] {
    const auto state = state_.lock();
    return sends_ ? state->collected > sending_
                  : state->pieces.size() < kMaxInSlots || state->has_stalled(kStall);
  });
}

Extent PieceQueue::open(Extent user) {
  const auto state = state_.lock();
  if (sends_) return {state->pieces[sending_++]->staged(), user.bytes};
  if (state->pieces.empty()) state->drained_at = Clock::now();
  arriving_.push_back(
      new_piece(user, state->pieces.size() < kMaxInSlots ? slots_.take(true) : nullptr));
  return {arriving_.back()->staged(), user.bytes};
}

void PieceQueue::close() {
  const auto state = state_.lock();
  state->has_begun = true;
  if (!sends_) {
    state->pieces.push_back(std::move(arriving_.front()));
    return arriving_.pop_front();
  }
  state->pieces.pop_front();
  --sending_;
  --state->collected;
  --state->given;
  state->drained_at = Clock::now();
}

// Empty once there is no more.
Extent PieceQueue::cut_next() {
  for (; rest_.bytes == 0 && !messages_.empty(); messages_ = messages_.subspan(1)) {
    if (messages_.front().on_device) rest_ = messages_.front().extent;
  }
  return rest_.slice(0, kPieceBytes);
}

std::shared_ptr<Piece> PieceQueue::next_download(State& state, bool kernel, bool hurry) {
  const Extent user = cut_next();
  if (user.bytes == 0) return nullptr;
  if (state.pieces.empty()) state.drained_at = Clock::now();
  const bool overflows = kernel && state.has_stalled(hurry ? kStall : kLongestStall);
  if (state.pieces.size() >= kMaxInSlots && !overflows) return nullptr;
  PieceSlots::Slot slot = slots_.take(!kernel);
  if (kernel && !slot) return nullptr;
  rest_ = rest_.slice(user.bytes, SIZE_MAX);
  return state.pieces.emplace_back(new_piece(user, std::move(slot)));
}

std::shared_ptr<Piece> PieceQueue::next_upload(State& state, bool kernel) {
  if (state.given == state.pieces.size()) return nullptr;
  const std::shared_ptr<Piece>& piece = state.pieces[state.given];
  if (piece->slot || !kernel) return piece;
  piece->slot = slots_.take(false);
  if (!piece->slot) return nullptr;
  copy({piece->staged(), piece->user.bytes}, piece->paged.get());
  piece->paged.reset();
  return piece;
}

std::shared_ptr<Piece> PieceQueue::next_copy(bool kernel, bool hurry) {
  const auto state = state_.lock();
  auto piece = sends_ ? next_download(*state, kernel, hurry) : next_upload(*state, kernel);
  if (piece) ++state->given;
  return piece;
}

bool PieceQueue::collect() {
  const auto state = state_.lock();
  const size_t before = state->uncopied;
  for (; state->collected < state->given && state->pieces[state->collected]->is_copied;
       --state->uncopied) {
    if (sends_) {
      Piece& piece = *state->pieces[state->collected++];
      if (state->collected > kMaxInSlots || slots_.are_scarce()) piece.page_out();
    } else {
      state->pieces.pop_front();
      --state->given;
      state->drained_at = Clock::now();
    }
  }
  return state->uncopied != before;
}

}  // namespace tutti
