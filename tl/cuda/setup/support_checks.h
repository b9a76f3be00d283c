// For the `needs` and `avoids` of the algorithms' rows. Each says what speaks against running on a
// team that has GPUs, or "". Selection calls them as the team is formed.
#pragma once

#include "select/traits.h"

namespace tutti::cuda_tl {

std::string all_pairs_linked(const TeamFacts& facts);
std::string has_ring(const TeamFacts& facts);
std::string time_sliced(const TeamFacts& facts);
// Over PCIe, all pairs at once would crowd the bridges, which a ring crosses only once each way.
std::string ring_gains_nothing(const TeamFacts& facts);

}  // namespace tutti::cuda_tl
