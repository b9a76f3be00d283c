// Topologies and teams as text, for tutti_info and the log.
#include <algorithm>

#include "report/team_description.h"

namespace tutti {
namespace {

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string abbreviate(const Link& link) {
  switch (link.kind) {
    case LinkKind::pcie: return fmt::format("P{}", link.distance);
    case LinkKind::nvlink: return fmt::format("NV{}", link.lanes);
    case LinkKind::nvswitch: return fmt::format("SW{}", link.lanes);
    case LinkKind::same_gpu: return ".";
    case LinkKind::none: break;
  }
  return "-";
}

std::string describe_links(const Node& node) {
  const size_t count = node.gpus.size();
  std::string text = "  links ";
  for (size_t b = 0; b < count; ++b) text += fmt::format("{:>6}", b);
  for (size_t a = 0; a < count; ++a) {
    text += fmt::format("\n  {:>5} ", a);
    for (size_t b = 0; b < count; ++b) text += fmt::format("{:>6}", abbreviate(node.link(a, b)));
  }
  return text + '\n';
}

std::string describe_node(const Node& node, size_t index) {
  std::string text = fmt::format("node {}", index);
  text += node.name.empty() ? ": " : fmt::format(" ({}): ", node.name);
  if (node.sockets > 0) text += counted(node.sockets, "socket") + ", ";
  if (node.cores > 0) text += counted(node.cores, "core") + ", ";
  text += counted(node.gpus.size(), "GPU") + '\n';
  for (const NumaNode& each : node.numa) {
    text += fmt::format("  NUMA {}: CPUs {}\n", each.id, each.cpus.empty() ? "none" : each.cpus);
  }
  for (size_t i = 0; i < node.gpus.size(); ++i) {
    const GpuInfo& gpu = node.gpus[i];
    text += fmt::format("  GPU {}: {}, {}", i, gpu.uuid, gpu.pci);
    if (!gpu.name.empty()) text += ", " + gpu.name;
    if (gpu.numa >= 0) text += fmt::format(", NUMA {}", gpu.numa);
    if (!gpu.cpus.empty()) text += ", CPUs " + gpu.cpus;
    for (const size_t nic : node.nics_of(i))
      text += fmt::format(", NIC {} (P{})", node.nics[nic].name, node.nics[nic].distances[i]);
    text += '\n';
  }
  for (const NicInfo& nic : node.nics) text += fmt::format("  NIC {}: {}\n", nic.name, nic.pci);
  if (node.gpus.size() > 1) text += describe_links(node);
  for (const std::string& note : node.notes) text += fmt::format("  note: {}\n", note);
  return text;
}

std::string describe_sharing(const GpuLayout& layout, const std::vector<int>& ranks) {
  if (ranks.size() == 1) return "";
  bool threads = true;
  bool mps = true;
  for (const int rank : ranks) {
    threads &= layout.placements[rank].process == layout.placements[ranks.front()].process;
    mps &= layout.placements[rank].mps;
  }
  if (threads) return " (threads of one process)";
  return mps ? " (shared under MPS)" : " (time-sliced: no MPS)";
}

std::string describe_ring(const GpuLayout& layout) {
  if (layout.ring.empty()) return "  no ring: too few of the GPUs have peer access\n";
  Link worst = layout.link(layout.ring.back(), layout.ring.front());
  for (size_t i = 1; i < layout.ring.size(); ++i) {
    worst = worse_of(worst, layout.link(layout.ring[i - 1], layout.ring[i]));
  }
  return fmt::format("  ring: {} (slowest link: {})\n", join(layout.ring, " "), to_string(worst));
}

}  // namespace

std::string name_ranks(const std::vector<int>& ascending) {
  std::vector<std::pair<int, int>> runs;
  for (const int rank : ascending) {
    if (runs.empty() || runs.back().second + 1 != rank) runs.emplace_back(rank, rank);
    runs.back().second = rank;
  }
  return (ascending.size() == 1 ? "rank " : "ranks ") + join(runs, ", ", format_range);
}

std::string describe(const Topology& topology) {
  std::string text;
  for (size_t i = 0; i < topology.nodes.size(); ++i) text += describe_node(topology.nodes[i], i);
  if (std::ranges::all_of(topology.nodes, [](auto& node) { return node.gpus.size() < 2; }))
    return text;
  return text +
         "NVn: n NVLinks   SWn: n NVLinks to an NVSwitch   -: no peer access\n"
         "Pn: PCIe, from P0 (one switch) to P4 (across NUMA nodes)\n";
}

std::string describe(const TeamFacts& facts) {
  std::string text =
      fmt::format("a {}team of {} on {}\n", facts.reproducible ? "reproducible " : "",
                  counted(facts.size, "rank"), counted(facts.nodes, "node"));
  if (!facts.gpus) {
    return text +
           fmt::format("  no GPUs{}{}\n", facts.why_no_gpus.empty() ? "" : ": ", facts.why_no_gpus);
  }
  const GpuLayout& layout = *facts.gpus;
  for (const std::vector<int>& ranks : layout.ranks_by_gpu()) {
    text += fmt::format("  {}: rank{} {}{}\n", layout.placements[ranks[0]].gpu,
                        ranks.size() == 1 ? "" : "s", join(ranks, ", "),
                        describe_sharing(layout, ranks));
  }
  return layout.size() > 1 ? text + describe_ring(layout) : text;
}

}  // namespace tutti
