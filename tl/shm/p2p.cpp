// Messages between two ranks, through a FIFO each way that is theirs alone.
#include "core/transport/tag_matcher.h"
#include "tl/shm/channel.h"

namespace tutti::shm {
namespace {

constexpr size_t kPiece = 64 * kKiB;

class ShmP2p final : public HostP2p {
 public:
  ShmP2p(const Pair& pair, Mapping own, Mapping theirs)
      : peer_(pair.peer), own_(std::move(own)), theirs_(std::move(theirs)) {}

  Task send(std::span<const Message> messages) override {
    for (const Message& message : messages) {
      for (size_t at = 0; at == 0 || at < message.extent.bytes; at += kPiece) {
        // A receiver that has begun has freed one of these slots.
        co_await until({peer_, at <= Fifo::kSlots * kPiece}, [&] { return to_.has_room(); });
        to_.post(message.header(), message.extent.slice(at, kPiece));
      }
    }
  }

  bool has_message() override { return from_.has_piece(); }

  Task receive(TagMatcher& matcher) override {
    co_await until(arrival_of(peer_), [&] { return from_.has_piece(); });
    const Extent whole = matcher.place_for(from_.slot().header).extent;
    for (size_t at = 0; at == 0 || at < whole.bytes; at += kPiece) {
      co_await until(peer_, [&] { return from_.has_piece(); });
      const Extent piece = whole.slice(at, kPiece);
      copy(piece, from_.slot().data(piece.bytes));
      from_.free();
    }
  }

 private:
  int peer_;
  Mapping own_;
  Mapping theirs_;
  Fifo from_{own_.get(), kPiece};
  Fifo to_{theirs_.get(), kPiece};
};

}  // namespace

Task open_host_p2p(const Pair& pair, std::unique_ptr<HostP2p>& host_p2p) {
  const size_t bytes = Fifo::bytes(kPiece);
  const OobMessage mine = attempt([&] { return OobMessage{.descriptor = create_segment(bytes)}; });
  OobMessage theirs;
  co_await pair.swap(mine, theirs);
  const OobMessage mapped = attempt([&] {
    host_p2p = std::make_unique<ShmP2p>(pair, map_segment(mine.descriptor, bytes),
                                        map_segment(theirs.received_descriptor(), bytes));
  });
  co_await pair.swap(mapped, theirs);
}

}  // namespace tutti::shm
