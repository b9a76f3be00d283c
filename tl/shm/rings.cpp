#include "tl/shm/rings.h"

#include <bit>

#include "core/ops/mismatch.h"
#include "support/lock.h"

namespace tutti::shm {
namespace {

constexpr size_t kBcastCapacity = 256 * kKiB;

// The least holds twice the 4 KiB up to which Open MPI's shared memory runs ahead.
size_t pair_capacity(int ranks) {
  return std::clamp(std::bit_floor(kMiB / ranks), 16 * kKiB, kBcastCapacity);
}

// A part has how far its rank has read each peer's two rings, and then the rings that it writes.
size_t counts_bytes(int ranks) { return round_up(2 * sizeof(int64_t) * ranks, 2 * kCacheLine); }

}  // namespace

size_t Rings::part_bytes(int size) {
  return counts_bytes(size) + Ring::bytes(kBcastCapacity) +
         (size - 1) * Ring::bytes(pair_capacity(size));
}

Rings::Rings(int rank, int size, std::byte* parts) : rank_(rank), size_(size), inputs_(size) {
  const auto ring = [&](int from, int to, bool for_bcasts) {
    std::byte* const first = parts + from * part_bytes(size) + counts_bytes(size);
    if (for_bcasts) return Ring(first, kBcastCapacity);
    const size_t each = Ring::bytes(pair_capacity(size));
    return Ring(first + Ring::bytes(kBcastCapacity) + (to - (to > from ? 1 : 0)) * each,
                pair_capacity(size));
  };
  const auto taken = [&](int from, int to, bool for_bcasts) {
    return reinterpret_cast<int64_t*>(parts + to * part_bytes(size)) + from +
           (for_bcasts ? size : 0);
  };
  for (const bool for_bcasts : {false, true}) {
    for (int peer = 0; peer < size; ++peer) {
      if (peer == rank) continue;
      inlets_.push_back({peer, ring(peer, rank, for_bcasts), taken(peer, rank, for_bcasts)});
      if (std::ssize(outlets_) < size) outlets_.push_back({peer, ring(rank, peer, for_bcasts)});
      outlets_.back().readers.push_back({peer, taken(rank, peer, for_bcasts)});
    }
  }
}

void Rings::clear() const {
  for (const Outlet& each : outlets_) each.ring.clear();
  for (const Inlet& each : inlets_)
    std::atomic_ref(*each.taken).store(0, std::memory_order_relaxed);
}

// A further part of a gatherv or scatterv may go either way. No other call has one.
inline std::span<Rings::Outlet> Rings::outlets_for(const Signature& call, bool continues) {
  const std::span all(outlets_);
  if (continues) return all.first(size_ - 1);
  if (contains(kIntoRoot, call.collective) == (call.root == rank_)) return {};
  if (call.root != rank_) return all.subspan(call.root - (call.root > rank_ ? 1 : 0), 1);
  return call.collective == TUTTI_BCAST ? all.subspan(size_ - 1) : all.first(size_ - 1);
}

inline std::span<Rings::Inlet> Rings::inlets_for(const Signature& call, bool continues) {
  const std::span all(inlets_);
  if (continues) return all.first(size_ - 1);
  if (contains(kOutOfRoot, call.collective) == (call.root == rank_)) return {};
  if (call.root == rank_) return all.first(size_ - 1);
  const int first = call.collective == TUTTI_BCAST ? size_ - 1 : 0;
  return all.subspan(first + call.root - (call.root > rank_ ? 1 : 0), 1);
}

Task Rings::wait_for_room(Outlet& outlet, size_t bytes, const Signature& call) {
  if (outlet.taken < 0) outlet.ring.populate();
  const int64_t needed = outlet.ring.needs_taken(bytes);
  int64_t least = INT64_MAX;
  for (const Outlet::Reader& reader : outlet.readers) {
    int64_t taken = 0;
    co_await until(arrival_of(reader.peer), [&] {
      taken = std::atomic_ref(*reader.taken).load(std::memory_order_acquire);
      if (taken < needed) poll(&call);
      return taken >= needed;
    });
    least = std::min(least, taken);
  }
  outlet.taken = least;
}

// Lengths always come from this rank's own call, so a peer cannot cause a read or write past a
// buffer.
Task Rings::run(const Exchange& exchange) {
  const Signature& call = exchange.signature;
  if (!exchange.continues) count_call();
  has_run_ = true;
  for (Outlet& outlet : outlets_for(call, exchange.continues)) {
    const Extent whole = exchange.sends[outlet.peer];
    for (size_t at = 0; at < whole.bytes || (at == 0 && !exchange.continues);
         at += outlet.ring.piece_bytes()) {
      const Extent piece = whole.slice(at, outlet.ring.piece_bytes());
      if (outlet.ring.needs_taken(piece.bytes) > outlet.taken) {
        co_await wait_for_room(outlet, piece.bytes, call);
      }
      outlet.ring.post(number_, {call, whole.bytes}, piece, outlet.taken);
    }
  }
  if (!exchange.reduction) copy(exchange.receives[rank_], exchange.sends[rank_].data);
  if (exchange.reduction && call.root != rank_) co_return;

  const std::span<Inlet> inlets = inlets_for(call, exchange.continues);
  const size_t most = inlets.empty() ? SIZE_MAX : inlets[0].ring.piece_bytes();
  for (size_t at = 0, longest = 1; at < longest; at += most) {
    for (Inlet& inlet : inlets) {
      const Extent whole = exchange.receives[inlet.peer];
      if (at >= whole.bytes && (at > 0 || exchange.continues)) continue;
      longest = std::max(longest, whole.bytes);
      co_await until({inlet.peer, at == 0 && !exchange.continues}, [&] {
        if (inlet.ring.number() != 0) return true;
        poll(&call);
        return false;
      });
      Slot& slot = inlet.ring.slot();
      if (slot.place == Ring::kHereWithLength && !exchange.continues && slot.number == number_ &&
          slot.header.signature == call) {
        take_length(inlet, whole);
        continue;
      }
      if (slot.number != number_ || !is_same(slot.header, {call, whole.bytes}))
        refuse_piece(inlet, {call, whole.bytes});
      const Extent piece = whole.slice(at, most);
      inputs_[inlet.peer] = slot.data(piece.bytes);
      if (exchange.reduction) continue;
      copy(piece, slot.data(piece.bytes));
      inlet.ring.free(piece.bytes, *inlet.taken);
    }
    if (!exchange.reduction) continue;
    const Extent own = exchange.receives[rank_].slice(at, most);
    inputs_[rank_] = exchange.sends[rank_].slice(at, most).data;
    host_reduce(*exchange.reduction, inputs_, own.data, own.bytes);
    for (Inlet& inlet : inlets) inlet.ring.free(own.bytes, *inlet.taken);
  }
}

[[gnu::flatten]] bool Rings::send_short(const EvenCall& call) {
  const std::span<Outlet> outlets = outlets_for(call.signature, false);
  for (const Outlet& outlet : outlets) {
    if (call.longest > outlet.ring.piece_bytes() ||
        outlet.ring.needs_taken(call.longest) > outlet.taken) [[unlikely]]
      return false;
  }
  count_call();
  for (Outlet& outlet : outlets)
    outlet.ring.post(number_, {call.signature, call.longest}, call.send(outlet.peer), outlet.taken);
  if (call.receives.first) copy(call.receive(rank_), call.send(rank_).data);
  return true;
}

[[gnu::flatten]] bool Rings::receive_short(const EvenCall& call, int polls) {
  const size_t bytes = call.longest;
  const std::span<Inlet> inlets = inlets_for(call.signature, false);
  for (const Inlet& inlet : inlets) {
    if (bytes > inlet.ring.piece_bytes()) [[unlikely]]
      return false;
    for (; inlet.ring.number() == 0; relax()) {
      if (polls-- == 0) [[unlikely]]
        return false;
    }
    Slot& slot = inlet.ring.slot();
    if (slot.number != number_ + kNumberStep || !is_same(slot.header, {call.signature, bytes}))
        [[unlikely]]
      return false;
    inputs_[inlet.peer] = slot.data(bytes);
  }
  count_call();
  if (call.key.reduction) {
    inputs_[rank_] = call.send(rank_).data;
    host_reduce(*call.key.reduction, inputs_, call.receives.first, bytes);
  } else if (call.sends.first) {
    copy(call.receive(rank_), call.send(rank_).data);
  }
  for (Inlet& inlet : inlets) {
    if (!call.key.reduction) copy(call.receive(inlet.peer), inputs_[inlet.peer]);
    inlet.ring.free(bytes, *inlet.taken);
  }
  return true;
}

// RunAhead's steps are a block's length, and then any data. One piece does for both.
[[gnu::flatten]] bool Rings::send_uneven(const UnevenCall& call) {
  const std::span<Outlet> outlets = outlets_for(call.signature, false);
  for (const Outlet& outlet : outlets) {
    if (call.longest > outlet.ring.piece_bytes() ||
        outlet.ring.needs_taken(call.longest) > outlet.taken) [[unlikely]]
      return false;
  }
  count_call();
  for (Outlet& outlet : outlets) {
    const Extent block = call.send(outlet.peer);
    outlet.ring.post(number_, {call.signature, block.bytes}, block, outlet.taken,
                     Ring::kHereWithLength);
  }
  copy(call.receive(rank_), call.send(rank_).data);
  return true;
}

// Any data stays for the next step.
void Rings::take_length(Inlet& inlet, Extent to) {
  uint64_t length = inlet.ring.slot().header.bytes;
  copy(to.slice(0, sizeof length), extent_of(length).data);
  if (length == 0) inlet.ring.free(0, *inlet.taken);
}

[[gnu::flatten]] bool Rings::receive_uneven(const UnevenCall& call, int polls) {
  const auto length_in = [&](const Inlet& inlet) {
    return std::min(
        {inlet.ring.slot().header.bytes, call.receive(inlet.peer).bytes, inlet.ring.piece_bytes()});
  };
  const std::span<Inlet> inlets = inlets_for(call.signature, false);
  for (const Inlet& inlet : inlets) {
    for (; inlet.ring.number() == 0; relax()) {
      if (polls-- == 0) [[unlikely]]
        return false;
    }
    const Slot& slot = inlet.ring.slot();
    if (slot.number != number_ + kNumberStep || slot.place != Ring::kHereWithLength ||
        !is_same(slot.header, {call.signature, length_in(inlet)})) [[unlikely]]
      return false;
  }
  count_call();
  copy(call.receive(rank_), call.send(rank_).data);
  for (Inlet& inlet : inlets) {
    const size_t length = length_in(inlet);
    copy({call.receive(inlet.peer).data, length}, inlet.ring.slot().data(length));
    inlet.ring.free(length, *inlet.taken);
  }
  return true;
}

// The call may come again, with the root's count.
void Rings::refuse_piece(const Inlet& inlet, const Header& expected) {
  const Slot& slot = inlet.ring.slot();
  const auto age = static_cast<int32_t>(number_ - slot.number);
  if (age > 0) fail_by_leftover(rank_, inlet.peer, slot.header.signature);
  if (age < 0) fail_by_leftover(inlet.peer, rank_, expected.signature);
  number_ -= kNumberStep;
  throw Mismatch(rank_, expected, inlet.peer, slot.header);
}

// Those of the current `call`, if that runs ahead, are still to be taken.
void Rings::look_for_leftovers(const Signature* call) const {
  for (const Inlet& inlet : inlets_) {
    const uint32_t number = inlet.ring.number();
    const auto age = static_cast<int32_t>(number_ - number);
    if (number == 0 || age < 0) continue;
    const Signature sent = inlet.ring.slot().header.signature;
    if (age > 0 || !call || sent.collective != call->collective || sent.root != call->root)
      fail_by_leftover(rank_, inlet.peer, sent);
  }
}

// Of two ranks that have sent each other what neither took, at least one finds that.
void Rings::check_all_is_taken() const {
  for (const Inlet& inlet : inlets_) {
    if (inlet.ring.number() != 0)
      fail_by_leftover(rank_, inlet.peer, inlet.ring.slot().header.signature);
  }
}

}  // namespace tutti::shm
