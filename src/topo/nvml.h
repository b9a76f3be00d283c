// The GPUs of this machine, from NVIDIA's management library, which is loaded at run time.
#pragma once

#include <vector>

#include "topo/topology.h"

namespace tutti {

struct GpuSurvey {
  Node node;  // its GPUs, links and notes; nothing of CPUs
  // For each GPU, a bit for each nearby CPU; empty where unknown.
  std::vector<std::vector<unsigned long>> cpu_masks;
};

// Whatever goes wrong becomes a note.
GpuSurvey discover_gpus(const char* nvml_library);

}  // namespace tutti
