// Machines and their GPUs as one plain value, which can be saved and loaded.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "topo/layout.h"

namespace tutti {

struct GpuInfo {
  std::string uuid;  // "GPU-", then lower case
  std::string pci;   // as "0000:18:00.0"
  std::string cpus;  // those near it, as "0-15,32-47"; "" where unknown
  std::string name;
  int numa = -1;                  // -1 where unknown
  std::optional<bool> multicast;  // known only to a team, which asks CUDA
};

// An RDMA port that is up.
struct NicInfo {
  std::string name;  // as UCX has it: "mlx5_0:1"
  std::string pci;
  std::vector<int> distances;  // to each GPU of its node, as a PcieDistance
};

struct NumaNode {
  int id = 0;
  std::string cpus;
};

struct Node {
  std::string name;
  int sockets = 0;  // 0 where unknown
  int cores = 0;    // likewise
  std::vector<NumaNode> numa;
  std::vector<GpuInfo> gpus;       // in PCI order
  std::vector<Link> links;         // by pair of GPUs; symmetric
  std::vector<NicInfo> nics;       // in PCI order
  std::vector<std::string> notes;  // what could not be found out

  const Link& link(size_t a, size_t b) const { return links[a * gpus.size() + b]; }
  void set_link(size_t a, size_t b, Link link) {
    links[a * gpus.size() + b] = links[b * gpus.size() + a] = link;
  }
  // Sizes `links` for `gpus`, with no peer access between any two.
  void clear_links();
  // The places in `nics` of those that a GPU takes: its share of the nearest. None without NICs.
  std::vector<size_t> nics_of(size_t gpu) const;
};

struct Topology {
  std::vector<Node> nodes;
};

inline constexpr int kMaxImaginedRanks = 4096;

// The one spelling of a PCI address, and the order of those spellings.
std::string pci_address(unsigned domain, unsigned bus, unsigned device, unsigned function = 0);
bool pci_before(std::string_view a, std::string_view b);

inline constexpr const char* kNvmlLibrary = "libnvidia-ml.so.1";

std::string host_name();
// This machine, from hwloc and NVML. Starts no CUDA context.
Topology discover_topology(const char* nvml_library = kNvmlLibrary);
// The same, looked at once a process.
const Topology& this_machine();
// From hwloc alone; 0 where unknown.
int count_cores();

// Another machine, from what `lstopo FILE.xml` has written. Throws with a cause that calls it "it".
Topology read_hwloc_xml(const std::string& text);

// That, or a saved topology. Throws TUTTI_ERROR_SETTING with the file and the cause.
Topology load_topology(const std::string& path);
std::string to_json(const Topology& topology);

// A GPU of a node; on a node that has none, `gpu` is 0.
struct GpuIndex {
  const Node* node = nullptr;
  size_t gpu = 0;
};
std::optional<GpuIndex> find_gpu(const Topology& topology, std::string_view uuid);

// Nothing where either UUID is not in the topology.
std::optional<Link> link_between(const Topology& topology, std::string_view gpu_a,
                                 std::string_view gpu_b);

// An imagined team of `ranks` processes (0 for one a GPU), placed as tutti_run places them.
// Throws TUTTI_ERROR_ARGUMENT outside 0 to kMaxImaginedRanks.
TeamFacts imagine_team(const Topology& topology, int ranks, bool mps);

}  // namespace tutti
