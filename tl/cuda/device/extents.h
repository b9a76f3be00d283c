// How a kernel finds what it sends to each peer, and receives from it. Each `Shape` here has
// send(peer), receive(peer) and longest().
#pragma once

#include "core/transport/epilogue_body.h"
#include "tl/cuda/device/memory.h"

namespace tutti::cuda_tl {

// Even extents are worked out. A table would make each launch larger and cost a microsecond of
// misses in the constant cache.
struct EvenExtents {
  static constexpr bool kUneven = false;
  const KernelArgs& args;

  TUTTI_DEVICE Extent send(int peer) const { return extent_of(args.input, args.only_send, peer); }
  TUTTI_DEVICE Extent receive(int peer) const {
    return extent_of(args.output, args.only_receive, peer);
  }
  TUTTI_DEVICE size_t longest() const { return args.longest; }

  TUTTI_DEVICE Extent extent_of(const Buffer& buffer, int only, int peer) const {
    const size_t at = peer * buffer.stride;
    if ((only >= 0 && only != peer) || at >= buffer.bytes) return {};
    return {buffer.data + at, least(args.longest, buffer.bytes - at)};
  }
};

// For a call whose result goes to a norm, and not to what it receives.
struct NormExtents : EvenExtents {
  const NormArgs& norm;
};

// As EvenExtents, where one rank may have none. A kernel that has no use for that is quicker
// without.
struct SparingExtents {
  static constexpr bool kUneven = false;
  const KernelArgs& args;

  TUTTI_DEVICE Extent send(int peer) const {
    return peer == args.spared ? Extent{} : EvenExtents{args}.send(place_of(peer));
  }
  TUTTI_DEVICE Extent receive(int peer) const {
    return peer == args.spared ? Extent{} : EvenExtents{args}.receive(place_of(peer));
  }
  TUTTI_DEVICE size_t longest() const { return args.longest; }

  TUTTI_DEVICE int place_of(int peer) const { return peer > args.spared ? peer - 1 : peer; }
};

// A shortcut for an allgather, or else a reduction for all ranks, that is so quick that each
// instruction shows. Its `send` is for one input.
template <bool kGathers>
struct WholeExtents {
  static constexpr bool kUneven = false;
  const KernelArgs& args;

  TUTTI_DEVICE Extent send(int /*peer*/) const { return {args.input.data, args.longest}; }
  TUTTI_DEVICE Extent receive(int peer) const {
    return {args.output.data + (kGathers ? peer * args.longest : 0), args.longest};
  }
  TUTTI_DEVICE size_t longest() const { return args.longest; }
};

struct UnevenExtents {
  static constexpr bool kUneven = true;
  size_t most;

  TUTTI_DEVICE static Extent send(int peer) { return shared_mem().extents.sends[peer]; }
  TUTTI_DEVICE static Extent receive(int peer) { return shared_mem().extents.receives[peer]; }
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

// For all threads. Puts the extents in shared memory. Counts in device memory that make no sense
// fail the team, and all threads know it by the time this returns.
TUTTI_DEVICE UnevenExtents read_tables(const TeamArgs& team, const Tables& tables) {
  Extents& extents = shared_mem().extents;
  const int own = static_cast<int>(thread_index());
  if (own < team.size) {
    Extent& send = extents.sends[own] = tables.extents.sends[own];
    Extent& receive = extents.receives[own] = tables.extents.receives[own];
    if (tables.send_counts.counts &&
        (!divide(tables.send_counts, tables.element_bytes, own, send) ||
         !divide(tables.receive_counts, tables.element_bytes, own, receive) ||
         (own == team.rank && send.bytes != receive.bytes))) {
      report_failure(*team.device_status, DeviceStatus::kBadCounts);
    }
  }
  sync_block();
  if (tables.receive_counts.displacements) {
    for (int before = 0; own < team.size && before < own; ++before) {
      if (overlap(extents.receives[before], extents.receives[own]))
        report_failure(*team.device_status, DeviceStatus::kBadCounts);
    }
    sync_block();
  }
  size_t most = 0;
  for (int peer = 0; peer < team.size; ++peer)
    most = std::max(most, std::max(extents.sends[peer].bytes, extents.receives[peer].bytes));
  return {most};
}

}  // namespace tutti::cuda_tl
