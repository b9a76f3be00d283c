// A score map takes longer to build than all the rest of a team's set-up on one host, and most of
// its memory. So a process's teams share those that would be equal. Works on any thread.
#pragma once

#include <memory>

#include "core/transport/transport.h"
#include "select/score_map.h"

namespace tutti {

// By the team's tuning. One for GPUs, or with algorithms `dropped`, is the caller's alone.
std::shared_ptr<const ScoreMap> shared_map(const TeamInfo& team, const TeamFacts& facts,
                                           std::span<const Dropped> dropped = {});

}  // namespace tutti
