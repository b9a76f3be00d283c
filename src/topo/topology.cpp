#include "topo/topology.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "support/error.h"
#include "support/text.h"

namespace tutti {
namespace {

Link link_of(GpuIndex a, GpuIndex b) {
  return a.node == b.node ? a.node->link(a.gpu, b.gpu) : Link{};
}

// Where that was not saved: switches have reduced since Hopper, whose GPUs have 18 links to them.
bool has_multicast(GpuIndex at) {
  const auto is_recent = [](Link link) {
    return link.kind == LinkKind::nvswitch && link.lanes >= 18;
  };
  const size_t count = at.node->gpus.size();
  const auto row = std::span(at.node->links).subspan(at.gpu * count, count);
  return at.node->gpus[at.gpu].multicast.value_or(std::ranges::any_of(row, is_recent));
}

size_t slots_on(const Node& node) { return std::max<size_t>(node.gpus.size(), 1); }

// Each node takes a block of ranks in proportion to its GPUs.
std::vector<GpuIndex> distribute(const Topology& topology, size_t ranks, size_t all_slots) {
  std::vector<GpuIndex> gpus;
  size_t slots_so_far = 0;
  for (const Node& node : topology.nodes) {
    slots_so_far += slots_on(node);
    const size_t end = (ranks * slots_so_far + all_slots - 1) / all_slots;
    for (size_t local = 0; gpus.size() < end; ++local) {
      gpus.push_back({&node, local % slots_on(node)});
    }
  }
  return gpus;
}

}  // namespace

void Node::clear_links() {
  links.assign(gpus.size() * gpus.size(), {});
  for (size_t gpu = 0; gpu < gpus.size(); ++gpu) set_link(gpu, gpu, {LinkKind::same_gpu});
}

// GPUs that have the same nearest NICs deal them out, so that none is idle while another is shared.
std::vector<size_t> Node::nics_of(size_t gpu) const {
  const auto nearest_to = [&](size_t of) {
    std::vector<size_t> nearest;
    for (size_t nic = 0; nic < nics.size(); ++nic) {
      const int least = nearest.empty() ? INT_MAX : nics[nearest[0]].distances[of];
      if (nics[nic].distances[of] < least) nearest.clear();
      if (nics[nic].distances[of] <= least) nearest.push_back(nic);
    }
    return nearest;
  };
  if (nics.empty() || gpu >= gpus.size()) return {};
  const std::vector<size_t> nearest = nearest_to(gpu);
  size_t place = 0;
  size_t sharers = 1;
  for (size_t other = 0; other < gpus.size(); ++other) {
    if (other == gpu || nearest_to(other) != nearest) continue;
    place += other < gpu;
    ++sharers;
  }
  const size_t first = place * nearest.size() / sharers;
  const size_t end = std::max(first + 1, (place + 1) * nearest.size() / sharers);
  const auto share = std::span(nearest).subspan(first, end - first);
  return {share.begin(), share.end()};
}

std::string pci_address(unsigned domain, unsigned bus, unsigned device, unsigned function) {
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", domain, bus, device, function);
}

// Only the domain varies in width.
bool pci_before(std::string_view a, std::string_view b) {
  return std::pair(a.size(), a) < std::pair(b.size(), b);
}

std::optional<GpuIndex> find_gpu(const Topology& topology, std::string_view uuid) {
  const std::string wanted = lower(uuid);
  for (const Node& node : topology.nodes) {
    for (size_t gpu = 0; gpu < node.gpus.size(); ++gpu) {
      if (lower(node.gpus[gpu].uuid) == wanted) return GpuIndex{&node, gpu};
    }
  }
  return std::nullopt;
}

std::optional<Link> link_between(const Topology& topology, std::string_view gpu_a,
                                 std::string_view gpu_b) {
  const auto a = find_gpu(topology, gpu_a);
  const auto b = find_gpu(topology, gpu_b);
  if (!a || !b) return std::nullopt;
  return link_of(*a, *b);
}

TeamFacts imagine_team(const Topology& topology, int ranks, bool mps) {
  size_t all_slots = 0;
  for (const Node& node : topology.nodes) all_slots += slots_on(node);
  if (all_slots == 0) fail(TUTTI_ERROR_ARGUMENT, "cannot imagine a team on no node");
  if (ranks == 0) ranks = static_cast<int>(all_slots);
  if (ranks < 0 || ranks > kMaxImaginedRanks) {
    fail(TUTTI_ERROR_ARGUMENT, "cannot imagine a team of {} ranks; ask for 1 to {}", ranks,
         kMaxImaginedRanks);
  }

  const std::vector<GpuIndex> gpus = distribute(topology, ranks, all_slots);
  TeamFacts facts{.size = ranks};
  std::vector<RankPlacement> placements;
  std::vector<uint64_t> nodes;
  for (size_t rank = 0; rank < gpus.size(); ++rank) {
    const Node& node = *gpus[rank].node;
    nodes.push_back(&node - topology.nodes.data());
    if (!node.gpus.empty()) {
      placements.push_back({.gpu = node.gpus[gpus[rank].gpu].uuid,
                            .process = rank,
                            .mps = mps,
                            .multicast = has_multicast(gpus[rank])});
    } else if (facts.why_no_gpus.empty()) {
      facts.why_no_gpus = fmt::format("node {} has no GPU", nodes.back());
    }
  }
  facts.set_nodes(nodes);
  if (!facts.why_no_gpus.empty()) return facts;

  std::vector<Link> links;
  links.reserve(gpus.size() * gpus.size());
  for (const GpuIndex a : gpus) {
    for (const GpuIndex b : gpus) links.push_back(link_of(a, b));
  }
  facts.gpus = arrange(std::move(placements), links);
  return facts;
}

}  // namespace tutti
