// The GPUs of this machine, from NVIDIA's management library, which is loaded at run time.
#pragma once

#include "topo/topology.h"

namespace tutti {

// A bit for each CPU.
using CpuMask = std::vector<unsigned long>;

// Adds the GPUs and their links to `node`, and returns the CPUs near each, which are empty where
// unknown. Whatever goes wrong becomes one of the node's notes.
std::vector<CpuMask> discover_gpus(const char* nvml_library, Node& node);

}  // namespace tutti
