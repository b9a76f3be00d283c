// One team, real or imagined, as the reports see it, and the descriptions that they share.
#pragma once

#include <sched.h>

#include "select/score_map.h"
#include "topo/profile.h"

namespace tutti {

// The CPUs on which a rank may run.
struct Affinity {
  int rank = 0;
  cpu_set_t cpus{};
};

// How many CPUs they have between them.
inline int count_cpus(std::span<const Affinity> ranks) {
  cpu_set_t all{};
  for (const Affinity& each : ranks) CPU_OR(&all, &all, &each.cpus);
  return CPU_COUNT(&all);
}

// Whether none of `cpus` is among those near the GPU, if those are known.
inline bool is_far_from(const GpuInfo& gpu, const cpu_set_t& cpus) {
  for (const auto& [first, last] : parse_cpu_list(gpu.cpus).value_or(CpuList{})) {
    for (int cpu = first; cpu <= last; ++cpu) {
      if (CPU_ISSET(cpu, &cpus)) return false;
    }
  }
  return !gpu.cpus.empty();
}

struct TeamDescription {
  TeamFacts facts;
  Settings settings;
  Tuning tuning;
  std::optional<Topology> loaded_topology;  // stands for this machine
  std::vector<Dropped> dropped;
  bool gpus_sought = true;
  std::vector<Affinity> affinities;  // of the ranks on this host; none for an imagined team

  Profile profile() const { return profile_of(facts, loaded_topology, gpus_sought); }
};

// As "rank 2" or "ranks 0-1, 3".
std::string name_ranks(const std::vector<int>& ascending);
std::string describe(const Topology& topology);
// Each GPU's ranks, how they share it, and the ring.
std::string describe(const TeamFacts& facts);

}  // namespace tutti
