// The saved form of a topology, which docs/reference/file-formats.md specifies. A later release may
// add keys; only a change in the meaning of one raises the version, and every older version stays
// readable.
#include <algorithm>
#include <set>

#include "support/error.h"
#include "support/json.h"
#include "support/text_file.h"
#include "topo/topology.h"

namespace tutti {
namespace {

constexpr std::string_view kFormat = "tutti-topology";
constexpr int kVersion = 1;
constexpr size_t kMaxTopologyBytes = 16 << 20;
constexpr size_t kMaxGpusOnANode = 64;
constexpr size_t kMaxNicsOnANode = 1024;
constexpr int kLargestCount = 1 << 20;

std::string read_cpus(const Json& owner) {
  const std::string text = owner.text_or_empty("cpus");
  const auto ranges = parse_cpu_list(text);
  if (!ranges)
    owner.at("cpus").refuse(fmt::format(R"(is "{:.60}", not a list such as "0-15,32")", text));
  return join(*ranges, ",", format_range);
}

std::string read_pci(const Json& value) {
  std::vector<unsigned> parts;
  const auto words = split(value.text(), ":.");
  for (const std::string_view word : words) {
    if (const auto part = parse_number<unsigned>(word, 16)) parts.push_back(*part);
  }
  if (words.size() != 4 || parts.size() != 4 || parts[1] > 255 || parts[2] > 255 || parts[3] > 7)
    value.refuse(
        fmt::format(R"(is "{:.60}", not an address such as "0000:18:00.0")", value.text()));
  return pci_address(parts[0], parts[1], parts[2], parts[3]);
}

GpuInfo read_gpu(const Json& value, std::set<std::string>& uuids) {
  const Json& uuid = value.at("uuid");
  const std::string text = lower(uuid.text());
  if (!text.starts_with("gpu-") || text.size() == 4) uuid.refuse(R"(must be "GPU-" and an id)");
  if (!uuids.insert(text).second) uuid.refuse("is that of an earlier GPU");
  std::optional<bool> multicast;
  if (const Json* said = value.find("multicast"))
    multicast = said->expect(Json::kBoolean).scalar == "true";
  return {.uuid = "GPU-" + text.substr(4),
          .pci = read_pci(value.at("pci")),
          .cpus = read_cpus(value),
          .name = value.text_or_empty("name"),
          .numa = value.number_or("numa", -1, -1, kLargestCount),
          .multicast = multicast};
}

// A link names GPUs by their positions in the file, which `listed` has. The node's are in PCI
// order.
void read_link(const Json& value, const std::vector<GpuInfo>& listed, Node& node) {
  const auto kinds = std::span(kLinkKindNames).first(static_cast<size_t>(LinkKind::same_gpu));
  const std::string word = lower(value.at("kind").text());
  const auto kind = std::ranges::find(kinds, word);
  if (kind == kinds.end()) {
    value.at("kind").refuse(fmt::format("is \"{:.60}\", not one of {}{}", word, join(kinds, ", "),
                                        did_you_mean(word, kinds)));
  }
  Link link{.kind = static_cast<LinkKind>(kind - kinds.begin())};
  if (link.kind >= LinkKind::nvlink) link.lanes = value.at("lanes").number(1, UINT8_MAX);
  link.distance = value.number_or("distance", 0, 0, UINT8_MAX);

  std::vector<size_t> ends;
  if (listed.size() < 2) value.refuse("is on a node with fewer than two GPUs");
  for (const Json& each : value.list("gpus")) {
    const std::string& pci = listed[each.number(0, static_cast<int>(listed.size()) - 1)].pci;
    const size_t gpu = std::ranges::find(node.gpus, pci, &GpuInfo::pci) - node.gpus.begin();
    for (const size_t earlier : ends) {
      if (earlier == gpu) each.refuse("names a GPU again");
      node.set_link(earlier, gpu, link);
    }
    ends.push_back(gpu);
  }
  if (ends.size() < 2) value.refuse(R"(must list two or more "gpus")");
  value.note_unknown_keys("gpus kind lanes distance", node.notes);
}

// Its distances go by the GPUs' positions in the file.
NicInfo read_nic(const Json& value, const std::vector<GpuInfo>& listed, Node& node) {
  NicInfo nic{.name = value.at("name").text(), .pci = read_pci(value.at("pci"))};
  if (nic.name.empty()) value.at("name").refuse(R"(must be a port, as "mlx5_0:1")");
  if (std::ranges::count(node.nics, nic.name, &NicInfo::name) > 0)
    value.at("name").refuse("is that of an earlier NIC");
  const auto& distances = value.list("distances");
  if (distances.size() != listed.size())
    value.refuse(fmt::format(R"(must list {} "distances", one for each GPU)", listed.size()));
  for (const GpuInfo& gpu : node.gpus) {
    const size_t place = std::ranges::find(listed, gpu.pci, &GpuInfo::pci) - listed.begin();
    nic.distances.push_back(distances[place].number(0, UINT8_MAX));
  }
  value.note_unknown_keys("name pci distances", node.notes);
  return nic;
}

Node read_node(const Json& value, std::set<std::string>& uuids) {
  Node node{.name = value.text_or_empty("name"),
            .sockets = value.number_or("sockets", 0, 0, kLargestCount),
            .cores = value.number_or("cores", 0, 0, kLargestCount)};
  for (const Json& each : value.list("notes")) node.notes.push_back(each.text());
  value.note_unknown_keys("name sockets cores numa gpus links nics notes", node.notes);
  for (const Json& each : value.list("numa")) {
    node.numa.push_back({each.at("id").number(0, kLargestCount), read_cpus(each)});
    each.note_unknown_keys("id cpus", node.notes);
  }
  for (const Json& each : value.list("gpus")) {
    if (node.gpus.size() == kMaxGpusOnANode)
      each.refuse(fmt::format("is past the limit of {} GPUs on a node", kMaxGpusOnANode));
    const GpuInfo& gpu = node.gpus.emplace_back(read_gpu(each, uuids));
    if (std::ranges::count(node.gpus, gpu.pci, &GpuInfo::pci) > 1)
      each.at("pci").refuse("is that of an earlier GPU");
    each.note_unknown_keys("uuid pci cpus name numa multicast", node.notes);
  }
  const std::vector<GpuInfo> listed = node.gpus;
  std::ranges::sort(node.gpus, pci_before, &GpuInfo::pci);
  node.clear_links();
  for (const Json& each : value.list("links")) read_link(each, listed, node);
  for (const Json& each : value.list("nics")) {
    if (node.nics.size() == kMaxNicsOnANode)
      each.refuse(fmt::format("is past the limit of {} NICs on a node", kMaxNicsOnANode));
    node.nics.push_back(read_nic(each, listed, node));
  }
  std::ranges::stable_sort(node.nics, pci_before, &NicInfo::pci);
  return node;
}

Json gpu_to_json(const GpuInfo& gpu) {
  Json json{{"uuid", gpu.uuid},
            {"pci", gpu.pci},
            {"cpus", gpu.cpus},
            {"numa", gpu.numa},
            {"name", gpu.name}};
  if (gpu.multicast) json.add("multicast", *gpu.multicast);
  return json;
}

Json node_to_json(const Node& node) {
  std::vector<Json> links;
  for (size_t a = 0; a < node.gpus.size(); ++a) {
    for (size_t b = a + 1; b < node.gpus.size(); ++b) {
      const Link& link = node.link(a, b);
      links.push_back({{"gpus", Json::list_of(std::array{a, b})},
                       {"kind", name_of(link.kind)},
                       {"lanes", link.lanes},
                       {"distance", link.distance}});
    }
  }
  const auto numa = [](const NumaNode& each) { return Json{{"id", each.id}, {"cpus", each.cpus}}; };
  const auto nic = [](const NicInfo& each) {
    return Json{
        {"name", each.name}, {"pci", each.pci}, {"distances", Json::list_of(each.distances)}};
  };
  Json json{{"name", node.name},
            {"sockets", node.sockets},
            {"cores", node.cores},
            {"numa", Json::list_of(node.numa, numa)},
            {"gpus", Json::list_of(node.gpus, gpu_to_json)},
            {"links", Json::list_of(links)},
            {"notes", Json::list_of(node.notes)}};
  if (!node.nics.empty()) json.add("nics", Json::list_of(node.nics, nic));
  return json;
}

// By way of the saved form, so that the same limits hold.
std::string xml_to_json(const std::string& text) {
  if (text.find("<topology") != std::string::npos) return to_json(read_hwloc_xml(text));
  fail(
      TUTTI_ERROR_SETTING,
      "it is {}, which Tutti does not read; on that machine, run tutti_info --save FILE, or "
      "lstopo FILE.xml",
      text.find("<system") != std::string::npos ? "NCCL's topology XML" : "XML of an unknown kind");
}

}  // namespace

Topology load_topology(const std::string& path) try {
  const std::string text = read_text_file(path, kMaxTopologyBytes);
  const size_t first = text.find_first_not_of("\xef\xbb\xbf \t\r\n");
  const bool is_xml = first != std::string::npos && text[first] == '<';
  const Json root = Json::parse(is_xml ? xml_to_json(text.substr(first)) : text);
  root.expect_format(kFormat, kVersion);
  Topology topology;
  std::set<std::string> uuids;
  for (const Json& each : root.list("nodes")) topology.nodes.push_back(read_node(each, uuids));
  if (topology.nodes.empty()) root.refuse(R"(must list one or more "nodes")");
  root.note_unknown_keys("format version nodes", topology.nodes.front().notes);
  return topology;
} catch (const Error& error) {
  fail(TUTTI_ERROR_SETTING, "topology file \"{}\": {}", path, error.what());
}

std::string to_json(const Topology& topology) {
  const Json nodes = Json::list_of(topology.nodes, node_to_json);
  return Json{{"format", kFormat}, {"version", kVersion}, {"nodes", nodes}}.dump() + '\n';
}

}  // namespace tutti
