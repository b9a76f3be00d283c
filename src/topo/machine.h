// What is read from hwloc, of this machine or of one that an XML file describes.
#pragma once

#include <hwloc.h>

#include <memory>

#include "topo/topology.h"

namespace tutti {

using Machine = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

// This machine, unless there is `xml`. Null where hwloc fails.
Machine load_machine(bool with_devices, const std::string* xml = nullptr);

std::vector<hwloc_obj_t> objects_of(const Machine& machine, hwloc_obj_type_t type);
std::string pci_address_of(hwloc_obj_t device);
PcieDistance distance_between(hwloc_obj_t a, hwloc_obj_t b);

// Gives `gpu` those CPUs, and their NUMA node.
void place_gpu(const Machine& machine, hwloc_const_bitmap_t near, GpuInfo& gpu);
// Adds the CPUs and the NICs to a node that has its GPUs.
void complete_node(const Machine& machine, Node& node);

}  // namespace tutti
