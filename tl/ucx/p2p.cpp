// Messages between two ranks, through endpoints that are theirs alone.
#include <deque>

#include "core/transport/piece_queue.h"
#include "core/transport/tag_matcher.h"
#include "support/vocabulary.h"
#include "tl/ucx/channel.h"
#include "tl/ucx/devices.h"
#include "tl/ucx/endpoints.h"

namespace tutti::ucx {
namespace {

// One message that goes in pieces. They take two lanes in turn, so that one is on the wire while
// the other's sender hears that it has arrived.
class Pipeline {
 public:
  Pipeline(std::deque<Endpoints>& lanes, int peer, const Message& message, Signature signature,
           bool sends)
      : lanes_(lanes), peer_(peer), message_(message), signature_(signature), sends_(sends) {}

  Task run() {
    return with_cleanup(slide(), [this] { return cancel(); });
  }

 private:
  Task slide() {
    const size_t count = divide_up(message_.extent.bytes, PieceQueue::kPieceBytes);
    for (size_t index = 0; index < count + steps_.size(); ++index) {
      std::optional<Branch>& step = steps_[index % 2];
      if (step) {
        co_await finish(*step);
        step.reset();
        if (message_.pieces) message_.pieces->close();
      }
      if (index >= count) continue;
      Extent piece =
          message_.extent.slice(index * PieceQueue::kPieceBytes, PieceQueue::kPieceBytes);
      if (message_.pieces) {
        Branch turn(message_.pieces->await_turn());
        co_await finish(turn);
        piece = message_.pieces->open(piece);
      }
      step.emplace(move(lanes_[index % 2], {peer_, piece, message_.extent.bytes})).advance();
    }
  }

  Task move(Endpoints& lane, Transfer piece) const {
    co_await lane.step(signature_, Transfers(&piece, sends_ ? 1 : 0),
                       Transfers(&piece, sends_ ? 0 : 1));
  }

  // The steps go on meanwhile.
  Task finish(Branch& awaited) {
    const auto advance = [&] {
      bool moved = awaited.advance();
      for (auto& each : steps_) moved |= each && &*each != &awaited && each->advance();
      return moved;
    };
    while (!awaited.done()) {
      co_await until(awaited.awaited(), advance);
      for (const auto& each : steps_) {
        if (each) each->rethrow();
      }
    }
    awaited.rethrow();
  }

  Task cancel() {
    for (auto& each : steps_) {
      if (!each) continue;
      co_await each->cancel();
    }
  }

  std::deque<Endpoints>& lanes_;
  int peer_;
  const Message& message_;
  Signature signature_;
  bool sends_;
  std::array<std::optional<Branch>, 2> steps_;
};

class UcxP2p final : public HostP2p {
 public:
  explicit UcxP2p(const Pair& pair) : oob_(pair.team.oob), peer_(pair.peer) {}

  Endpoints& add_lane(const TeamView& team) {
    return lanes_.emplace_back(worker_options(team),
                               Endpoints::Members{team.info.rank, team.info.size, &team, peer_});
  }

  bool takes_pieces() const override { return lanes_.size() > 1; }

  Task send(std::span<const Message> messages) override {
    for (const Message& message : messages) {
      const Signature signature = message.header().signature;
      if (is_cut(message)) {
        Pipeline pipeline(lanes_, peer_, message, signature, true);
        co_await pipeline.run();
      } else {
        const Transfer transfer{peer_, message.extent};
        co_await lanes_[0].step(signature, Transfers(&transfer, 1), Transfers());
      }
    }
  }

  bool has_message() override { return lanes_[0].has_message(peer_); }

  Task receive(TagMatcher& matcher) override {
    Header next;
    co_await lanes_[0].peek(peer_, next);
    const Message message = matcher.place_for(next);
    if (is_cut(message)) {
      Pipeline pipeline(lanes_, peer_, message, next.signature, false);
      co_await pipeline.run();
    } else {
      const Transfer transfer{peer_, message.extent};
      co_await lanes_[0].step(next.signature, Transfers(), Transfers(&transfer, 1));
    }
  }

  Task close() override {
    for (Endpoints& each : lanes_) co_await each.drain(oob_);
  }

 private:
  // A message of one piece looks the same on the wire either way.
  bool is_cut(const Message& message) const {
    return message.pieces || (takes_pieces() && message.extent.bytes > PieceQueue::kPieceBytes);
  }

  Oob& oob_;
  int peer_;
  std::deque<Endpoints> lanes_;
};

}  // namespace

// Where either end may be a GPU, both cut their messages alike.
Task open_host_p2p(const Pair& pair, std::unique_ptr<HostP2p>& host_p2p) {
  const bool takes_pieces = pair.route != name_of(TUTTI_MEMORY_HOST) || pair.team.info.mixes_memory;
  auto opened = std::make_unique<UcxP2p>(pair);
  for (int lanes = takes_pieces ? 2 : 1; lanes > 0; --lanes) {
    Endpoints* lane = nullptr;
    const std::function<OobMessage()> start = [&] {
      lane = &opened->add_lane(pair.team);
      return lane->card();
    };
    OobMessage mine;
    co_await attempt_start(pair.team, pair.peer, start, mine);
    OobMessage theirs;
    co_await pair.swap(mine, theirs);
    lane->introduce(pair.peer, theirs);
  }
  host_p2p = std::move(opened);
}

}  // namespace tutti::ucx
