// The memory that each rank shares for messages, and what a kernel is told about them.
#pragma once

#include "tl/cuda/window.h"

namespace tutti::cuda_tl {

// A message goes in stripes, each through slots of its own. A block moves one stripe of every leg,
// or several where the rank has little room on its GPU.
inline constexpr int kMostStripes = 16;
inline constexpr uint64_t kMessageSlots = 4;
inline constexpr int kMostLegs = 2 * kMostGpuRanks;
static_assert(kMostLegs <= kLanes, "the first warp watches the legs");

// How far one stripe has come with a leg. Between legs, all but `steps` is zero.
struct Progress {
  uint64_t steps;    // pieces ever posted or freed
  size_t at;         // in the current message, from the stripe's first piece
  uint32_t next;     // the first message that has not ended
  uint32_t current;  // a receive may be a later one, for its tag
  uint32_t ahead;    // how many of those have ended
};

struct Mailroom {
  // This rank's kernels alone use these.
  uint64_t failed;
  // By direction, peer and stripe.
  struct alignas(128) Saved {
    uint64_t ticket;  // of the latest leg to end
    Progress progress;
    uint32_t ended_ahead[kMostDeviceMessages / 32];  // a bit for each message
  } saved[2][kMostGpuRanks][kMostStripes];

  // A peer writes these, to the entry of its own rank.
  struct alignas(128) Flags {
    uint64_t filled;  // of its pieces for this rank
    uint64_t freed;   // of this rank's for it
    Header headers[kMessageSlots];
  } flags[kMostGpuRanks][kMostStripes];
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

struct KernelLeg {
  Mailroom* theirs;
  uint64_t ticket;
  float timeout;
  uint32_t share;  // of a mailroom's slots, in bytes
  uint32_t slot_bytes;
  uint16_t first;  // of its messages, among the launch's
  uint16_t count;
  uint8_t peer;
  uint8_t stripes;
};

struct Round {
  Mailroom* own;
  Signals* signals;
  uint8_t rank;
  uint8_t legs;
  uint8_t sending;  // so many legs come first, and the others receive
  uint8_t stripes_a_block;
  bool may_wait;    // or else a block that has nothing to do saves its progress and ends
  bool tells_host;  // the outcome of each leg that it leaves unfinished
  bool doubtful;    // as in Work
};

// A launch costs more the larger its parameters are, so there is a kernel for each of these.
inline constexpr size_t kRoundSizes[] = {8, 64, kMostDeviceMessages};

template <size_t kMessageCount>
struct RoundOf {
  Round round;
  KernelLeg legs[std::min<size_t>(kMessageCount, kMostLegs)];
  KernelMessage messages[kMessageCount];
};

// A leg's place in Signals::outcomes.
constexpr int way_index(int peer, bool sends) { return 2 * peer + (sends ? 1 : 0); }

}  // namespace tutti::cuda_tl
