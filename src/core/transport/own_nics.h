// The NICs that a rank takes: its GPU's share of the nearest.
#pragma once

#include "core/transport/team_view.h"

namespace tutti {

struct OwnNics {
  int place = -1;  // of the first, among its node's
  std::vector<std::string> names;
};

// None until the team has taken its GPU, and none on a host without RDMA.
inline OwnNics own_nics(const TeamView& team) {
  if (!team.device.is_attached()) return {};
  const TeamInfo& whole = *team.info.whole;
  const Topology& topology = whole.loaded_topology ? *whole.loaded_topology : this_machine();
  std::optional<GpuIndex> gpu = find_gpu(topology, team.device.gpu().uuid());
  OwnNics own;
  if (!gpu && whole.loaded_topology) {
    const TeamFacts imagined = imagine_team(topology, whole.size, false);
    if (imagined.gpus) gpu = find_gpu(topology, imagined.gpus->placements[whole.rank].gpu);
  }
  if (!gpu) return own;
  for (const size_t nic : gpu->node->nics_of(gpu->gpu)) {
    if (own.names.empty()) own.place = static_cast<int>(nic);
    own.names.push_back(gpu->node->nics[nic].name);
  }
  return own;
}

}  // namespace tutti
