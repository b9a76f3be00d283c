#include "tl/shm/channel.h"

#include <bit>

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
// Of a call whose data flows one way.
constexpr size_t kPieces = 8;

}  // namespace

ShmChannel::ShmChannel(int rank, int size, Mapping segment, bool runs_ahead)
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
  if (runs_ahead) rings_.emplace(rank, size, segment_.get() + size * part_bytes(size));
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

// Where data flows one way, short pieces let the two copies overlap.
inline ShmChannel::Step ShmChannel::first_step(const Exchange& exchange,
                                               std::optional<size_t> output_bytes) const {
  Step step{exchange, exchange.signature, 0, piece_};
  step.signature.protocol = exchange.continues ? 1 : 0;
  size_t received = 0;
  for (int rank = 0; rank < size_; ++rank) {
    step.longest =
        std::max({step.longest, exchange.sends[rank].bytes, exchange.receives[rank].bytes});
    step.has_one_send &= exchange.sends[rank] == exchange.sends[0];
    received += exchange.receives[rank].bytes;
  }
  step.bypasses_caches = output_bytes.value_or(received) > kMaxCachedOutput;
  if (step.longest > kShortExtent && contains(kRooted & ~kOpenEnded, step.signature.collective))
    step.most = std::min(piece_, std::max(kShortExtent, std::bit_floor(step.longest / kPieces)));
  return step;
}

[[gnu::flatten]] ShmChannel::PeerFifos* ShmChannel::post_pieces(const Step& step) {
  const std::vector<Extent>& sends = step.exchange.sends;
  for (PeerFifos& peer : peers_) {
    if (step.involves(sends[peer.rank]) && !peer.to.has_room()) return &peer;
  }
  const Extent kept = sends[rank_].slice(step.at, step.most);
  const bool spreads = size_ > 2 && step.has_one_send && kept.bytes > Slot::kSmall;
  const uint8_t place = spreads ? put_in_common(kept) : Slot::kHere;
  for (PeerFifos& peer : peers_) {
    const Extent whole = sends[peer.rank];
    if (!step.involves(whole)) continue;
    peer.to.post({step.signature, whole.bytes}, whole.slice(step.at, step.most),
                 peer.from.receipt(), place);
  }
  if (step.longest > Slot::kSmall && step.longest <= std::min(kShortExtent, piece_))
    claim_next_slots(step.exchange, spreads);
  inputs_[rank_] = kept.data;
  if (!step.exchange.reduction)
    step.deliver(step.exchange.receives[rank_].slice(step.at, step.most), kept.data);
  return nullptr;
}

// From the last peer back, which is the first to have posted to this rank. Lengths always come from
// this rank's own call, and any place is within the FIFO, so a peer cannot cause a read or write
// past a buffer.
[[gnu::flatten]] ShmChannel::PeerFifos* ShmChannel::take_pieces(const Step& step, PeerFifos* from) {
  const Exchange& exchange = step.exchange;
  for (size_t left = from ? from - peers_.data() + 1 : peers_.size(); left > 0; --left) {
    PeerFifos& peer = peers_[left - 1];
    const Extent whole = exchange.receives[peer.rank];
    if (!step.involves(whole)) continue;
    if (!peer.from.has_piece()) return &peer;
    Slot& slot = peer.from.slot();
    const Header expected{step.signature, whole.bytes};
    if (!is_same(slot.header, expected)) throw Mismatch(rank_, expected, peer.rank, slot.header);
    peer.to.take_receipt(slot.receipt);
    const Extent part = whole.slice(step.at, step.most);
    const std::byte* const data =
        (slot.place == Slot::kHere ? slot : peer.common.slot(slot.place)).data(part.bytes);
    if (exchange.reduction) {
      inputs_[peer.rank] = data;
      if (part.bytes > Slot::kSmall) fetch_to_read(data, std::min(part.bytes, kFetchedAhead));
    } else {
      step.deliver(part, data);
      peer.from.free();
    }
  }
  if (!exchange.reduction || !step.involves(exchange.receives[rank_])) return nullptr;
  const Extent own = exchange.receives[rank_].slice(step.at, step.most);
  host_reduce(*exchange.reduction, inputs_, own.data, own.bytes);
  for (PeerFifos& peer : peers_) peer.from.free();
  return nullptr;
}

// The peer may be running ahead, in another call.
inline bool ShmChannel::waits_in_vain() {
  if (rings_) rings_->poll();
  return false;
}

// Each step sends one piece to every peer and then takes one from every peer. A send waits only
// for a piece of an earlier step to be taken, so no cycle of waits can form. The first step of a
// collective involves all pairs, with data or without, so that they compare signatures.
Task ShmChannel::run(const Exchange& exchange, std::optional<size_t> output_bytes) {
  Step step = first_step(exchange, output_bytes);
  if (rings_ && !exchange.continues) rings_->count_call();
  for (; step.at == 0 || step.at < step.longest; step.at += step.most) {
    PeerFifos* peer = nullptr;
    while ((peer = post_pieces(step))) {
      co_await until(peer->rank, [peer] { return peer->to.has_room(); });
    }
    while ((peer = take_pieces(step, peer))) {
      co_await until(peer->rank,
                     [this, peer] { return peer->from.has_piece() || waits_in_vain(); });
    }
  }
  if (rings_) rings_->end_call();
}

Task ShmChannel::close() {
  if (rings_) rings_->check_all_is_taken();
  co_return;
}

Task run_ahead(Channel& channel, const Exchange& exchange) {
  return static_cast<ShmChannel&>(channel).run_ahead(exchange);
}

Task pairwise(Channel& channel, const Exchange& exchange) {
  return static_cast<ShmChannel&>(channel).run(exchange);
}

// A team that makes only short calls touches a few pages of its segment, and pays for no more. A
// page lies on the NUMA node of the rank that touches it first, which is one of its FIFO's two.
Task open_channel(const TeamView& team, std::unique_ptr<Channel>& channel) {
  const int rank = team.info.rank;
  const size_t part = ShmChannel::part_bytes(team.info.size);
  const size_t rings = team.info.runs_ahead ? Rings::part_bytes(team.info.size) : 0;
  const size_t bytes = team.info.size * (part + rings);
  const OobMessage mine = attempt([&] {
    return OobMessage{.descriptor = rank == 0 ? create_sparse_segment(bytes) : Descriptor()};
  });
  std::vector<OobMessage> all;
  co_await team.oob.gather("shared memory", mine, all);
  const OobMessage mapped = attempt([&] {
    const Descriptor& segment = (rank == 0 ? mine : all[0]).received_descriptor();
    if (kernel_may_refuse_pages()) reserve_pages(segment, rank * (part + rings), part + rings);
    auto fifos = std::make_unique<ShmChannel>(rank, team.info.size, map_segment(segment, bytes),
                                              team.info.runs_ahead);
    if (rank == 0) fifos->offers().log = &team.info.log;
    channel = std::move(fifos);
  });
  co_await team.oob.agree("shared memory", mapped);
}

}  // namespace tutti::shm
