// Reads another machine from hwloc's XML, with what that has in place of NVML's answers.
#include <algorithm>

#include "support/error.h"
#include "support/text.h"
#include "topo/machine.h"

namespace tutti {
namespace {

constexpr unsigned kNvidia = 0x10de;
constexpr unsigned kDisplayClass = 3;
// hwloc gives each NVLink 20,000 MB/s in the first generation, 25,000 in the next three, and 50,000
// since. No GPU has more than 18.
constexpr uint64_t kLaneSpeeds[] = {25'000, 20'000, 50'000};
constexpr uint64_t kMaxNvLinks = 18;

std::string info_of(hwloc_obj_t object, const char* name) {
  const char* const value = hwloc_obj_get_info_by_name(object, name);
  if (value) return printable(value);
  for (hwloc_obj_t each = object->io_first_child; each; each = each->next_sibling) {
    if (std::string found = info_of(each, name); !found.empty()) return found;
  }
  return "";
}

uint8_t lanes_for(uint64_t speed) {
  for (const uint64_t lane : kLaneSpeeds) {
    if (speed % lane == 0 && speed / lane <= kMaxNvLinks) return speed / lane;
  }
  return std::clamp<uint64_t>(speed / kLaneSpeeds[0], 1, kMaxNvLinks);
}

// False if the file does not have them.
bool read_nvlinks(const Machine& machine, const std::vector<hwloc_obj_t>& gpus, Node& node) {
  hwloc_distances_s* matrix = nullptr;
  unsigned found = 1;
  hwloc_distances_get_by_name(machine.get(), "NVLinkBandwidth", &found, &matrix, 0);
  if (!matrix) return false;
  const auto release = [&](hwloc_distances_s* each) {
    hwloc_distances_release(machine.get(), each);
  };
  const std::unique_ptr<hwloc_distances_s, decltype(release)> owner(matrix, release);

  const auto gpu_of = [&](unsigned end) -> size_t {
    return std::ranges::find(gpus, matrix->objs[end]->parent) - gpus.begin();
  };
  std::vector<uint64_t> to_switches(gpus.size());
  for (unsigned from = 0; from < matrix->nbobjs; ++from) {
    const size_t a = gpu_of(from);
    for (unsigned to = 0; a < gpus.size() && to < matrix->nbobjs; ++to) {
      const uint64_t speed = matrix->values[from * matrix->nbobjs + to];
      const size_t b = gpu_of(to);
      if (matrix->objs[to]->type == HWLOC_OBJ_PCI_DEVICE) to_switches[a] += speed;
      if (b == gpus.size() || b == a || speed == 0) continue;
      node.set_link(a, b, {LinkKind::nvlink, lanes_for(speed), node.link(a, b).distance});
    }
  }
  for (size_t a = 0; a < gpus.size(); ++a) {
    for (size_t b = 0; b < a; ++b) {
      if (const uint64_t speed = std::min(to_switches[a], to_switches[b]); speed > 0)
        node.set_link(a, b, {LinkKind::nvswitch, lanes_for(speed), node.link(a, b).distance});
    }
  }
  return true;
}

}  // namespace

Topology read_hwloc_xml(const std::string& text) {
  const Machine machine = load_machine(/*with_devices=*/true, &text);
  if (!machine) {
    fail(TUTTI_ERROR_SETTING,
         "it is hwloc's XML, but damaged or of a later version than hwloc {} reads; on that "
         "machine, run tutti_info --save FILE",
         HWLOC_VERSION);
  }
  std::vector<hwloc_obj_t> gpus = objects_of(machine, HWLOC_OBJ_PCI_DEVICE);
  std::erase_if(gpus, [](hwloc_obj_t each) {
    const auto& pci = each->attr->pcidev;
    return pci.vendor_id != kNvidia || pci.class_id >> 8 != kDisplayClass;
  });
  std::ranges::sort(gpus, pci_before, pci_address_of);

  Node node{.name = info_of(hwloc_get_root_obj(machine.get()), "HostName")};
  for (hwloc_obj_t each : gpus) {
    const std::string uuid = lower(info_of(each, "NVIDIAUUID"));
    const std::string pci = pci_address_of(each);
    GpuInfo gpu{.uuid = "GPU-" + (uuid.starts_with("gpu-") ? uuid.substr(4) : "at-" + pci),
                .pci = pci,
                .name = info_of(each, "GPUModel")};
    place_gpu(machine, hwloc_get_non_io_ancestor_obj(machine.get(), each)->cpuset, gpu);
    node.gpus.push_back(std::move(gpu));
  }
  node.clear_links();
  for (size_t a = 0; a < gpus.size(); ++a) {
    for (size_t b = 0; b < a; ++b)
      node.set_link(a, b, {LinkKind::pcie, 0, distance_between(gpus[a], gpus[b])});
  }
  if (!read_nvlinks(machine, gpus, node) && gpus.size() > 1) {
    node.notes.emplace_back(
        "hwloc's XML lists no NVLinks, so peer access over PCIe is assumed; tutti_info --save "
        "finds them");
  }
  complete_node(machine, node);
  return {{std::move(node)}};
}

}  // namespace tutti
