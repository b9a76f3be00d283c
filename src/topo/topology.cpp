#include "topo/topology.h"

#include <algorithm>
#include <utility>

#include "support/error.h"
#include "support/text.h"

namespace tutti {
namespace {

// A GPU of a node; on a node that has none, `gpu` is 0.
struct Place {
  const Node* node = nullptr;
  size_t gpu = 0;
};

std::optional<Place> find_gpu(const Topology& topology, std::string_view uuid) {
  const std::string wanted = lower(uuid);
  for (const Node& node : topology.nodes) {
    for (size_t gpu = 0; gpu < node.gpus.size(); ++gpu) {
      if (lower(node.gpus[gpu].uuid) == wanted) return Place{&node, gpu};
    }
  }
  return std::nullopt;
}

Link link_of(Place a, Place b) { return a.node == b.node ? a.node->link(a.gpu, b.gpu) : Link{}; }

size_t placements_on(const Node& node) { return std::max<size_t>(node.gpus.size(), 1); }

// Each node takes a block of ranks in proportion to its GPUs.
std::vector<Place> deal(const Topology& topology, size_t ranks, size_t all_placements) {
  std::vector<Place> places;
  size_t seats_so_far = 0;
  for (const Node& node : topology.nodes) {
    seats_so_far += placements_on(node);
    const size_t end = (ranks * seats_so_far + all_placements - 1) / all_placements;
    for (size_t local = 0; places.size() < end; ++local) {
      places.push_back({&node, local % placements_on(node)});
    }
  }
  return places;
}

}  // namespace

void Node::clear_links() {
  links.assign(gpus.size() * gpus.size(), {});
  for (size_t gpu = 0; gpu < gpus.size(); ++gpu) set_link(gpu, gpu, {LinkKind::same_gpu});
}

std::string pci_address(unsigned domain, unsigned bus, unsigned device, unsigned function) {
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", domain, bus, device, function);
}

// Only the domain varies in width.
bool pci_before(std::string_view a, std::string_view b) {
  return std::pair(a.size(), a) < std::pair(b.size(), b);
}

std::optional<Link> link_between(const Topology& topology, std::string_view gpu_a,
                                 std::string_view gpu_b) {
  const auto a = find_gpu(topology, gpu_a);
  const auto b = find_gpu(topology, gpu_b);
  if (!a || !b) return std::nullopt;
  return link_of(*a, *b);
}

TeamFacts imagine_team(const Topology& topology, int ranks, bool mps) {
  size_t all_placements = 0;
  for (const Node& node : topology.nodes) all_placements += placements_on(node);
  if (all_placements == 0) fail(TUTTI_ERROR_ARGUMENT, "cannot imagine a team on no node");
  if (ranks == 0) ranks = static_cast<int>(all_placements);
  if (ranks < 0 || ranks > kMaxImaginedRanks) {
    fail(TUTTI_ERROR_ARGUMENT, "cannot imagine a team of {} ranks; ask for 1 to {}", ranks,
         kMaxImaginedRanks);
  }

  const std::vector<Place> places = deal(topology, ranks, all_placements);
  TeamFacts facts{.size = ranks};
  std::vector<RankPlacement> placements;
  std::vector<uint64_t> nodes;
  for (size_t rank = 0; rank < places.size(); ++rank) {
    const Node& node = *places[rank].node;
    nodes.push_back(&node - topology.nodes.data());
    if (!node.gpus.empty()) {
      placements.push_back({node.gpus[places[rank].gpu].uuid, rank, mps});
    } else if (facts.why_no_gpus.empty()) {
      facts.why_no_gpus = fmt::format("node {} has no GPU", nodes.back());
    }
  }
  facts.set_nodes(nodes);
  if (!facts.why_no_gpus.empty()) return facts;

  std::vector<Link> links;
  links.reserve(places.size() * places.size());
  for (const Place a : places) {
    for (const Place b : places) links.push_back(link_of(a, b));
  }
  facts.gpus = arrange(std::move(placements), links);
  return facts;
}

}  // namespace tutti
