// A block's place in its grid, and barriers at which its threads vote.
#pragma once

#include <tutti/device/intrinsics.cuh>

namespace tutti::device {

inline constexpr int kLanes = 32;  // in a warp

// A grid may be launched in waves, one after another, each with some of its blocks.
struct Block {
  uint32_t first;  // of this wave
  uint32_t count;  // in all waves

  // A kernel's first statement.
  TUTTI_DEVICE static Block begin(uint32_t first = 0, uint32_t count = grid_blocks()) {
    wait_for_previous_kernel();
    return {first, count};
  }
  TUTTI_DEVICE uint32_t index() const { return first + block_index(); }
};

// A vote has three bits. The lowest says that the team has failed, and the others are the caller's.
inline constexpr uint32_t kFailed = 1;
inline constexpr uint32_t kVoteLimit = 8;

// A block barrier that gives the bitwise or of the threads' votes. It is quickest where all are 0.
TUTTI_DEVICE uint32_t sync_votes(uint32_t mine) {
  if (!sync_any(mine != 0)) return 0;
  uint32_t all = 0;
  for (uint32_t bit = 1; bit < kVoteLimit; bit *= 2) all |= sync_any((mine & bit) != 0) ? bit : 0;
  return all;
}

}  // namespace tutti::device
