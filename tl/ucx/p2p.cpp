// Messages between two ranks, through endpoints that are theirs alone.
#include "core/transport/tag_matcher.h"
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
        endpoints_(worker_options(pair.team),
                   {pair.team.info.rank, pair.team.info.size, &pair.team, pair.peer}) {}

  Endpoints& endpoints() { return endpoints_; }

  Task send(std::span<const Message> messages) override {
    for (const Message& message : messages) {
      const Transfer transfer{peer_, message.extent};
      co_await endpoints_.step(message.header().signature, Transfers(&transfer, 1), Transfers());
    }
  }

  bool has_message() override { return endpoints_.has_message(peer_); }

  Task receive(TagMatcher& matcher) override {
    Header next;
    co_await endpoints_.peek(peer_, next);
    const Transfer transfer{peer_, matcher.place_for(next)};
    co_await endpoints_.step(next.signature, Transfers(), Transfers(&transfer, 1));
  }

  Task close() override { return endpoints_.drain(oob_); }

 private:
  Oob& oob_;
  int peer_;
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
