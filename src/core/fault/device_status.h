// One pinned page through which a team's host and GPU sides speak.
#pragma once

#include <cstdint>

#include "core/ops/signature.h"
#include "support/arithmetic.h"

namespace tutti {

inline constexpr int kMaxGpuRanks = 16;
// In one request. They travel in a kernel's parameters.
inline constexpr size_t kMaxDeviceMessages = 1024;

struct DeviceStatus {
  // The tickets of the latest work that each side has finished.
  alignas(kCacheLine) uint64_t device_done;
  alignas(kCacheLine) uint64_t host_done;

  // Set by the host alone, once the team has failed: spinning kernels give up.
  alignas(kCacheLine) uint64_t abort;
  uint64_t held;  // set before that: a kernel that has given up does not end until it is cleared
  // Each block that reads this page waits its turn on PCIe, so a kernel begins by reading a word in
  // device memory instead. The peers' windows have one, messages one, the host windows one, and
  // each of NCCL's channels one; a kernel that gives up sets them all.
  uint64_t* failed_words[5];
  uint64_t end_of_failed_words;  // 1, once a user's kernel may read them

  // Set by a kernel to 1 + a peer whose header differed, after that peer's entry is filled. The
  // kernel then waits for `abort`.
  static constexpr uint64_t kBadCounts = 1 << 20;          // those in device memory make no sense
  static constexpr uint64_t kUnbalanced = kBadCounts + 1;  // some pair's counts differ
  static constexpr uint64_t kBadBarrier = kBadCounts + 2;  // in a user's kernel
  alignas(kCacheLine) uint64_t mismatched;
  struct Mismatch {
    Header expected;
    Header sent;
  } mismatches[kMaxGpuRanks];  // by peer, modulo their number

  // A kernel that has waited a while for a peer keeps writing a Stall to that peer's entry. The
  // host clears what it has read, and owns the deadline.
  struct Stall {
    float waited;
    float timeout;
  };
  static constexpr int kOwnEntry = kMaxGpuRanks;  // for a wait on this rank's own earlier work
  // Send/recv also serves larger teams, so its entries follow, by FIFO.
  static constexpr int kFirstFifo = kOwnEntry + 1;
  alignas(kCacheLine) uint64_t stalls[kFirstFifo + kMaxGpuRanks];
  int32_t fifo_peers[kMaxGpuRanks];              // for the host alone
  static constexpr uint64_t kUsersKernel = 255;  // in place of a collective
  uint64_t stalled_call;                         // its number or tag times 256, plus its collective

  // For each peer and direction: what some block did with its messages, in a kernel that does not
  // wait. The host clears it.
  struct Outcome {
    uint64_t moved;
    uint64_t awaits_turn;
    uint64_t awaits_peer;
  };
  alignas(kCacheLine) Outcome outcomes[2 * kMaxGpuRanks];

  // A call in a graph has no number, so its kernel gets this plus its bytes in place of one.
  static constexpr uint64_t kReplayed = uint64_t{1} << 55;
  // Estimates, from one in so many calls. By the windows: in device memory, and on the host.
  static constexpr uint32_t kReplaysInASample = 128;
  struct Replays {
    uint64_t calls;
    uint64_t bytes;
  };
  alignas(kCacheLine) Replays replays[2];

  // A kernel's wait for a peer to arrive. No word is 0, and the host clears what it has read. Its
  // slot goes by the time, so kernels need no counter, and the host has 33 ms until that repeats.
  struct Wait {
    static constexpr uint64_t kShortest = 10'000;  // nanoseconds
    static constexpr uint64_t kSlotNanoseconds = 8192;
    static constexpr size_t kSlots = 4096;
    static constexpr uint64_t kLookAgain = 2;  // what the host makes of `has_waits`

    struct Detail {
      float seconds;
      uint16_t peer;
      uint16_t weight;  // it stands for so many calls
    };
    uint64_t ended;  // by the GPU's clock
    uint64_t call;   // its number times 256, plus its collective
    uint64_t detail;
  };
  alignas(kCacheLine) uint64_t has_waits;
  alignas(kCacheLine) Wait waits[Wait::kSlots];
};

}  // namespace tutti
