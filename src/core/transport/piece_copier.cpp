#include "core/transport/piece_copier.h"

#include "core/progress/own_stream.h"
#include "core/transport/pinned_budget.h"
#include "core/transport/transport.h"

namespace tutti {

void PieceCopier::prepare() {
  const std::scoped_lock lock(preparing_);
  if (is_prepared_) return;
  Gpu& gpu = team_.device.p2p_gpu();
  slots_ = pool_of<PieceSlots>(gpu);
  slots_->pin(gpu);
  copied_ = gpu.event();
  pin_ = gpu.pin(&shared_, sizeof shared_);
  is_prepared_ = true;
}

Task PieceCopier::copy_on_own_stream(PieceQueue& pieces) {
  return with_cleanup(copy_in_batches(pieces), [this] { return drop_batch(); });
}

// Copies that have yet to end keep their slots.
Task PieceCopier::drop_batch() {
  const Clock::time_point limit = Clock::now() + kDrainTime;
  co_await drain_stream(team_.device.p2p_gpu(), limit);
  if (Clock::now() <= limit) batch_.clear();
}

Task PieceCopier::copy_in_batches(PieceQueue& pieces) {
  constexpr size_t kBatch = 2;
  Gpu& gpu = team_.device.p2p_gpu();
  const auto fill_batch = [&] {
    while (batch_.size() < kBatch) {
      std::shared_ptr<Piece> piece = pieces.next_copy(/*kernel=*/false, /*hurry=*/false);
      if (!piece) break;
      batch_.push_back(std::move(piece));
    }
    return !batch_.empty();
  };
  while (pieces.needs_gpu()) {
    co_await until(kOwnWork, fill_batch);
    for (const auto& each : batch_) {
      const auto [user, bytes] = each->user;
      pieces.sends() ? gpu.copy(gpu.stream(), each->staged(), user, bytes)
                     : gpu.upload(gpu.stream(), user, each->staged(), bytes);
    }
    copied_->record(gpu.stream());
    co_await until(kOwnWork, [&] { return copied_->reached(); });
    for (const auto& each : batch_) each->is_copied = true;
    batch_.clear();
    pieces.collect();
  }
}

void PieceCopier::launch(tutti_stream_t stream, bool sends, bool is_in_a_hurry) {
  Shared& on_device = *static_cast<Shared*>(pin_.get());
  const StreamMemOp gate{StreamMemOp::wait, &on_device.gate, 1};
  if (!sends) team_.device.p2p_gpu().signal(stream, {&gate, 1});
  team_.info.platform.launch_copy_server(
      team_, stream, {team_.device.status_on_device(), on_device.mailboxes, is_in_a_hurry});
}

Task PieceCopier::serve(PieceQueue& pieces, uint64_t start, Task network) {
  const auto leave = [](PieceCopier* self) {
    std::erase(self->at_work_, self);
    self->pieces_ = nullptr;
  };
  const std::unique_ptr<PieceCopier, decltype(leave)> at_work(this, leave);
  pieces_ = &pieces;
  start_ = start;
  at_work_.push_back(this);
  co_await network;
  co_await pieces.wait_for_gpu([&] { return std::ranges::all_of(blocks_, &Block::is_dismissed); });
  blocks_ = {};
  std::atomic_ref(shared_.gate).store(0, std::memory_order_relaxed);
}

CopyServer::Mailbox::State PieceCopier::look_at(int block) {
  Mailbox& mailbox = shared_.mailboxes[block];
  std::shared_ptr<Piece>& piece = blocks_[block].piece;
  if (std::atomic_ref(mailbox.has_given_up).load(std::memory_order_acquire) != 0) {
    piece.reset();
    return Mailbox::busy;
  }
  const uint64_t state = std::atomic_ref(mailbox.state).load(std::memory_order_acquire);
  if (state != Mailbox::busy && piece) std::exchange(piece, nullptr)->is_copied = true;
  return static_cast<Mailbox::State>(state);
}

void PieceCopier::order(int block, uint64_t bytes) {
  Mailbox& mailbox = shared_.mailboxes[block];
  std::atomic_ref(mailbox.state).store(Mailbox::busy, std::memory_order_relaxed);
  std::atomic_ref(mailbox.bytes).store(bytes, std::memory_order_release);
}

bool PieceCopier::give_work(int block, bool is_in_a_hurry) {
  for (size_t tries = 0; tries < at_work_.size(); ++tries) {
    const PieceCopier& other = *at_work_[++turn_ % at_work_.size()];
    if (other.start_ != start_) continue;
    std::shared_ptr<Piece>& piece = blocks_[block].piece;
    piece = other.pieces_->next_copy(/*kernel=*/true, is_in_a_hurry && &other == this);
    if (!piece) continue;
    const auto user = reinterpret_cast<uintptr_t>(piece->user.data);
    const auto staged = reinterpret_cast<uintptr_t>(slots_->on_device(piece->staged()));
    Mailbox& mailbox = shared_.mailboxes[block];
    std::atomic_ref(mailbox.to).store(other.pieces_->sends() ? staged : user);
    std::atomic_ref(mailbox.from).store(other.pieces_->sends() ? user : staged);
    order(block, piece->user.bytes);
    return true;
  }
  return false;
}

Urgency PieceCopier::progress() {
  if (!is_prepared_) return Urgency::nothing;
  std::array<Mailbox::State, CopyServer::kBlocks> states{};
  for (int block = 0; block < CopyServer::kBlocks; ++block) states[block] = look_at(block);
  if (!pieces_ || team_.status.failed()) return Urgency::nothing;
  bool moved = pieces_->collect();
  if (pieces_->has_begun()) open_gate();
  for (int block = 0; block < CopyServer::kBlocks; ++block) {
    if (states[block] == Mailbox::busy) continue;
    if (pieces_->needs_gpu()) {
      moved |= give_work(block, states[block] == Mailbox::idle_in_a_hurry);
    } else {
      order(block, Mailbox::kDismissal);
      moved = blocks_[block].is_dismissed = true;
    }
  }
  return moved ? Urgency::spin : Urgency::poll;
}

}  // namespace tutti
