// Moves and reduces a block's one chunk of each extent as packets, through Window::packets. Each
// function that takes a `call` is for all threads, and none is a barrier.
#pragma once

#include "tl/cuda/device/any_vector.h"
#include "tl/cuda/device/collective.h"
#include "tl/cuda/device/copy.h"
#include "tl/cuda/device/reduce.h"

namespace tutti::cuda_tl {

// A lane takes 8 bytes from each of a tile's rows.
inline constexpr uint32_t kPacketRow = kLanes * 8;
inline constexpr uint32_t kPacketRows = kPacketTileBytes / kPacketRow;
inline constexpr uint32_t kTileSlots = kPacketTileBytes / 8;

TUTTI_DEVICE Packets pack(const std::byte* from, uint32_t bytes) {
  if (bytes % 4 != 0 || offset_in(4, from) != 0) return packets_of(load_bytes(from, bytes));
  const auto* words = reinterpret_cast<const uint32_t*>(from);
  return packets_of(words[0] | uint64_t{bytes > 4 ? words[1] : 0} << 32);
}

TUTTI_DEVICE void unpack(Packets packets, std::byte* to, uint32_t bytes) {
  if (bytes % 4 != 0 || offset_in(4, to) != 0) return store_bytes(word_of(packets), to, bytes);
  auto* words = reinterpret_cast<uint32_t*>(to);
  words[0] = static_cast<uint32_t>(packets.first);
  if (bytes > 4) words[1] = static_cast<uint32_t>(packets.second);
}

// Calls `body(row, at, its bytes)` for each of a lane's pieces of the tile at `tile` in `bytes`.
template <class Body>
TUTTI_DEVICE void each_row(uint32_t lane, uint32_t tile, uint32_t bytes, Body body) {
  TUTTI_UNROLL
  for (uint32_t row = 0; row < kPacketRows; ++row) {
    const uint32_t at = tile + row * kPacketRow + lane * 8;
    if (at < bytes) body(row, at, least(8, bytes - at));
  }
}

template <class Call, class Body>
TUTTI_DEVICE void each_packet_tile(const Call& call, Body body) {
  each_tile<kPacketTileBytes>(call.team.rank, call.team.size,
                              clip(call.extents.longest(), call.start(), call.args.chunk), body);
}

// For the bytes from `at` to the end of their tile. The senders' tiles lie side by side, so that a
// reduction reaches them all from one address.
template <class Call>
TUTTI_DEVICE Packets* packet_slots(const Call& call, int owner, int sender, uint32_t at) {
  const uint32_t slice = call.block.index() * call.team.packet_slice;
  const uint32_t tile =
      call.parity() * kPacketHalfBytes +
      (slice + at / kPacketTileBytes * kTileSlots * sizeof(Packets)) * call.team.size;
  return reinterpret_cast<Packets*>(call.team.window(owner).packets + tile) +
         (sender * kTileSlots + at % kPacketTileBytes / 8);
}

// With `kOwn`, it also copies this rank's extent for itself to the output.
template <bool kOwn, class Call>
TUTTI_DEVICE void send_packets(const Call& call) {
  const int rank = call.team.rank;
  each_packet_tile(call, [&](uint32_t lane, int peer, uint32_t tile) {
    const uint32_t bytes = clip(call.extents.send(peer).bytes, call.start(), call.args.chunk);
    if (tile >= bytes) return;
    const std::byte* const from = call.extents.send(peer).data + call.start();
    const auto own = [&] { return call.extents.receive(peer).data + call.start(); };
    if (peer == rank && (!kOwn || own() == from)) return;
    Packets values[kPacketRows] = {};
    each_row(lane, tile, bytes,
             [&](int row, uint32_t at, uint32_t left) { values[row] = pack(from + at, left); });
    if (call.abort.failed()) return;  // asked only now, so that both loads are in flight together
    Packets* const slots = packet_slots(call, peer, rank, tile);
    each_row(lane, tile, bytes, [&](int row, uint32_t at, uint32_t left) {
      if (kOwn && peer == rank) return unpack(values[row], own() + at, left);
      put(slots[row * kLanes + lane], values[row]);
    });
  });
}

// From each peer's slots, from those of byte `first` on. In place, the lane that receives a
// position is the one that has sent it.
template <class Call>
TUTTI_DEVICE void receive_packets(Call& call, uint32_t first) {
  each_packet_tile(call, [&](uint32_t lane, int peer, uint32_t tile) {
    const uint32_t bytes = clip(call.extents.receive(peer).bytes, call.start(), call.args.chunk);
    if (tile >= bytes || peer == call.team.rank || call.abort.failed()) return;
    Packets* const slots = packet_slots(call, call.team.rank, peer, first + tile) + lane;
    Packets values[kPacketRows] = {};
    const auto all_arrived = [&] {
      bool all = true;
      each_row(lane, tile, bytes,
               [&](int row, uint32_t, uint32_t) { values[row] = peek(slots[row * kLanes]); });
      each_row(lane, tile, bytes,
               [&](int row, uint32_t, uint32_t) { all &= arrived(values[row]); });
      return all;
    };
    // A second step may be late for another rank's first.
    if (!call.abort.wait(peer, all_arrived, first > 0 ? 1 : 0)) return;
    each_row(lane, tile, bytes, [&](int row, uint32_t at, uint32_t left) {
      unpack(values[row], call.extents.receive(peer).data + call.start() + at, left);
      clear(slots[row * kLanes]);
    });
  });
}

// Adds each sender's word at `at` to `accumulator`, in rank order. False if the team has failed.
template <class Call, class Accumulator>
TUTTI_DEVICE bool accumulate(Call& call, Ranks senders, uint32_t at, Packets own,
                             Accumulator& accumulator) {
  constexpr int kBatch = 8;  // loads in flight together
  const int rank = call.team.rank;
  const int end = senders.first + senders.count;
  for (int first = senders.first; first < end; first += kBatch) {
    Packets* const slot = packet_slots(call, rank, first, at);
    const auto remote = [&](int i) { return first + i < end && first + i != rank; };
    Packets values[kBatch] = {};
    int late = 0;
    const auto all_arrived = [&] {
      TUTTI_UNROLL
      for (int i = 0; i < kBatch; ++i) values[i] = remote(i) ? peek(slot[i * kTileSlots]) : own;
      late = -1;
      TUTTI_UNROLL
      for (int i = 0; i < kBatch; ++i) late = arrived(values[i]) ? late : first + i;
      return late < 0;
    };
    if (!call.abort.wait(late, all_arrived)) return false;
    TUTTI_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (first + i < end) accumulator.add(first + i, word_of(values[i]));
      if (remote(i)) clear(slot[i * kTileSlots]);
    }
  }
  return true;
}

// Reduces what `senders` send this rank, which is `extent_bytes` from each, into its output. A
// thread takes 8 bytes of the result. It also sends them on to `receivers`, in the slots from byte
// `args.chunk` on.
template <class Reducer, class Call>
TUTTI_DEVICE void reduce_packets(Call& call, Ranks senders, size_t extent_bytes,
                                 Ranks receivers = {}) {
  const int rank = call.team.rank;
  const Extent input = call.extents.send(rank);
  const Extent output = call.extents.receive(rank);
  const uint32_t bytes = clip(extent_bytes, call.start(), call.args.chunk);
  for (uint32_t at = thread_index() * 8; at < bytes && !call.abort.failed();
       at += block_threads() * 8) {
    const uint32_t left = least(8, bytes - at);
    const Packets own =
        input.bytes > 0 ? pack(input.data + call.start() + at, left) : packets_of(0);
    typename Reducer::Accumulator accumulator;
    if (!accumulate(call, senders, at, own, accumulator)) return;
    const Packets result = packets_of(accumulator.result(call.args, call.team.size));
    for (int peer = receivers.first; peer < receivers.first + receivers.count; ++peer) {
      if (peer != rank) put(*packet_slots(call, peer, rank, call.args.chunk + at), result);
    }
    if (output.bytes > 0) unpack(result, output.data + call.start() + at, left);
  }
}

}  // namespace tutti::cuda_tl
