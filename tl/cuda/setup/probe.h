// The test of links at set-up. GPUs may claim peer access, and yet lose what is written.
#pragma once

#include <array>

#include "memory/cuda_driver.h"
#include "memory/gpu.h"
#include "support/error.h"
#include "tl/cuda/kernels.h"

namespace tutti::cuda_tl {

// All ranks end one, on the GPU too, before any begins the next.
enum class ProbeStep { write, read, judge };
inline constexpr ProbeStep kProbeSteps[] = {ProbeStep::write, ProbeStep::read, ProbeStep::judge};

// With the GPU's context current. The last step throws for a dead link. Its message takes the
// number of each of `links` from `ranks`.
inline void probe(ProbeStep step, Gpu& gpu, ProbeArgs links, std::span<const int> ranks) {
  if (step != ProbeStep::judge) {
    links.checks = step == ProbeStep::read;
    void* argument = &links;
    return check(cudaLaunchKernel(probe_kernel(), 1, kMaxGpuRanks, &argument, 0, gpu.stream()),
                 "probe the links");
  }
  std::array<uint64_t, kMaxGpuRanks> dead{};
  // A copy to pageable memory has ended when it returns.
  gpu.copy(gpu.stream(), dead.data(), links.probes[links.rank]->dead, sizeof dead);
  for (int peer = 0; peer < kMaxGpuRanks; ++peer) {
    if (!links.probes[peer] || dead[peer] == 0) continue;
    fail(TUTTI_ERROR_SYSTEM,
         "its GPU claims peer access to that of rank {}, but data does not arrive; check the "
         "IOMMU and the PCIe switches' ACS",
         ranks[peer]);
  }
}

}  // namespace tutti::cuda_tl
