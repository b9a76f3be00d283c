// Why a rank of this process may be slow, as far as the machine shows it.
#pragma once

#include "report/team_description.h"
#include "topo/nvml.h"

namespace tutti {

struct SlowRankFacts {
  int rank = 0;
  std::vector<Affinity> affinities;  // of the team's ranks on this host
  double cpu_wait = 0;  // the share of its time in which some thread was ready, and had no CPU
  std::optional<GpuInfo> gpu;
  std::optional<GpuThrottling> throttling;
};

// Takes a tenth of a second, and longer with a GPU. `gpu` is a UUID, or empty.
SlowRankFacts examine_this_process(int rank, std::vector<Affinity> affinities,
                                   const std::string& gpu);

// Each as a clause.
std::vector<std::string> likely_causes(const SlowRankFacts& facts);

}  // namespace tutti
