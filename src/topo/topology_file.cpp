// The saved form of a topology, which docs/reference/file-formats.md specifies. A later release may
// add keys; only a change in the meaning of one raises the version, and every older version stays
// readable.
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <utility>

#include "support/error.h"
#include "support/json.h"
#include "support/text.h"
#include "topo/topology.h"

namespace tutti {
namespace {

constexpr std::string_view kFormat = "tutti-topology";
constexpr int kVersion = 1;
constexpr size_t kMaxMebibytes = 16;
constexpr size_t kMaxGpusOnANode = 64;
constexpr int kLargestCount = 1 << 20;

std::string read_cpus(const JsonValue& owner) {
  const std::string text = owner.text_or_empty("cpus");
  std::vector<std::string> ranges;
  for (const std::string_view range : split(text, ",")) {
    const size_t dash = range.find('-');
    const auto first = parse_number<uint16_t>(trim(range.substr(0, dash)));
    const auto last = parse_number<uint16_t>(trim(range.substr(dash + 1)));
    if (!first || !last || *first > *last) {
      owner.at("cpus").refuse(fmt::format(R"(is "{:.60}", not a list such as "0-15,32")", text));
    }
    ranges.push_back(first == last ? std::to_string(*first) : fmt::format("{}-{}", *first, *last));
  }
  return fmt::format("{}", fmt::join(ranges, ","));
}

std::string read_pci(const JsonValue& value) {
  const std::string text = value.text();
  std::vector<unsigned> parts;
  const auto words = split(text, ":.");
  for (const std::string_view word : words) {
    unsigned part = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), part, 16);
    if (error == std::errc{} && end == word.data() + word.size()) parts.push_back(part);
  }
  if (words.size() != 4 || parts.size() != 4 || parts[1] > 255 || parts[2] > 255 || parts[3] > 7) {
    value.refuse(fmt::format(R"(is "{:.60}", not an address such as "0000:18:00.0")", text));
  }
  return pci_address(parts[0], parts[1], parts[2], parts[3]);
}

GpuInfo read_gpu(const JsonValue& value, std::set<std::string>& uuids) {
  const JsonValue uuid = value.at("uuid");
  const std::string text = lower(uuid.text());
  if (!text.starts_with("gpu-") || text.size() == 4) uuid.refuse(R"(must be "GPU-" and an id)");
  if (!uuids.insert(text).second) uuid.refuse("is that of an earlier GPU");
  return {.uuid = "GPU-" + text.substr(4),
          .pci = read_pci(value.at("pci")),
          .cpus = read_cpus(value),
          .name = value.text_or_empty("name"),
          .numa = value.number_or("numa", -1, -1, kLargestCount)};
}

// `places` maps a GPU's position in the file to its position in the node.
void read_link(const JsonValue& value, const std::vector<size_t>& places, Node& node) {
  const auto kinds = std::span(kLinkKindNames).first(static_cast<size_t>(LinkKind::same_gpu));
  const std::string word = lower(value.at("kind").text());
  const auto kind = std::ranges::find(kinds, word);
  if (kind == kinds.end()) {
    value.at("kind").refuse(fmt::format("is \"{:.60}\", not one of {}{}", word,
                                        fmt::join(kinds, ", "), did_you_mean(word, kinds)));
  }
  Link link{.kind = static_cast<LinkKind>(kind - kinds.begin())};
  if (link.kind >= LinkKind::nvlink) link.lanes = value.at("lanes").number(1, UINT8_MAX);
  link.distance = value.number_or("distance", 0, 0, UINT8_MAX);

  std::vector<size_t> ends;
  if (places.size() < 2) value.refuse("is on a node with fewer than two GPUs");
  for (const JsonValue& each : value.list("gpus")) {
    const size_t gpu = places[each.number(0, static_cast<int>(places.size()) - 1)];
    for (const size_t earlier : ends) {
      if (earlier == gpu) each.refuse("names a GPU again");
      node.set_link(earlier, gpu, link);
    }
    ends.push_back(gpu);
  }
  if (ends.size() < 2) value.refuse(R"(must list two or more "gpus")");
  value.note_unknown_keys("gpus kind lanes distance", node.notes);
}

Node read_node(const JsonValue& value, std::set<std::string>& uuids) {
  Node node{.name = value.text_or_empty("name"),
            .sockets = value.number_or("sockets", 0, 0, kLargestCount),
            .cores = value.number_or("cores", 0, 0, kLargestCount)};
  for (const JsonValue& each : value.list("notes")) node.notes.push_back(each.text());
  value.note_unknown_keys("name sockets cores numa gpus links notes", node.notes);
  for (const JsonValue& each : value.list("numa")) {
    node.numa.push_back({each.at("id").number(0, kLargestCount), read_cpus(each)});
    each.note_unknown_keys("id cpus", node.notes);
  }
  std::vector<std::string> addresses;
  for (const JsonValue& each : value.list("gpus")) {
    if (node.gpus.size() == kMaxGpusOnANode) {
      each.refuse(fmt::format("is past the limit of {} GPUs on a node", kMaxGpusOnANode));
    }
    const GpuInfo& gpu = node.gpus.emplace_back(read_gpu(each, uuids));
    if (std::ranges::count(addresses, gpu.pci) > 0) {
      each.at("pci").refuse("is that of an earlier GPU");
    }
    addresses.push_back(gpu.pci);
    each.note_unknown_keys("uuid pci cpus name numa", node.notes);
  }
  std::ranges::sort(node.gpus, pci_before, &GpuInfo::pci);
  std::vector<size_t> places;
  places.reserve(addresses.size());
  for (const std::string& each : addresses) {
    places.push_back(std::ranges::find(node.gpus, each, &GpuInfo::pci) - node.gpus.begin());
  }
  node.clear_links();
  for (const JsonValue& each : value.list("links")) read_link(each, places, node);
  return node;
}

Topology read_topology(const JsonValue& root) {
  root.expect_format(kFormat, kVersion);
  Topology topology;
  std::set<std::string> uuids;
  for (const JsonValue& each : root.list("nodes")) topology.nodes.push_back(read_node(each, uuids));
  if (topology.nodes.empty()) root.refuse(R"(must list one or more "nodes")");
  root.note_unknown_keys("format version nodes", topology.nodes.front().notes);
  return topology;
}

// One member a line, so that saved files read and compare well.
std::string write_list(std::string_view key, const std::vector<std::string>& members) {
  if (members.empty()) return fmt::format("\"{}\": []", key);
  return fmt::format("\"{}\": [\n        {}\n      ]", key, fmt::join(members, ",\n        "));
}

std::string write_node(const Node& node) {
  std::vector<std::string> numa;
  std::vector<std::string> gpus;
  std::vector<std::string> links;
  std::vector<std::string> notes(node.notes.size());
  std::ranges::transform(node.notes, notes.begin(), quote);
  numa.reserve(node.numa.size());
  for (const NumaNode& each : node.numa) {
    numa.push_back(fmt::format(R"({{"id": {}, "cpus": {}}})", each.id, quote(each.cpus)));
  }
  for (size_t a = 0; a < node.gpus.size(); ++a) {
    const GpuInfo& gpu = node.gpus[a];
    gpus.push_back(fmt::format(R"({{"uuid": {}, "pci": {}, "cpus": {}, "numa": {}, "name": {}}})",
                               quote(gpu.uuid), quote(gpu.pci), quote(gpu.cpus), gpu.numa,
                               quote(gpu.name)));
    for (size_t b = a + 1; b < node.gpus.size(); ++b) {
      const Link& link = node.link(a, b);
      links.push_back(
          fmt::format(R"({{"gpus": [{}, {}], "kind": "{}", "lanes": {}, "distance": {}}})", a, b,
                      kLinkKindNames[static_cast<size_t>(link.kind)], link.lanes, link.distance));
    }
  }
  const std::array members = {fmt::format(R"("name": {}, "sockets": {}, "cores": {})",
                                          quote(node.name), node.sockets, node.cores),
                              write_list("numa", numa), write_list("gpus", gpus),
                              write_list("links", links), write_list("notes", notes)};
  return fmt::format("    {{\n      {}\n    }}", fmt::join(members, ",\n      "));
}

}  // namespace

Topology load_topology(const std::string& path) {
  try {
    return read_topology(JsonValue::load(path, kMaxMebibytes));
  } catch (const Error& error) {
    fail(TUTTI_ERROR_SETTING, "topology file \"{}\": {}", path, error.what());
  }
}

std::string to_json(const Topology& topology) {
  std::vector<std::string> nodes(topology.nodes.size());
  std::ranges::transform(topology.nodes, nodes.begin(), write_node);
  return fmt::format("{{\n  \"format\": \"{}\",\n  \"version\": {},\n  \"nodes\": [\n{}\n  ]\n}}\n",
                     kFormat, kVersion, fmt::join(nodes, ",\n"));
}

}  // namespace tutti
