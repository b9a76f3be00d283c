// Messages between two ranks, through a port that is theirs alone.
#include "core/tag_matcher.h"
#include "tl/ucx/channel.h"
#include "tl/ucx/port.h"

namespace tutti::ucx {
namespace {

class PortWire final : public Wire {
 public:
  explicit PortWire(const Pair& pair) : peer_(pair.peer), port_(pair.team, pair.peer, 1) {}

  Port& port() { return port_; }

  Task send(std::span<const Message> messages) override {
    for (const Message& message : messages) {
      const Transfer transfer{peer_, message.extent};
      co_await port_.step(message.header().signature, Transfers(&transfer, 1), Transfers());
    }
  }

  Task receive(TagMatcher& matcher) override {
    Header next;
    co_await port_.peek(peer_, next);
    const Transfer transfer{peer_, matcher.place_for(next)};
    co_await port_.step(next.signature, Transfers(), Transfers(&transfer, 1));
  }

  Task close() override { return port_.drain(); }

 private:
  int peer_;
  Port port_;
};

}  // namespace

Task open_wire(const Pair& pair, std::unique_ptr<Wire>& wire) {
  std::unique_ptr<PortWire> opened;
  const Parcel mine = attempt([&] {
    opened = std::make_unique<PortWire>(pair);
    return opened->port().card();
  });
  Parcel theirs;
  co_await pair.swap(mine, theirs);
  opened->port().introduce(pair.peer, theirs);
  wire = std::move(opened);
}

}  // namespace tutti::ucx
