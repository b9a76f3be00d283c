// The GPUs of this machine, from NVIDIA's management library, which is loaded at run time.
#pragma once

#include "topo/topology.h"

namespace tutti {

// A bit for each CPU.
using CpuMask = std::vector<unsigned long>;

// Adds the GPUs and their links to `node`, and returns the CPUs near each, which are empty where
// unknown. Whatever goes wrong becomes one of the node's notes.
std::vector<CpuMask> discover_gpus(const char* nvml_library, Node& node);

struct GpuThrottling {
  unsigned mhz = 0;  // of its SMs
  unsigned highest_mhz = 0;
  std::vector<std::string_view> reasons;  // being idle is none
};
// Nothing where NVML cannot tell.
std::optional<GpuThrottling> read_throttling(const char* nvml_library, const std::string& uuid);

}  // namespace tutti
