// The device data of one long send or receive, on its way between the GPU and a network.
//
// Each piece lies in a pinned slot if it can, and the network reads or writes that. The slots are
// the process's, and no op may wait for one that a late peer holds. So a piece that has to wait for
// long, or finds the slots scarce, lies in pageable memory.
//
// One thread at a time works for the network, and one for the GPU.
#pragma once

#include <deque>

#include "core/transport/p2p_op.h"
#include "support/lock.h"
#include "support/os.h"
#include "support/task.h"

namespace tutti {

// The pinned slots of one CUDA context.
class PieceSlots {
 public:
  using Slot = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

  // Before any other call. It does nothing a second time.
  void pin(Gpu& gpu);

  // Null if there is none. The last few are only for a copy that begins at once.
  Slot take(bool for_long);
  bool are_scarce() { return free_.lock()->size() < reserved_; }
  std::byte* on_device(std::byte* slot) const {
    return static_cast<std::byte*>(pin_.get()) + (slot - pages_.get());
  }

 private:
  Lock pinning_;
  size_t reserved_ = 0;
  std::shared_ptr<void> share_;
  Mapping pages_;
  HostRegistration pin_;
  Guarded<std::vector<std::byte*>> free_;
};

// Whoever copies it holds it, as that may outlast a failed op.
struct Piece {
  std::byte* staged() const;
  void page_out();

  Extent user;
  PieceSlots::Slot slot;
  std::unique_ptr<std::byte[]> paged;  // in place of that
  bool is_copied = false;              // down or up
};

class PieceQueue {
 public:
  // Messages are cut at multiples of this, at both ends.
  static constexpr size_t kPieceBytes = 512 * kKiB;

  // With `on_stream`, waits for the GPU have no deadline: earlier work may be holding it up.
  PieceQueue(PieceSlots& slots, std::span<const Message> messages, bool sends, bool on_stream);

  bool sends() const { return sends_; }

  // For the network and each piece in turn: `await_turn`, then `open` gives the place of the data
  // or for it, and `close` ends the oldest that is open. A receiver may skip the first.
  Task await_turn();
  Extent open(Extent user);
  void close();

  // For the GPU. Gives the next piece to copy, or null for now. One for a `kernel` has a slot,
  // and its send does not wait long for a network that has stalled; in a `hurry`, hardly at all.
  std::shared_ptr<Piece> next_copy(bool kernel, bool hurry);
  // After such a piece `is_copied`. True if anything has changed.
  bool collect();
  bool has_begun() { return state_.lock()->has_begun; }
  bool needs_gpu() { return state_.lock()->uncopied > 0; }

  template <class Done>
  Task wait_for_gpu(Done done) {
    return behind_own_work(done, [this] {
      return on_stream_ ? Clock::now().time_since_epoch() / WaitTimer::kInterval
                        : static_cast<int64_t>(state_.lock()->uncopied);
    });
  }

 private:
  struct State {
    // In order: those that have been collected, those being copied, and those that have come.
    std::deque<std::shared_ptr<Piece>> pieces;
    size_t collected = 0;  // of a send; a receive's are dropped
    size_t given = 0;      // to the GPU, with those
    size_t uncopied = 0;   // of the whole op
    bool has_begun = false;
    Clock::time_point drained_at = Clock::now();  // when the latest piece left

    bool has_stalled(Clock::duration length) const { return Clock::now() - drained_at > length; }
  };

  Extent cut_next();
  std::shared_ptr<Piece> next_download(State& state, bool kernel, bool hurry);
  std::shared_ptr<Piece> next_upload(State& state, bool kernel);

  PieceSlots& slots_;
  bool sends_;
  bool on_stream_;
  Guarded<State> state_;
  std::deque<std::shared_ptr<Piece>> arriving_;
  size_t sending_ = 0;  // pieces that are open

  // What a send has yet to download.
  std::span<const Message> messages_;
  Extent rest_;
};

}  // namespace tutti
