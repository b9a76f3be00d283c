// The order in which a ring visits the ranks.
#pragma once

#include <vector>

#include "topo/layout.h"

namespace tutti {

inline constexpr int kMaxRanksForExactRing = 16;

// A ring is as fast as its worst link, so the best has the fewest links of the worst grade, then of
// the next, and so on. It begins at rank 0, and is empty where none was found. Beyond
// kMaxRanksForExactRing it is a good ring rather than the best.
std::vector<int> best_ring(const GpuLayout& layout);

}  // namespace tutti
