// Discovers this machine: CPUs and NUMA nodes from hwloc, and GPUs from NVML.
#include <hwloc.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <memory>

#include "topo/nvml.h"

namespace tutti {
namespace {

using Machine = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;
using CpuSet = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

// Null where hwloc fails.
Machine load_machine() {
  hwloc_topology_t raw = nullptr;
  Machine machine(hwloc_topology_init(&raw) == 0 ? raw : nullptr, hwloc_topology_destroy);
  if (!machine) return machine;
  // hwloc's device plug-ins would start CUDA and OpenCL, and its x86 probe would move this thread.
  hwloc_topology_set_io_types_filter(raw, HWLOC_TYPE_FILTER_KEEP_NONE);
  hwloc_topology_set_cache_types_filter(raw, HWLOC_TYPE_FILTER_KEEP_NONE);
  hwloc_topology_set_flags(raw, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  if (hwloc_topology_load(raw) != 0) machine.reset();
  return machine;
}

std::string list_of(hwloc_const_bitmap_t cpus) {
  std::string text(std::max(hwloc_bitmap_list_snprintf(nullptr, 0, cpus), 0), '\0');
  hwloc_bitmap_list_snprintf(text.data(), text.size() + 1, cpus);
  return text;
}

std::vector<hwloc_obj_t> objects_of(hwloc_topology_t machine, hwloc_obj_type_t type) {
  std::vector<hwloc_obj_t> objects;
  for (hwloc_obj_t each = nullptr; (each = hwloc_get_next_obj_by_type(machine, type, each));) {
    objects.push_back(each);
  }
  return objects;
}

void place_gpu(hwloc_topology_t machine, const CpuMask& mask, GpuInfo& gpu) {
  if (mask.empty()) return;
  const CpuSet near(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  if (!near) throw std::bad_alloc();
  hwloc_bitmap_from_ulongs(near.get(), mask.size(), mask.data());
  // A container may be denied some of them.
  hwloc_bitmap_and(near.get(), near.get(), hwloc_topology_get_allowed_cpuset(machine));
  gpu.cpus = list_of(near.get());

  auto numa = objects_of(machine, HWLOC_OBJ_NUMANODE);
  std::erase_if(numa, [&](hwloc_obj_t each) {
    return hwloc_bitmap_intersects(each->cpuset, near.get()) == 0;
  });
  if (numa.size() == 1) gpu.numa = static_cast<int>(numa.front()->os_index);
}

}  // namespace

std::string host_name() {
  char name[HOST_NAME_MAX + 1] = {};
  return gethostname(name, HOST_NAME_MAX) == 0 ? name : "";
}

Topology discover_topology(const char* nvml_library) {
  Node node{.name = host_name()};
  const std::vector<CpuMask> near = discover_gpus(nvml_library, node);
  if (const Machine machine = load_machine()) {
    node.sockets = static_cast<int>(objects_of(machine.get(), HWLOC_OBJ_PACKAGE).size());
    node.cores = static_cast<int>(objects_of(machine.get(), HWLOC_OBJ_CORE).size());
    for (hwloc_obj_t each : objects_of(machine.get(), HWLOC_OBJ_NUMANODE)) {
      node.numa.push_back({static_cast<int>(each->os_index), list_of(each->cpuset)});
    }
    for (size_t i = 0; i < near.size(); ++i) place_gpu(machine.get(), near[i], node.gpus[i]);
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
    const Machine machine = load_machine();
    return machine ? static_cast<int>(objects_of(machine.get(), HWLOC_OBJ_CORE).size()) : 0;
  }();
  return cores;
}

}  // namespace tutti
