// The memory that each rank shares with its peers, and what a kernel is told about it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/fault/device_status.h"
#include "core/ops/exchange.h"
#include "support/arithmetic.h"

namespace tutti::cuda_tl {

inline constexpr int kMaxBlocks = 32;
inline constexpr int kMaxThreads = 512;
inline constexpr int kLanes = 32;
inline constexpr size_t kVectorBytes = 16;

// Two 64-bit packets. Each is stored whole, and is zero only while it is empty.
struct alignas(16) Packets {
  uint64_t first;
  uint64_t second;
};

// What a warp moves at a time: as data, and as packets of four bytes and a flag.
inline constexpr size_t kTileBytes = 2 * kKiB;
inline constexpr size_t kPacketTileBytes = 512;
inline constexpr size_t kMaxPacketBytes = 64 * kKiB;        // from one rank in one call
inline constexpr size_t kMaxSplitPacketBytes = 512 * kKiB;  // in the whole vector
inline constexpr size_t kRingSlots = 4;
inline constexpr int kMaxRegistrations = 256;

// What a rank tells each peer's block of its registered buffers, in that peer's addresses.
struct Note {
  Header header;
  std::byte* input;
  std::byte* output;  // null where the rank wants nothing
};

// For the test of the links at set-up.
struct alignas(128) Probes {
  uint64_t marks[kMaxGpuRanks];  // each peer writes its own
  uint64_t dead[kMaxGpuRanks];   // the result
};

// The probe kernel's parameter.
struct ProbeLinks {
  Probes* probes[kMaxGpuRanks];  // null where there is no link to try
  int rank;
};

// Block b of each rank works with block b of the others, on slices that are its alone whatever the
// grid. So calls of different sizes cannot tread on each other.
struct Window {
  // This rank's kernels alone use these. The counters live here, and not on the host, because
  // replayed graphs and eager calls interleave.
  uint64_t failed;
  uint64_t ended;     // as blocks end, each call adds kMaxBlocks in all
  uint64_t poisoner;  // 1 + the latest failed call in which a block has taken on the output
  uint64_t blocks_done;
  struct alignas(128) Counters {
    uint64_t packet_calls;
    uint64_t barrier;
    uint64_t ring_steps;
  } counters[kMaxBlocks];
  // For each registered buffer: what to add to an address in it, to get a peer's address for it.
  uintptr_t shifts[kMaxRegistrations][kMaxGpuRanks];

  // Peers write these, each to the entry of its own rank.
  Probes probes;
  Packets headers[2][kMaxGpuRanks][2];
  uint64_t barrier[kMaxBlocks][2][kMaxGpuRanks];
  Note notes[kMaxBlocks][kMaxGpuRanks];
  struct alignas(128) RingFlags {
    uint64_t filled;  // by the rank before
    uint64_t freed;   // by the rank after
  } ring_flags[kMaxBlocks];

  alignas(4 * kKiB) std::byte packets[8 * kMiB];
  // The rest needs no zeroing.
  std::byte stage[16 * kMiB];
  std::byte ring[8 * kMiB];
};

// The same for every call of a team. It follows the KernelArgs in a kernel's parameters, with its
// arrays last: reading past the parameters' first 240 bytes costs a small call about 0.3 us.
struct Peers {
  DeviceStatus* device_status;
  int rank;
  int size;

  int blocks;             // the most in a grid
  uint32_t packet_slice;  // bytes for one block, half and sender
  uint32_t stage_slice;   // for one block and half
  uint32_t stage_room;    // the part of that which stays in L2
  uint32_t ring_slice;    // for one block and slot

  Window* windows[kMaxGpuRanks];  // null where there is no link
  uint8_t behind[kMaxGpuRanks];   // the rank that is so many places before this one in the ring
};

inline constexpr EnumSet kUneven = kOpenEnded | set_of(TUTTI_ALLGATHERV, TUTTI_REDUCE_SCATTERV);

enum class Protocol : uint8_t { packet = 1, pull, push, split, ring, packet_split };

constexpr bool by_packets(Protocol protocol) {
  return protocol == Protocol::packet || protocol == Protocol::packet_split;
}

struct Extents {
  Extent sends[kMaxGpuRanks];
  Extent receives[kMaxGpuRanks];
};

// Rank p's block begins p strides into the buffer, and ends with the buffer at the latest.
struct Blocks {
  std::byte* data;
  size_t stride;
  size_t bytes;
};

// What a v-collective has in place of Blocks.
struct Tables {
  Extents extents;
  DeviceCounts send_counts;
  DeviceCounts receive_counts;
  size_t element_bytes;
};

// An Exchange, for a kernel. Block b takes chunks b, b + grid, ... of every extent. In both splits,
// the extents are each rank's share of the input and of the output.
struct KernelArgs {
  size_t longest;  // extent; in an open-ended call, only of this rank's
  uint32_t chunk;
  float timeout;
  Signature signature;
  uint64_t ticket;  // to tell the host at the end; 0 for none
  Blocks sends;
  Blocks receives;

  uint64_t number;  // the call's, for messages
  double scale;

  // A rank with too little room on its GPU launches the grid in waves, one after another. The
  // lowest block that has yet to end is then running on every rank, whatever their waves.
  uint8_t blocks;
  uint8_t first_block;  // of this wave
  bool last_wave;

  // The one rank that has a block in each; -1 where all have.
  int8_t only_send;
  int8_t only_receive;
  bool open_ended;   // no rank knows the others' sizes, so they go on while any has more
  bool one_input;    // a rank sends all peers the same, so it may stage that once
  bool keeps_own;    // the rank's block for itself does not go through the stage
  bool polls_abort;  // it looks at the abort word before its first store

  // The buffers' places in `shifts`, where this rank's part of the call can do without the stage.
  bool registered;
  bool writes_peers;  // then the peers' outputs are written, and in `split` their inputs read too
  uint8_t input_registration;
  uint8_t output_registration;

  constexpr Extent input() const { return {sends.data, sends.bytes}; }  // the whole of it
  constexpr Protocol protocol() const { return static_cast<Protocol>(signature.protocol); }
};

}  // namespace tutti::cuda_tl
