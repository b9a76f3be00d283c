#include "tl/shm/channel.h"

#include <ranges>

#include "core/ops/caches.h"
#include "core/ops/mismatch.h"
#include "support/sparse_segment.h"

namespace tutti::shm {
namespace {

// Up to this size, a call's time goes in passing lines between cores one after another.
constexpr size_t kShortExtent = 16 * kKiB;
// Of each peer's piece. A reduction would otherwise wait for one after another.
constexpr size_t kFetchedAhead = kKiB;
// An output beyond this would not stay in a core's share of the caches anyway.
constexpr size_t kMaxCachedOutput = 4 * kMiB;

bool has_one_send(const Exchange& exchange) {
  return std::ranges::count(exchange.sends, exchange.sends[0]) == std::ssize(exchange.sends);
}

}  // namespace

ShmChannel::ShmChannel(int rank, int size, Mapping segment)
    : rank_(rank),
      size_(size),
      segment_(std::move(segment)),
      piece_(Fifo::piece_bytes(size_)),
      common_(fifo(rank, rank)),
      inputs_(size_),
      offers_(size_) {
  for (int distance = 1; distance < size_; ++distance) {
    const int peer = (rank + distance) % size_;
    peers_.push_back({peer, fifo(rank, peer), fifo(peer, rank), fifo(peer, peer)});
  }
}

Fifo ShmChannel::fifo(int from, int to) const {
  return {segment_.get() + (to * size_ + from) * Fifo::bytes(piece_), piece_};
}

// Each such piece also takes a slot in every FIFO, so there is room here if there is in all those.
uint8_t ShmChannel::put_in_common(Extent piece) {
  const uint8_t place = next_place_++ % Fifo::kSlots;
  copy({common_.slot(place).data(piece.bytes), piece.bytes}, piece.data);
  return place;
}

// For a next call like this one, while this one waits for its peers.
void ShmChannel::claim_next_slots(const Exchange& exchange, bool in_common) const {
  const auto claim = [](Slot& slot, size_t bytes) {
    if (bytes > Slot::kSmall) fetch_to_write(slot.data(bytes), bytes);
  };
  if (in_common) return claim(common_.slot(next_place_), exchange.sends[0].bytes);
  for (const PeerFifos& peer : peers_) {
    const size_t bytes = exchange.sends[peer.rank].bytes;
    if (peer.to.wants_lines(bytes)) claim(peer.to.slot(), bytes);
  }
}

// Lengths always come from this rank's own call, and any place is within the FIFO, so a peer cannot
// cause a read or write past a buffer.
const std::byte* ShmChannel::piece_from(PeerFifos& peer, const Header& expected,
                                        size_t bytes) const {
  Slot& slot = peer.from.slot();
  if (slot.header != expected) throw Mismatch(rank_, expected, peer.rank, slot.header);
  peer.to.take_receipt(slot.receipt);
  return (slot.place == Slot::kHere ? slot : peer.common.slot(slot.place)).data(bytes);
}

// Each step sends one piece to every peer and then takes one from every peer. A send waits only
// for a piece of an earlier step to be taken, so no cycle of waits can form. The first step of a
// collective involves all pairs, with data or without, so that they compare signatures.
Task ShmChannel::run(const Exchange& exchange, size_t output_bytes) {
  Signature signature = exchange.signature;
  signature.protocol = exchange.continues ? 1 : 0;
  const size_t longest = exchange.longest();
  const bool spreads = size_ > 2 && longest > Slot::kSmall && has_one_send(exchange);
  const auto deliver = [&](Extent to, const std::byte* from) {
    output_bytes > kMaxCachedOutput ? copy_past_caches(to, from) : copy(to, from);
  };
  for (size_t at = 0; at == 0 || at < longest; at += piece_) {
    const auto involves = [&](Extent whole) {
      return at < whole.bytes || (at == 0 && !exchange.continues);
    };
    const Extent kept = exchange.sends[rank_].slice(at, piece_);
    uint8_t place = Slot::kHere;
    if (spreads && kept.bytes > Slot::kSmall) {
      for (PeerFifos& peer : peers_) {
        co_await until(peer.rank, [&] { return peer.to.has_room(); });
      }
      place = put_in_common(kept);
    }
    for (PeerFifos& peer : peers_) {
      const Extent whole = exchange.sends[peer.rank];
      if (!involves(whole)) continue;
      co_await until(peer.rank, [&] { return peer.to.has_room(); });
      peer.to.post({signature, whole.bytes}, whole.slice(at, piece_), peer.from.receipt(), place);
    }
    if (longest > Slot::kSmall && longest <= std::min(kShortExtent, piece_))
      claim_next_slots(exchange, spreads);

    const Extent own = exchange.receives[rank_].slice(at, piece_);
    inputs_[rank_] = kept.data;
    if (!exchange.reduction) deliver(own, kept.data);
    for (PeerFifos& peer : peers_ | std::views::reverse) {
      const Extent whole = exchange.receives[peer.rank];
      if (!involves(whole)) continue;
      co_await until(peer.rank, [&] { return peer.from.has_piece(); });
      const Extent part = whole.slice(at, piece_);
      inputs_[peer.rank] = piece_from(peer, {signature, whole.bytes}, part.bytes);
      if (exchange.reduction) {
        fetch_to_read(inputs_[peer.rank], std::min(part.bytes, kFetchedAhead));
      } else {
        deliver(part, inputs_[peer.rank]);
        peer.from.free();
      }
    }

    if (!exchange.reduction || !involves(exchange.receives[rank_])) continue;
    host_reduce(*exchange.reduction, inputs_, own.data, own.bytes);
    for (PeerFifos& peer : peers_) peer.from.free();
  }
}

Task ShmChannel::run(const Exchange& exchange) {
  size_t output_bytes = 0;
  for (const Extent each : exchange.receives) output_bytes += each.bytes;
  return run(exchange, output_bytes);
}

Task pairwise(Channel& channel, const Exchange& exchange) {
  return static_cast<ShmChannel&>(channel).run(exchange);
}

// A team that makes only short calls touches a few pages of its segment, and pays for no more. A
// page lies on the NUMA node of the rank that touches it first, which is one of its FIFO's two.
Task open_channel(const TeamView& team, std::unique_ptr<Channel>& channel) {
  const int rank = team.info.rank;
  const size_t part = ShmChannel::part_bytes(team.info.size);
  const size_t bytes = team.info.size * part;
  const OobMessage mine = attempt([&] {
    return OobMessage{.descriptor = rank == 0 ? create_sparse_segment(bytes) : Descriptor()};
  });
  std::vector<OobMessage> all;
  co_await team.oob.gather("shared memory", mine, all);
  const OobMessage mapped = attempt([&] {
    const Descriptor& segment = (rank == 0 ? mine : all[0]).received_descriptor();
    if (kernel_may_refuse_pages()) reserve_pages(segment, rank * part, part);
    auto fifos = std::make_unique<ShmChannel>(rank, team.info.size, map_segment(segment, bytes));
    if (rank == 0) fifos->offers().log = &team.info.log;
    channel = std::move(fifos);
  });
  co_await team.oob.agree("shared memory", mapped);
}

}  // namespace tutti::shm
