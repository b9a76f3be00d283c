// How a kernel finds what it sends to each peer, and receives from it.
#pragma once

#include "tl/cuda/device/collective.h"

namespace tutti::cuda_tl {

// Even blocks are worked out. A table would make each launch larger and cost a microsecond of
// misses in the constant cache.
struct EvenExtents {
  static constexpr bool kUneven = false;
  const KernelArgs& work;

  TUTTI_DEVICE Extent send(int peer) const { return block_of(work.sends, work.only_send, peer); }
  TUTTI_DEVICE Extent receive(int peer) const {
    return block_of(work.receives, work.only_receive, peer);
  }
  TUTTI_DEVICE size_t longest() const { return work.longest; }

  TUTTI_DEVICE Extent block_of(const Blocks& blocks, int only, int peer) const {
    const size_t at = peer * blocks.stride;
    if ((only >= 0 && only != peer) || at >= blocks.bytes) return {};
    return {blocks.data + at, least(work.longest, blocks.bytes - at)};
  }
};

// The same for an allgather alone. Its packets are so quick that each instruction shows.
struct GatherExtents {
  static constexpr bool kUneven = false;
  const KernelArgs& work;

  TUTTI_DEVICE Extent send(int /*peer*/) const { return {work.sends.data, work.longest}; }
  TUTTI_DEVICE Extent receive(int peer) const {
    return {work.receives.data + peer * work.longest, work.longest};
  }
  TUTTI_DEVICE size_t longest() const { return work.longest; }
};

// And for an allreduce by `packet`.
struct WholeExtents {
  static constexpr bool kUneven = false;
  const KernelArgs& work;

  TUTTI_DEVICE Extent send(int /*peer*/) const { return {work.sends.data, work.longest}; }
  TUTTI_DEVICE Extent receive(int /*peer*/) const { return {work.receives.data, work.longest}; }
  TUTTI_DEVICE size_t longest() const { return work.longest; }
};

struct UnevenExtents {
  static constexpr bool kUneven = true;
  const SharedMem& shared_mem;
  size_t most;

  TUTTI_DEVICE Extent send(int peer) const { return shared_mem.extents.sends[peer]; }
  TUTTI_DEVICE Extent receive(int peer) const { return shared_mem.extents.receives[peer]; }
  TUTTI_DEVICE size_t longest() const { return most; }
};

// Narrows a whole buffer to a peer's part. False if that does not lie within it.
TUTTI_DEVICE bool divide(DeviceCounts numbers, size_t element, int peer, Extent& extent) {
  const uint64_t room = extent.bytes / element;
  const uint64_t count = numbers.counts[peer];
  uint64_t at = numbers.displacements ? numbers.displacements[peer] : 0;
  for (int before = 0; !numbers.displacements && before < peer; ++before)
    at += numbers.counts[before];
  if (count > room || (count > 0 && at > room - count)) return false;
  extent = {count > 0 ? extent.data + at * element : nullptr, count * element};
  return true;
}

TUTTI_DEVICE bool overlap(Extent a, Extent b) {
  return a.bytes > 0 && b.bytes > 0 && a.data < b.data + b.bytes && b.data < a.data + a.bytes;
}

// Puts the extents on the board. Counts in device memory that make no sense fail the team.
template <class Block>
TUTTI_DEVICE UnevenExtents read_tables(Block block, const Peers& peers, const Tables& tables) {
  Extents& extents = block.shared_mem().extents;
  block.each([&](int peer) {
    if (peer >= peers.size) return;
    Extent& send = extents.sends[peer] = tables.extents.sends[peer];
    Extent& receive = extents.receives[peer] = tables.extents.receives[peer];
    if (!tables.send_counts.counts) return;
    if (!divide(tables.send_counts, tables.element_bytes, peer, send) ||
        !divide(tables.receive_counts, tables.element_bytes, peer, receive) ||
        (peer == peers.rank && send.bytes != receive.bytes)) {
      report_failure(*peers.device_status, DeviceStatus::kBadCounts);
    }
  });
  block.sync();
  if (tables.receive_counts.displacements) {
    block.each([&](int peer) {
      for (int before = 0; peer < peers.size && before < peer; ++before) {
        if (overlap(extents.receives[before], extents.receives[peer]))
          return report_failure(*peers.device_status, DeviceStatus::kBadCounts);
      }
    });
    block.sync();
  }
  size_t most = 0;
  for (int peer = 0; peer < peers.size; ++peer) {
    if (extents.sends[peer].bytes > most) most = extents.sends[peer].bytes;
    if (extents.receives[peer].bytes > most) most = extents.receives[peer].bytes;
  }
  return {block.shared_mem(), most};
}

}  // namespace tutti::cuda_tl
