#include "compare/peer_settings.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "support/os.h"

namespace tutti::perftest::compare {
namespace {

// Ranks on one GPU spin on each other, so all their blocks have to be resident together.
constexpr int kNcclBlocksOnAGpu = 128;

}  // namespace

PeerSettings::PeerSettings() : variables_(environment("UCC_")) {
  for (const auto& [name, value] : variables_) unsetenv(name.c_str());
  variables_.merge(environment("NCCL_"));
}

std::string PeerSettings::apply(const Placement& placement) {
  // `emplace` leaves the user's own choices alone.
  if (placement.ranks_on_a_gpu > 0) variables_.emplace("UCC_TL_CUDA_TUNE", "inf");
  if (placement.shared()) {
    variables_.emplace("NCCL_MULTI_RANK_GPU_ENABLE", "1");
    variables_.emplace("NCCL_MAX_CTAS",
                       std::to_string(std::max(1, kNcclBlocksOnAGpu / placement.ranks_on_a_gpu)));
    // NCCL's kernels cost whole time slices, so UCC does better without them.
    if (!placement.mps) variables_.emplace("UCC_TLS", "cuda,ucp");
  }
  std::string line;
  for (const auto& [name, value] : variables_) {
    setenv(name.c_str(), value.c_str(), 1);
    line += fmt::format(" {}={}", name, value);
  }
  return line;
}

}  // namespace tutti::perftest::compare
