#include "tl/shm/channel.h"

#include <bit>

#include "core/ops/caches.h"
#include "core/ops/mismatch.h"
#include "core/ops/uneven_call.h"
#include "support/lock.h"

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
// Of such a call whose ranks know no length in common.
constexpr size_t kUnevenPiece = 32 * kKiB;
// Of two ranks' allgather, whose own block is then copied while it is still in the cache.
constexpr size_t kPairsPiece = 64 * kKiB;

}  // namespace

ShmChannel::ShmChannel(int rank, int size, Segment segment, bool runs_ahead)
    : rank_(rank),
      size_(size),
      segment_(std::move(segment)),
      piece_(Fifo::piece_bytes(size_)),
      common_(fifo(rank, rank)),
      inputs_(size_),
      ballots_(runs_ahead ? size_ : 0),
      offers_(size_) {
  for (int distance = 1; distance < size_; ++distance) {
    const int peer = (rank + distance) % size_;
    peers_.push_back({peer, fifo(rank, peer), fifo(peer, rank), fifo(peer, peer)});
  }
  if (runs_ahead) rings_.emplace(rank, size, segment_.get() + size * part_bytes(size));
  if (!segment_.was_used()) return;
  // Each rank clears its own part, before any may write to it.
  for (int from = 0; from < size; ++from) fifo(from, rank).clear();
  if (rings_) rings_->clear();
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

// Moves the piece from `at` on of every extent.
struct ShmChannel::Step {
  // Where data flows one way, short pieces let the two copies overlap. The ranks have to agree
  // on them, and have the same longest extent only in a whole call.
  Step(const Exchange& exchange, size_t piece, std::optional<size_t> output_bytes)
      : exchange(exchange), signature(exchange.signature), most(piece) {
    signature.protocol = exchange.continues ? 1 : 0;
    size_t received = 0;
    for (size_t rank = 0; rank < exchange.sends.size(); ++rank) {
      longest = std::max({longest, exchange.sends[rank].bytes, exchange.receives[rank].bytes});
      has_one_send &= exchange.sends[rank] == exchange.sends[0];
      received += exchange.receives[rank].bytes;
    }
    bypasses_caches = output_bytes.value_or(received) > kMaxCachedOutput;
    if (output_bytes) return;
    if (exchange.sends.size() == 2 && signature.collective == TUTTI_ALLGATHER)
      most = std::min(piece, kPairsPiece);
    if (!contains(kRooted, signature.collective)) return;
    most = std::min(piece, contains(kOpenEnded, signature.collective)
                               ? kUnevenPiece
                               : std::max(kShortExtent, std::bit_floor(longest / kPieces)));
  }

  Extent send(int rank) const { return exchange.sends[rank]; }
  Extent receive(int rank) const { return exchange.receives[rank]; }
  const std::optional<ReduceSpec>& reduction() const { return exchange.reduction; }
  bool is_first() const { return at == 0 && !exchange.continues; }
  bool involves(Extent whole) const { return at < whole.bytes || is_first(); }
  Extent piece_of(Extent whole) const { return whole.slice(at, most); }
  void deliver(Extent to, const std::byte* from) const {
    bypasses_caches ? copy_past_caches(to, from) : copy(to, from);
  }

  const Exchange& exchange;
  Signature signature;
  size_t at = 0;
  size_t most;
  size_t longest = 0;
  bool has_one_send = true;
  bool bypasses_caches = false;
};

// The same for a call that takes no other.
template <class Read>
struct ShmChannel::OnlyStep {
  Extent send(int rank) const { return call.send(rank); }
  Extent receive(int rank) const { return call.receive(rank); }
  const std::optional<ReduceSpec>& reduction() const { return call.key.reduction; }
  static bool involves(Extent /*whole*/) { return true; }
  static Extent piece_of(Extent whole) { return whole; }
  static void deliver(Extent to, const std::byte* from) { copy(to, from); }

  const Read& call;
  bool has_one_send;
  const Signature& signature = call.signature;
  size_t longest = call.longest;
};

// For a next call like this one, while this one waits for its peers.
template <class AnyStep>
void ShmChannel::claim_next_slots(const AnyStep& step, bool in_common) const {
  const auto claim = [](Slot& slot, size_t bytes) {
    if (bytes > Slot::kSmall) fetch_to_write(slot.data(bytes), bytes);
  };
  if (in_common) return claim(common_.slot(next_place_), step.send(0).bytes);
  for (const PeerFifos& peer : peers_) {
    const size_t bytes = step.send(peer.rank).bytes;
    if (peer.to.wants_lines(bytes)) claim(peer.to.slot(), bytes);
  }
}

template <class AnyStep>
[[gnu::flatten]] ShmChannel::PeerFifos* ShmChannel::post_pieces(const AnyStep& step) {
  for (PeerFifos& peer : peers_) {
    if (step.involves(step.send(peer.rank)) && !peer.to.has_room()) return &peer;
  }
  const Extent kept = step.piece_of(step.send(rank_));
  const bool spreads = size_ > 2 && step.has_one_send && kept.bytes > Slot::kSmall;
  const uint8_t place = spreads ? put_in_common(kept) : Slot::kHere;
  for (PeerFifos& peer : peers_) {
    const Extent whole = step.send(peer.rank);
    if (!step.involves(whole)) continue;
    peer.to.post({step.signature, whole.bytes}, step.piece_of(whole), peer.from.receipt(), place);
  }
  if (step.longest > Slot::kSmall && step.longest <= std::min(kShortExtent, piece_))
    claim_next_slots(step, spreads);
  inputs_[rank_] = kept.data;
  if (!step.reduction()) step.deliver(step.piece_of(step.receive(rank_)), kept.data);
  return nullptr;
}

// From the last peer back, which is the first to have posted to this rank. Lengths always come from
// this rank's own call, and any place is within the FIFO, so a peer cannot cause a read or write
// past a buffer.
template <class AnyStep>
[[gnu::flatten]] ShmChannel::PeerFifos* ShmChannel::take_pieces(const AnyStep& step,
                                                                PeerFifos* from) {
  for (PeerFifos* next = from ? from + 1 : peers_.data() + peers_.size(); next != peers_.data();) {
    PeerFifos& peer = *--next;
    const Extent whole = step.receive(peer.rank);
    if (!step.involves(whole)) continue;
    if (!peer.from.has_piece()) return &peer;
    Slot& slot = peer.from.slot();
    const Header expected{step.signature, whole.bytes};
    if (!is_same(slot.header, expected)) throw Mismatch(rank_, expected, peer.rank, slot.header);
    peer.to.take_receipt(slot.receipt);
    const Extent part = step.piece_of(whole);
    const std::byte* const data =
        (slot.place == Slot::kHere ? slot : peer.common.slot(slot.place)).data(part.bytes);
    if (step.reduction()) {
      inputs_[peer.rank] = data;
      if (part.bytes > Slot::kSmall) fetch_to_read(data, std::min(part.bytes, kFetchedAhead));
    } else {
      step.deliver(part, data);
      peer.from.free();
    }
  }
  if (!step.reduction() || !step.involves(step.receive(rank_))) return nullptr;
  const Extent own = step.piece_of(step.receive(rank_));
  host_reduce(*step.reduction(), inputs_, own.data, own.bytes);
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
  Step step(exchange, piece_, output_bytes);
  PeerFifos* peer = std::exchange(awaited_, nullptr);
  const bool was_posted = posted_ > 0;
  posted_ -= was_posted ? 1 : 0;
  if (rings_ && !exchange.continues && !was_posted) rings_->count_call();
  for (; step.at == 0 || step.at < step.longest; step.at += step.most) {
    const bool is_first = step.at == 0 && !exchange.continues;
    while (!(was_posted && step.at == 0) && (peer = post_pieces(step))) {
      co_await until({peer->rank, is_first}, [peer] { return peer->to.has_room(); });
    }
    while ((peer = take_pieces(step, peer))) {
      co_await until({peer->rank, is_first},
                     [this, peer] { return peer->from.has_piece() || waits_in_vain(); });
    }
  }
  if (rings_) rings_->end_call();
}

template <class Read>
inline bool ShmChannel::run_only_step(const OnlyStep<Read>& step, int polls) {
  if (step.longest > std::min(kShortExtent, piece_) || post_pieces(step)) return false;
  if (rings_) rings_->count_call();
  while ((awaited_ = take_pieces(step, awaited_))) {
    for (; !awaited_->from.has_piece(); relax()) {
      if (polls-- > 0) continue;
      posted_ = 1;
      return false;
    }
  }
  if (rings_) rings_->end_call();
  return true;
}

// Posts the pieces of both of RunAhead's steps before it waits. It takes them only if all of them
// are there, and all ranks are on the host.
[[gnu::flatten]] bool ShmChannel::run_behind_ballots(const UnevenCall& call, int polls) {
  if (call.longest > std::min(LengthBallot::kMaxEagerBytes, piece_) ||
      !std::ranges::all_of(peers_, [](PeerFifos& peer) { return peer.to.has_room(2); }))
    return false;
  const Header of_ballots{step_of(call.signature, TUTTI_ALLTOALL, 0, TUTTI_SUM),
                          sizeof(LengthBallot)};
  Signature continued = call.signature;
  continued.protocol = 1;
  for (PeerFifos& peer : peers_) {
    const Extent block = call.send(peer.rank);
    LengthBallot ballot{kHostMemory, block.bytes};
    peer.to.post(of_ballots, extent_of(ballot), peer.from.receipt());
    if (block.bytes > 0) peer.to.post({continued, block.bytes}, block, peer.from.receipt());
  }
  rings_->count_call();
  posted_ = 2;
  copy(call.receive(rank_), call.send(rank_).data);

  const auto has_piece = [&](const Fifo& from, uint32_t behind, const Header& expected) {
    for (; !from.has_piece(behind); relax()) {
      if (polls-- == 0) return false;
    }
    const Slot& slot = from.slot_behind(behind);
    return is_same(slot.header, expected) && slot.place == Slot::kHere;
  };
  for (const PeerFifos& peer : peers_) {
    if (!has_piece(peer.from, 0, of_ballots)) return false;
    LengthBallot& ballot = ballots_[peer.rank];
    copy(extent_of(ballot), peer.from.slot().small);
    if ((ballot.kinds & ~set_of(TUTTI_MEMORY_DETECT, TUTTI_MEMORY_HOST)) != 0 ||
        ballot.bytes > call.receive(peer.rank).bytes ||
        (ballot.bytes > 0 && !has_piece(peer.from, 1, {continued, ballot.bytes})))
      return false;
  }
  for (PeerFifos& peer : peers_) {
    const size_t bytes = ballots_[peer.rank].bytes;
    peer.to.take_receipt(peer.from.slot().receipt);
    peer.from.free();
    if (bytes == 0) continue;
    copy({call.receive(peer.rank).data, bytes}, peer.from.slot().data(bytes));
    peer.from.free();
  }
  posted_ = 0;
  rings_->end_call();
  return true;
}

inline bool ShmChannel::run_short(const EvenCall& call, int polls) {
  if (call.key.runs_ahead) return rings_->run_short(call, polls);
  return run_only_step<EvenCall>({call, call.sends.stride == 0 && call.sends.only < 0}, polls);
}

inline bool ShmChannel::run_uneven(const UnevenCall& call, int polls) {
  if (call.key.runs_ahead) return call.takes_less && rings_->run_uneven(call, polls);
  if (call.takes_less && call.key.collective == TUTTI_ALLTOALLV)
    return run_behind_ballots(call, polls);
  return run_only_step<UnevenCall>({call, !call.sends.divided && call.sends.only < 0}, polls);
}

bool run_short(Channel& channel, const EvenCall& call, int polls) {
  return static_cast<ShmChannel&>(channel).run_short(call, polls);
}

bool run_uneven(Channel& channel, const UnevenCall& call, int polls) {
  return static_cast<ShmChannel&>(channel).run_uneven(call, polls);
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
  Segment segment;
  co_await segment.find(team, part + rings);
  const OobMessage mapped = attempt([&] {
    segment.map();
    auto fifos = std::make_unique<ShmChannel>(rank, team.info.size, std::move(segment),
                                              team.info.runs_ahead);
    if (rank == 0) fifos->offers().log = &team.info.log;
    channel = std::move(fifos);
  });
  co_await team.oob.agree("shared memory", mapped);
}

}  // namespace tutti::shm
