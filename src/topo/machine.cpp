#include "topo/machine.h"

#include <algorithm>

#include "support/error.h"
#include "support/text.h"

namespace tutti {
namespace {

std::string list_of(hwloc_const_bitmap_t cpus) {
  std::string text(std::max(hwloc_bitmap_list_snprintf(nullptr, 0, cpus), 0), '\0');
  hwloc_bitmap_list_snprintf(text.data(), text.size() + 1, cpus);
  return text;
}

// The bridges above a PCI device from the host's down, which is followed by a root port and then by
// two for each switch.
std::vector<hwloc_obj_t> bridges_above(hwloc_obj_t device) {
  std::vector<hwloc_obj_t> bridges;
  for (hwloc_obj_t each = device->parent; each->type == HWLOC_OBJ_BRIDGE; each = each->parent)
    bridges.insert(bridges.begin(), each);
  return bridges;
}

hwloc_const_bitmap_t numa_nodes_near(hwloc_obj_t device) {
  while (!device->nodeset) device = device->parent;
  return device->nodeset;
}

// An old file does not say which ports a card has.
std::vector<std::string> active_ports(hwloc_obj_t card) {
  constexpr std::string_view kActive = "4";
  std::vector<std::string> ports;
  for (int port = 1;; ++port) {
    const char* state = hwloc_obj_get_info_by_name(card, fmt::format("Port{}State", port).c_str());
    if (state ? state == kActive : port == 1)
      ports.push_back(fmt::format("{}:{}", card->name, port));
    if (!state) return ports;
  }
}

void add_nics(const Machine& machine, Node& node) {
  std::vector<hwloc_obj_t> gpus(node.gpus.size());
  for (size_t i = 0; i < gpus.size(); ++i)
    gpus[i] = hwloc_get_pcidev_by_busidstring(machine.get(), node.gpus[i].pci.c_str());
  for (hwloc_obj_t card : objects_of(machine, HWLOC_OBJ_OS_DEVICE)) {
    if (card->attr->osdev.type != HWLOC_OBJ_OSDEV_OPENFABRICS || !card->name ||
        card->parent->type != HWLOC_OBJ_PCI_DEVICE) {
      continue;
    }
    NicInfo nic{.pci = pci_address_of(card->parent)};
    for (hwloc_obj_t gpu : gpus)
      nic.distances.push_back(gpu ? distance_between(gpu, card->parent) : kAcrossNumaNodes);
    for (std::string& port : active_ports(card)) node.nics.emplace_back(nic).name = std::move(port);
  }
  std::ranges::stable_sort(node.nics, pci_before, &NicInfo::pci);
}

}  // namespace

Machine load_machine(bool with_devices, const std::string* xml) {
  hwloc_topology_t raw = nullptr;
  Machine machine(hwloc_topology_init(&raw) == 0 ? raw : nullptr, hwloc_topology_destroy);
  if (!machine) return machine;
  // These would start CUDA and its like, and the x86 probe would move this thread.
  for (const char* each : {"cuda", "gl", "levelzero", "nvml", "opencl", "rsmi"})
    hwloc_topology_set_components(raw, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, each);
  hwloc_topology_set_flags(raw, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  hwloc_topology_set_io_types_filter(
      raw, with_devices ? HWLOC_TYPE_FILTER_KEEP_ALL : HWLOC_TYPE_FILTER_KEEP_NONE);
  hwloc_topology_set_cache_types_filter(raw, HWLOC_TYPE_FILTER_KEEP_NONE);
  const bool has_source = !xml || hwloc_topology_set_xmlbuffer(
                                      raw, xml->c_str(), static_cast<int>(xml->size() + 1)) == 0;
  if (!has_source || hwloc_topology_load(raw) != 0) machine.reset();
  return machine;
}

std::vector<hwloc_obj_t> objects_of(const Machine& machine, hwloc_obj_type_t type) {
  std::vector<hwloc_obj_t> objects;
  for (hwloc_obj_t each = nullptr; (each = hwloc_get_next_obj_by_type(machine.get(), type, each));)
    objects.push_back(each);
  return objects;
}

std::string pci_address_of(hwloc_obj_t device) {
  const auto& pci = device->attr->pcidev;
  return pci_address(pci.domain, pci.bus, pci.dev, pci.func);
}

PcieDistance distance_between(hwloc_obj_t a, hwloc_obj_t b) {
  const std::vector<hwloc_obj_t> above_a = bridges_above(a);
  const std::vector<hwloc_obj_t> above_b = bridges_above(b);
  const size_t shared = std::ranges::mismatch(above_a, above_b).in1 - above_a.begin();
  if (shared == 0) {
    return hwloc_bitmap_isequal(numa_nodes_near(a), numa_nodes_near(b)) != 0 ? kOneNumaNode
                                                                             : kAcrossNumaNodes;
  }
  if (shared == 1) return kOneHostBridge;
  return std::max(above_a.size(), above_b.size()) - shared > 1 ? kSeveralSwitches : kOneSwitch;
}

void place_gpu(const Machine& machine, hwloc_const_bitmap_t near, GpuInfo& gpu) {
  gpu.cpus = list_of(near);
  auto numa = objects_of(machine, HWLOC_OBJ_NUMANODE);
  std::erase_if(numa,
                [&](hwloc_obj_t each) { return hwloc_bitmap_intersects(each->cpuset, near) == 0; });
  if (numa.size() == 1) gpu.numa = static_cast<int>(numa.front()->os_index);
}

void complete_node(const Machine& machine, Node& node) {
  node.sockets = static_cast<int>(objects_of(machine, HWLOC_OBJ_PACKAGE).size());
  node.cores = static_cast<int>(objects_of(machine, HWLOC_OBJ_CORE).size());
  for (hwloc_obj_t each : objects_of(machine, HWLOC_OBJ_NUMANODE))
    node.numa.push_back({static_cast<int>(each->os_index), list_of(each->cpuset)});
  add_nics(machine, node);
}

}  // namespace tutti
