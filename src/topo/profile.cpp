#include "topo/profile.h"

#include <algorithm>
#include <set>

#include "support/text.h"

namespace tutti {
namespace {

std::string models_of(const GpuLayout& layout, const Topology& topology) {
  std::set<std::string> names;
  for (const Node& node : topology.nodes) {
    for (const GpuInfo& gpu : node.gpus) {
      const bool used = std::ranges::find(layout.placements, gpu.uuid, &RankPlacement::gpu) !=
                        layout.placements.end();
      if (used && !gpu.name.empty()) names.insert(gpu.name);
    }
  }
  return join(names, ", ");
}

// How many pairs of GPUs within a node have each kind of link, as "12 pcie, 8 nvlink x2".
std::string count_links(const TeamFacts& facts, std::span<const std::vector<int>> gpus) {
  std::map<std::pair<LinkKind, uint8_t>, int> counts;
  for (size_t a = 0; a < gpus.size(); ++a) {
    for (const std::vector<int>& other : gpus.first(a)) {
      const Link& link = facts.gpus->link(gpus[a][0], other[0]);
      if (facts.node_of(gpus[a][0]) == facts.node_of(other[0])) ++counts[{link.kind, link.lanes}];
    }
  }
  return join(counts, ", ", [](const auto& each) {
    const auto [kind, lanes] = each.first;
    return fmt::format("{} {}", each.second, to_string(Link{kind, lanes}));
  });
}

std::string_view sharing_of(const GpuLayout& layout) {
  if (layout.max_on_one_gpu == 1) return "none";
  if (layout.time_sliced) return "time-sliced";
  return layout.placements.front().mps ? "mps" : "threads";
}

std::string normalized(std::string_view value) {
  std::string text = lower(value);
  std::erase_if(text, [](char each) { return each == ' ' || each == '\t'; });
  return text;
}

}  // namespace

Profile profile_of(const TeamFacts& facts, const std::optional<Topology>& loaded,
                   bool gpus_sought) {
  Profile profile = {{"ranks", std::to_string(facts.size)}, {"nodes", std::to_string(facts.nodes)}};
  if (const int cores = loaded ? loaded->nodes.front().cores : count_cores(); cores > 0) {
    profile["cores"] = std::to_string(cores);
  }
  if (facts.gpus) {
    const auto gpus = facts.gpus->ranks_by_gpu();
    profile["gpus"] = std::to_string(gpus.size());
    profile["gpu_model"] = models_of(*facts.gpus, loaded ? *loaded : this_machine());
    profile["links"] = count_links(facts, gpus);
    profile["ranks_a_gpu"] = std::to_string(facts.gpus->max_on_one_gpu);
    profile["sharing"] = sharing_of(*facts.gpus);
  } else if (gpus_sought) {
    profile["gpus"] = "0";
  }
  std::erase_if(profile, [](const auto& each) { return each.second.empty(); });
  return profile;
}

std::string differences(const Profile& there, const Profile& here) {
  std::vector<std::string> parts;
  for (const std::string_view key : kProfileKeys) {
    const auto theirs = there.find(key);
    const auto ours = here.find(key);
    if (theirs == there.end() || ours == here.end()) continue;
    if (normalized(theirs->second) == normalized(ours->second)) continue;
    parts.push_back(fmt::format("{}: {:.100} there, {} here", key, theirs->second, ours->second));
  }
  return join(parts, "; ");
}

}  // namespace tutti
