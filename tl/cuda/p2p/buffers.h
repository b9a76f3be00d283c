// The memory that each rank shares for send/recv, and what the kernel is told about the ops.
#pragma once

#include "tl/cuda/window.h"

namespace tutti::cuda_tl {

// A message goes in stripes, each through slots of its own. A block moves one stripe of every op,
// or several where the rank has little room on its GPU.
inline constexpr int kMaxStripes = 16;
inline constexpr uint64_t kP2pSlots = 4;
// A rank has a FIFO for each of so many peers of its node, in the order in which they connect.
inline constexpr int kMaxFifos = kMaxGpuRanks;
inline constexpr int kMaxP2pOps = 2 * kMaxFifos;
static_assert(kMaxP2pOps <= kLanes, "the first warp watches the ops, and the last one posts");

// How far one stripe has come with an op. Between ops, all but the first three are zero.
struct Progress {
  uint64_t steps;    // pieces ever posted or freed
  uint64_t limit;    // how far `steps` may go, by the last look at the peer's flag
  uint64_t earlier;  // the messages of all ops before
  size_t at;         // in the current message, from the stripe's first piece
  uint32_t next;     // the first message that has not ended
  uint32_t current;  // a receive may be a later one, for its tag
  uint32_t ahead;    // how many of those have ended
};

// In device memory, for this rank's kernels alone.
struct P2pState {
  uint64_t failed;
  // By direction, FIFO and stripe.
  struct alignas(128) Saved {
    uint64_t ticket;  // of the latest op to end
    Progress progress;
    uint32_t ended_ahead[kMaxDeviceMessages / 32];  // a bit for each message
  } saved[2][kMaxFifos][kMaxStripes];
};

// What one peer writes to this rank, in device memory or in pinned host memory. The slots follow.
struct alignas(4 * kKiB) P2pFifo {
  struct alignas(128) Flags {
    uint64_t filled;  // of the peer's pieces for this rank
    uint64_t freed;   // of this rank's for the peer
    Header headers[kP2pSlots];
  } flags[kMaxStripes];
  uint64_t begun[2];  // messages that the peer has ever begun to receive, and to send
  Probes probes;
};

struct KernelMessage {
  std::byte* data;
  size_t bytes;
  int32_t tag;
  uint16_t piece_tiles;  // the stripes take such pieces in turn
  uint8_t type;
};

struct KernelOp {
  P2pFifo* own;
  P2pFifo* theirs;
  uint64_t ticket;
  float timeout;
  int32_t peer;
  uint16_t first;  // of its messages, among the launch's
  uint16_t count;
  uint16_t slot_tiles;
  uint8_t fifo;  // the index of `own`
  uint8_t stripes;
};

struct P2pArgs {
  P2pState* state;
  DeviceStatus* device_status;
  uint8_t ops;
  uint8_t sending;  // so many ops come first, and the others receive
  uint8_t stripes_a_block;
  bool may_wait;     // or else a block that has nothing to do saves its progress and ends
  bool tells_host;   // the outcome of each op that it leaves unfinished
  bool polls_abort;  // as in KernelArgs
  bool is_gate;      // it ends once the peers have begun all messages, and a wider grid goes on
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
constexpr int op_index(int fifo, bool sends) { return 2 * fifo + (sends ? 1 : 0); }

}  // namespace tutti::cuda_tl
