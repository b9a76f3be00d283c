// The GPU memory that each rank shares with its peers for collectives, and the kernel parameter
// that describes it. docs/internals/gpu-protocol.md says how kernels use it.
#pragma once

#include <array>
#include <tutti/device.cuh>

#include "core/fault/device_status.h"
#include "support/arithmetic.h"

namespace tutti::cuda_tl {

using namespace device;

inline constexpr int kMaxBlocks = 32;                // that have slices
inline constexpr int kMaxBarriers = 2 * kMaxBlocks;  // that have a barrier and counters
inline constexpr int kMaxGrid = 128;                 // for kernels that need none of those
inline constexpr int kMaxThreads = 512;
inline constexpr size_t kVectorBytes = 16;
// What a warp loads or stores with one instruction.
inline constexpr uint32_t kRowBytes = kLanes * kVectorBytes;

// What a warp moves at a time: as data, and as packets.
inline constexpr size_t kTileBytes = 2 * kKiB;
inline constexpr size_t kPacketTileBytes = 512;
inline constexpr size_t kMaxPacketBytes = 64 * kKiB;        // from one rank in one call
inline constexpr size_t kMaxSplitPacketBytes = 512 * kKiB;  // in the whole vector
// Calls take the two halves in turn. The padding is for `two_shot`, whose ranks take whole cells.
inline constexpr uint32_t kPacketHalfBytes = 4 * kMiB + kMaxGpuRanks * kRowBytes;
inline constexpr size_t kRingSlots = 4;
inline constexpr int kMaxRegistrations = 256;

// What a rank tells each peer's block of its registered buffers, in that peer's addresses.
struct BufferInfo {
  Header header;
  std::byte* input;
  std::byte* output;  // null where the rank wants nothing
};

// For the test of the links at set-up.
struct alignas(128) Probes {
  uint64_t marks[kMaxGpuRanks];  // each peer writes its own
  uint64_t dead[kMaxGpuRanks];   // the result
};

// A block's steps so far, for each part of the window. They are in device memory because graph
// replays and eager calls interleave.
struct alignas(128) Counters {
  uint64_t barriers;
  uint64_t ring;
  uint64_t none;  // for an algorithm that counts nothing; it is never read
};
using Counter = uint64_t Counters::*;

// For each block: the rank that is so many places before this one in the block's ring.
using RingTable = std::array<std::array<uint8_t, kMaxGpuRanks>, kMaxBlocks>;

// What a rank's kernels alone use. It is in their GPU's own memory, wherever the window is.
struct LocalState {
  uint64_t failed;
  uint64_t ended;     // as blocks end, each call adds kMaxGrid in all
  uint64_t poisoner;  // 1 + the latest failed call in which a block has taken on the output
  uint64_t blocks_done;
  DeviceStatus::Replays replays;
  Counters counters[kMaxBarriers];
  RingTable behind;
  // For each registered buffer: what to add to an address in it, to get a peer's address for it.
  uintptr_t shifts[kMaxRegistrations][kMaxGpuRanks];
};

// What a tutti_device_team_t points to.
struct UsersState {
  static constexpr int kBarriers = 256;
  uint64_t flags[kBarriers * Barrier::bytes(kMaxGpuRanks) / sizeof(uint64_t)];  // peers write them
  uint64_t epochs[kBarriers];
  void* peers_flags[kMaxGpuRanks];
  void* buffers[kMaxRegistrations][kMaxGpuRanks];
};
static_assert(Watched::kUsersKernel == DeviceStatus::kUsersKernel &&
              Watched::kBadBarrier == DeviceStatus::kBadBarrier);

// Block b of each rank works with block b of the others, on slices that are its alone whatever the
// grid. So calls of different sizes cannot tread on each other.
struct Window {
  LocalState local;  // unless the window is in host memory

  // Peers write these, each to the entry of its own rank.
  Probes probes;
  Packets headers[2][kMaxGpuRanks][2];
  uint64_t gates[kMaxGpuRanks];  // 1 + the calls that had ended, at its latest gate
  uint64_t barriers[kMaxBarriers][Barrier::bytes(kMaxGpuRanks) / sizeof(uint64_t)];
  BufferInfo buffer_infos[kMaxBlocks][kMaxGpuRanks];
  struct alignas(128) RingFlags {
    uint64_t filled;  // by the rank before
    uint64_t freed;   // by the rank after
  } ring_flags[kMaxBlocks];
  UsersState users;

  alignas(4 * kKiB) std::byte packets[2 * kPacketHalfBytes];
  // The rest needs no zeroing.
  std::byte staging[16 * kMiB];
  std::byte ring[7680 * kKiB];
};
static_assert(sizeof(Window) <= 32 * kMiB, "the driver allocates 2 MiB at a time");

// Divides a number below 8,192 by one of at most 16, in two instructions where a division takes 20.
struct SmallDivisor {
  static constexpr uint32_t kShift = 19;
  uint32_t reciprocal;

  static constexpr SmallDivisor of(size_t divisor) {
    return {static_cast<uint32_t>(divide_up(1 << kShift, divisor))};
  }
  constexpr uint32_t into(uint32_t dividend) const { return dividend * reciprocal >> kShift; }
};

// The same for every call of a team. It follows the KernelArgs in a kernel's parameters, with what
// a small call needs first: reading past the parameters' first 240 bytes costs it about 0.3 us.
struct TeamArgs {
  DeviceStatus* device_status;
  LocalState* local;
  int rank;
  int size;
  uint32_t packet_slice;   // bytes for one block, half and sender
  uint32_t staging_slice;  // for one block and half
  SmallDivisor by_size;
  bool on_host;  // the windows are in pinned host memory

  void* windows[kMaxGpuRanks];  // null where there is no link

  std::byte* own_staging;          // for what a rank stages for itself; laid out as Window::staging
  int blocks;                      // that fill the links, and have slices
  uint32_t room;                   // the most blocks that every rank may have in a grid
  uint32_t ungated = kMaxGrid;     // and with no gate before it
  uint32_t staging_in_l2;          // the part of a `staging_slice` that stays in L2
  uint32_t ring_slice;             // for one block and slot
  uint32_t max_piece = 64 * kMiB;  // that a block takes of a registered buffer at a time
  uint32_t max_round = 4 * kMiB;   // of dense packets, where their slots allow it
  uint32_t warps = kMaxThreads / kLanes;  // the most in a block that holds rows in registers
  bool all_pairs_mapped = true;
  bool crosses_links = true;  // false where the ranks and their windows are all on one GPU

  constexpr Peers peers() const { return {rank, size, windows}; }
  constexpr Window& window(int owner) const { return *static_cast<Window*>(windows[owner]); }
  constexpr Window& own() const { return window(rank); }
};

}  // namespace tutti::cuda_tl
