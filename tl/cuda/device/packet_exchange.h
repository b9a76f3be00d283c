// `packet`: each rank pushes its data to every peer with a flag in each 8 bytes, so there is no
// fence and no barrier. The receiver zeroes what it has read, so no flag can be stale or wrap.
#pragma once

#include "tl/cuda/device/collective.h"
#include "tl/cuda/device/copy.h"

namespace tutti::cuda_tl {

// A lane takes 8 bytes from each of a tile's rows.
inline constexpr uint32_t kPacketRow = kLanes * 8;
inline constexpr uint32_t kPacketRows = kPacketTileBytes / kPacketRow;
inline constexpr uint32_t kTileSlots = kPacketTileBytes / 8;

// Odd places and ends are rare, and their code would lengthen the jumps in the usual path.
TUTTI_DEVICE_CALL uint64_t load_bytes(const std::byte* from, uint32_t bytes) {
  uint64_t data = 0;
  TUTTI_UNROLL
  for (uint32_t i = 0; i < 8; ++i) {
    if (i < bytes) data |= static_cast<uint64_t>(from[i]) << (i * 8);
  }
  return data;
}

TUTTI_DEVICE_CALL void store_bytes(uint64_t data, std::byte* to, uint32_t bytes) {
  for (uint32_t i = 0; i < bytes; ++i) to[i] = static_cast<std::byte>(data >> (i * 8));
}

TUTTI_DEVICE Packets packets_of(uint64_t word) {
  constexpr uint64_t kFlag = uint64_t{1} << 32;
  return {kFlag | static_cast<uint32_t>(word), kFlag | word >> 32};
}

TUTTI_DEVICE uint64_t word_of(Packets packets) {
  return packets.second << 32 | static_cast<uint32_t>(packets.first);
}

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

// Calls `work(row, at, its bytes)` for each of a lane's pieces of the tile at `tile` in `bytes`.
template <class Body>
TUTTI_DEVICE void each_row(uint32_t lane, uint32_t tile, uint32_t bytes, Body work) {
  TUTTI_UNROLL
  for (uint32_t row = 0; row < kPacketRows; ++row) {
    const uint32_t at = tile + row * kPacketRow + lane * 8;
    if (at < bytes) work(row, at, least(8, bytes - at));
  }
}

// One block's chunk of a call.
template <class Block, class Shape>
class PacketCall {
 public:
  TUTTI_DEVICE PacketCall(Block block, const Peers& peers, const KernelArgs& work,
                          const Shape& extents)
      : peers(peers),
        turn(block, peers, work, &Window::Counters::packet_calls),
        start(size_t{block.index()} * work.chunk),
        block_(block),
        work_(work),
        extents_(extents) {}

  // For the bytes from `at` to the end of their tile. The senders' tiles lie side by side, so that
  // a reduction reaches them all from one address.
  TUTTI_DEVICE Packets* slots(int owner, int sender, uint32_t at) const {
    const uint32_t half = (block_.index() * 2 + turn.steps() % 2) * peers.packet_slice;
    const uint32_t tile =
        (half + at / kPacketTileBytes * kTileSlots * sizeof(Packets)) * peers.size;
    return reinterpret_cast<Packets*>(peers.windows[owner]->packets + tile) +
           (sender * kTileSlots + at % kPacketTileBytes / 8);
  }

  // With `kOwn`, it also copies this rank's block to the output.
  template <bool kOwn>
  TUTTI_DEVICE void send() const {
    each_peers_tile([&](uint32_t lane, int peer, uint32_t tile) {
      const uint32_t bytes = clip(extents_.send(peer).bytes, start, work_.chunk);
      if (tile >= bytes) return;
      const std::byte* const from = extents_.send(peer).data + start;
      if (peer == peers.rank && (!kOwn || destination(peer) == from)) return;
      Packets values[kPacketRows] = {};
      each_row(lane, tile, bytes,
               [&](int row, uint32_t at, uint32_t left) { values[row] = pack(from + at, left); });
      if (turn.failed()) return;  // asked only now, so that both loads are in flight together
      Packets* const theirs = slots(peer, peers.rank, tile);
      each_row(lane, tile, bytes, [&](int row, uint32_t at, uint32_t left) {
        if (kOwn && peer == peers.rank) return unpack(values[row], destination(peer) + at, left);
        put(theirs[row * kLanes + lane], values[row]);
      });
    });
  }

  // From each peer's slots, from those of byte `first` on. In place, the lane that receives a
  // position is the one that has sent it.
  TUTTI_DEVICE void receive(uint32_t first) const {
    each_peers_tile([&](uint32_t lane, int peer, uint32_t tile) {
      const uint32_t bytes = clip(extents_.receive(peer).bytes, start, work_.chunk);
      if (tile >= bytes || peer == peers.rank || turn.failed()) return;
      Packets* const theirs = slots(peers.rank, peer, first + tile) + lane;
      Packets values[kPacketRows] = {};
      const auto all_arrived = [&] {
        bool all = true;
        each_row(lane, tile, bytes,
                 [&](int row, uint32_t, uint32_t) { values[row] = peek(theirs[row * kLanes]); });
        each_row(lane, tile, bytes,
                 [&](int row, uint32_t, uint32_t) { all &= arrived(values[row]); });
        return all;
      };
      // A second step may be late for another rank's first.
      if (!turn.wait(peer, all_arrived, first > 0 ? 1 : 0)) return;
      each_row(lane, tile, bytes, [&](int row, uint32_t at, uint32_t left) {
        unpack(values[row], destination(peer) + at, left);
        put(theirs[row * kLanes], {});
      });
    });
  }

  TUTTI_DEVICE void end() {
    turn.count_step();
    turn.end(extents_);
  }

  const Peers& peers;
  Turn<Block> turn;
  size_t start;

 private:
  TUTTI_DEVICE std::byte* destination(int sender) const {
    return extents_.receive(sender).data + start;
  }

  template <class Visit>
  TUTTI_DEVICE void each_peers_tile(Visit visit) const {
    each_tile<kPacketTileBytes>(block_, peers.rank, peers.size,
                                clip(extents_.longest(), start, work_.chunk), visit);
  }

  Block block_;
  const KernelArgs& work_;
  Shape extents_;
};

template <class Block, class Shape>
TUTTI_DEVICE void run_packet(Block block, const Peers& peers, const KernelArgs& work,
                             const Shape& extents) {
  PacketCall self(block, peers, work, extents);
  self.template send<true>();
  // A mismatch marks the team as failed, which ends the waits for packets too.
  block.each([&](int thread) { self.turn.send_header(thread, extents); });
  block.each([&](int thread) { self.turn.compare_header(thread, extents); });
  self.receive(0);
  self.end();
}

}  // namespace tutti::cuda_tl
