// Messages between two ranks, through endpoints that are theirs alone.
#include "core/transport/piece_queue.h"
#include "core/transport/tag_matcher.h"
#include "support/vocabulary.h"
#include "tl/ucx/channel.h"
#include "tl/ucx/devices.h"
#include "tl/ucx/endpoints.h"

namespace tutti::ucx {
namespace {

class UcxP2p final : public HostP2p {
 public:
  explicit UcxP2p(const Pair& pair)
      : oob_(pair.team.oob),
        peer_(pair.peer),
        takes_pieces_(pair.route != name_of(TUTTI_MEMORY_HOST) || pair.team.info.mixes_memory),
        endpoints_(worker_options(pair.team),
                   {pair.team.info.rank, pair.team.info.size, &pair.team, pair.peer}) {}

  Endpoints& endpoints() { return endpoints_; }

  bool takes_pieces() const override { return takes_pieces_; }

  Task send(std::span<const Message> messages) override {
    for (const Message& message : messages)
      co_await move(message, message.header().signature, true);
  }

  bool has_message() override { return endpoints_.has_message(peer_); }

  Task receive(TagMatcher& matcher) override {
    Header next;
    co_await endpoints_.peek(peer_, next);
    const Message place = matcher.place_for(next);
    co_await move(place, next.signature, false);
  }

  Task close() override { return endpoints_.drain(oob_); }

 private:
  // Where either end may be a GPU, both cut a message alike.
  Task move(const Message& message, Signature signature, bool sends) {
    const size_t bytes = message.extent.bytes;
    const size_t most = takes_pieces_ ? PieceQueue::kPieceBytes : std::max<size_t>(bytes, 1);
    for (size_t at = 0; at == 0 || at < bytes; at += most) {
      Transfer piece{peer_, message.extent.slice(at, most), bytes};
      if (message.pieces) {
        co_await message.pieces->await_turn();
        piece.extent = message.pieces->open(piece.extent);
      }
      const Transfers out(&piece, sends ? 1 : 0);
      const Transfers in(&piece, sends ? 0 : 1);
      co_await endpoints_.step(signature, out, in);
      if (message.pieces) message.pieces->close();
    }
  }

  Oob& oob_;
  int peer_;
  bool takes_pieces_;
  Endpoints endpoints_;
};

}  // namespace

Task open_host_p2p(const Pair& pair, std::unique_ptr<HostP2p>& host_p2p) {
  std::unique_ptr<UcxP2p> opened;
  const std::function<OobMessage()> start = [&] {
    opened = std::make_unique<UcxP2p>(pair);
    return opened->endpoints().card();
  };
  OobMessage mine;
  co_await attempt_start(pair.team, pair.peer, start, mine);
  OobMessage theirs;
  co_await pair.swap(mine, theirs);
  opened->endpoints().introduce(pair.peer, theirs);
  host_p2p = std::move(opened);
}

}  // namespace tutti::ucx
