// The memory that each rank shares for send/recv, and what the kernel is told about the ops.
#pragma once

#include "tl/cuda/window.h"

namespace tutti::cuda_tl {

// A message goes in stripes, each through slots of its own. A block moves one stripe of every op,
// or several where the rank has little room on its GPU.
inline constexpr int kMaxStripes = 16;
inline constexpr uint64_t kP2pSlots = 4;
inline constexpr int kMaxP2pOps = 2 * kMaxGpuRanks;
static_assert(kMaxP2pOps <= kLanes, "the first warp watches the ops");

// How far one stripe has come with an op. Between ops, all but `steps` is zero.
struct Progress {
  uint64_t steps;    // pieces ever posted or freed
  size_t at;         // in the current message, from the stripe's first piece
  uint32_t next;     // the first message that has not ended
  uint32_t current;  // a receive may be a later one, for its tag
  uint32_t ahead;    // how many of those have ended
};

struct P2pBuffers {
  // This rank's kernels alone use these.
  uint64_t failed;
  // By direction, peer and stripe.
  struct alignas(128) Saved {
    uint64_t ticket;  // of the latest op to end
    Progress progress;
    uint32_t ended_ahead[kMaxDeviceMessages / 32];  // a bit for each message
  } saved[2][kMaxGpuRanks][kMaxStripes];

  // A peer writes these, to the entry of its own rank.
  struct alignas(128) Flags {
    uint64_t filled;  // of its pieces for this rank
    uint64_t freed;   // of this rank's for it
    Header headers[kP2pSlots];
  } flags[kMaxGpuRanks][kMaxStripes];
  Probes probes;

  // Needs no zeroing. Each peer has an even share.
  alignas(4 * kKiB) std::byte slots[21 * kMiB];
};

struct KernelMessage {
  std::byte* data;
  size_t bytes;
  int32_t tag;
  uint16_t piece_tiles;  // the stripes take such pieces in turn
  uint8_t type;
};

struct KernelOp {
  P2pBuffers* theirs;
  uint64_t ticket;
  float timeout;
  uint32_t share;  // of P2pBuffers::slots, in bytes
  uint32_t slot_bytes;
  uint16_t first;  // of its messages, among the launch's
  uint16_t count;
  uint8_t peer;
  uint8_t stripes;
};

struct P2pArgs {
  P2pBuffers* own;
  DeviceStatus* device_status;
  uint8_t rank;
  uint8_t ops;
  uint8_t sending;  // so many ops come first, and the others receive
  uint8_t stripes_a_block;
  bool may_wait;     // or else a block that has nothing to do saves its progress and ends
  bool tells_host;   // the outcome of each op that it leaves unfinished
  bool polls_abort;  // as in KernelArgs
};

// A launch costs more the larger its parameters are, so there is a kernel for each of these.
inline constexpr size_t kP2pCapacities[] = {8, 64, kMaxDeviceMessages};

template <size_t kMessageCount>
struct P2pParameter {
  P2pArgs args;
  KernelOp ops[std::min<size_t>(kMessageCount, kMaxP2pOps)];
  KernelMessage messages[kMessageCount];
};

// An op's place in DeviceStatus::outcomes.
constexpr int op_index(int peer, bool sends) { return 2 * peer + (sends ? 1 : 0); }

}  // namespace tutti::cuda_tl
