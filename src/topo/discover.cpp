// Discovers this machine: CPUs, NUMA nodes and NICs from hwloc, and GPUs from NVML.
#include <unistd.h>

#include <climits>
#include <cstdlib>

#include "topo/machine.h"
#include "topo/nvml.h"

namespace tutti {
namespace {

using CpuSet = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

void place_by_mask(const Machine& machine, const CpuMask& mask, GpuInfo& gpu) {
  if (mask.empty()) return;
  const CpuSet near(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  if (!near) throw std::bad_alloc();
  hwloc_bitmap_from_ulongs(near.get(), mask.size(), mask.data());
  // A container may be denied some of them.
  hwloc_bitmap_and(near.get(), near.get(), hwloc_topology_get_allowed_cpuset(machine.get()));
  place_gpu(machine, near.get(), gpu);
}

// Walking the PCI tree is the slowest thing that hwloc does.
bool may_have_nics() {
  return access("/sys/class/infiniband", F_OK) == 0 || std::getenv("HWLOC_XMLFILE") != nullptr;
}

}  // namespace

std::string host_name() {
  char name[HOST_NAME_MAX + 1] = {};
  return gethostname(name, HOST_NAME_MAX) == 0 ? name : "";
}

Topology discover_topology(const char* nvml_library) {
  Node node{.name = host_name()};
  const std::vector<CpuMask> near = discover_gpus(nvml_library, node);
  if (const Machine machine = load_machine(may_have_nics())) {
    for (size_t i = 0; i < near.size(); ++i) place_by_mask(machine, near[i], node.gpus[i]);
    complete_node(machine, node);
  } else {
    node.notes.emplace_back("no CPU is listed, as hwloc could not read this machine");
  }
  return {{std::move(node)}};
}

const Topology& this_machine() {
  static const Topology topology = discover_topology();
  return topology;
}

int count_cores() {
  static const int cores = [] {
    const Machine machine = load_machine(/*with_devices=*/false);
    return machine ? static_cast<int>(objects_of(machine, HWLOC_OBJ_CORE).size()) : 0;
  }();
  return cores;
}

}  // namespace tutti
