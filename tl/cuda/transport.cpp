// Device memory on one node: kernels over peer access or on windows in host memory, or else a
// bounce through the host.
#include "core/transport/host_staging.h"
#include "core/transport/host_staging_p2p.h"
#include "tl/cuda/algorithms/copy_engine.h"
#include "tl/cuda/algorithms/table.h"
#include "tl/cuda/channel.h"
#include "tl/list.h"

namespace tutti {
namespace {

std::string gpus_on_one_node(const TeamFacts& facts) {
  if (!facts.gpus) return has_gpus(facts);
  return facts.nodes == 1 ? "" : "the ranks are on several nodes";
}

template <size_t kRow>
constexpr Algorithm kernel_algorithm() {
  AlgorithmTraits traits = cuda_tl::kTraits[kRow];
  traits.memories = kDeviceMemory;
  traits.uses_peer_access = true;
  traits.lacks_reductions = cuda_tl::kRowReductions[kRow].ops != kAllReductions.ops;
  return {.traits = traits,
          .open = cuda_tl::open_windows,
          .enqueue = cuda_tl::enqueue<kRow>,
          .enqueue_fused = cuda_tl::enqueue_fused<kRow>,
          .make_p2p = contains(traits.collectives, TUTTI_SEND) ? cuda_tl::make_p2p : nullptr,
          .reductions = cuda_tl::kRowReductions[kRow],
          .reads_device_counts = contains(traits.collectives, TUTTI_ALLTOALLV),
          .is_kernel = true};
}

// The table's rows, then those rows again on windows in host memory, and the algorithms that need
// no kernel.
template <size_t... kRow>
constexpr auto cuda_algorithms(std::index_sequence<kRow...> /*rows*/) {
  return std::to_array<Algorithm>(
      {kernel_algorithm<kRow>()...,
       {.traits = {.name = "host_window",
                   .collectives = kAllRouted,
                   .memories = kDeviceMemory,
                   .tune = "38",
                   .model = cuda_tl::model_host_window,
                   .needs = cuda_tl::fits_kernels,
                   .avoids = cuda_tl::time_sliced},
        .open = cuda_tl::open_host_windows,
        .enqueue = cuda_tl::enqueue_on_host_windows,
        .enqueue_fused = cuda_tl::enqueue_fused_on_host_windows,
        .make_p2p = cuda_tl::make_p2p,
        .reads_device_counts = true,
        .is_kernel = true},
       {.traits =
            {.name = "bounce", .collectives = kAllRouted, .memories = kDeviceMemory, .tune = "35"},
        .open = open_staging,
        .run = run_staged<>,
        .enqueue = enqueue_staged<>,
        .make_p2p =
            [](const TeamView& team) {
              return make_staged_p2p(team, team.info.platform.open_host_p2p);
            },
        .mixes_memory = true},
       {.traits = {.name = "copy_engine",
                   .collectives = set_of(TUTTI_ALLGATHER, TUTTI_ALLTOALL, TUTTI_BCAST),
                   .memories = kDeviceMemory,
                   .needs = cuda_tl::all_pairs_linked},
        .open = cuda_tl::open_copy_engine,
        .enqueue = cuda_tl::enqueue_copies}});
}
constexpr auto kCudaAlgorithms = cuda_algorithms(std::make_index_sequence<cuda_tl::kRows>());

}  // namespace

Transport cuda_transport() {
  return {
      .name = "cuda",
      .ucc_name = "cuda",
      .numbered =
          "auto,ring,direct,packet,direct_push,bounce,split,packet_split,copy_engine,split_push,"
          "scatter_allgather,host_window,one_shot,two_shot,multi_shot",
      .needs = gpus_on_one_node,
      .algorithms = kCudaAlgorithms};
}

}  // namespace tutti
