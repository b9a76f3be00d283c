// Device memory on one node: kernels over peer access, or else a bounce through the host.
#include <algorithm>

#include "core/transport/host_staging.h"
#include "core/transport/host_staging_p2p.h"
#include "tl/cuda/algorithms/copy_engine.h"
#include "tl/cuda/channel.h"
#include "tl/list.h"

namespace tutti {
namespace {

using cuda_tl::enqueue;
using cuda_tl::open_windows;
using cuda_tl::Protocol;

std::string gpus_on_one_node(const TeamFacts& facts) {
  if (!facts.gpus) return facts.why_no_gpus;
  return facts.nodes == 1 ? "" : "the ranks are on several nodes";
}

std::string fits_kernels(const TeamFacts& facts) {
  if (facts.size >= 2 && facts.size <= kMaxGpuRanks) return "";
  return fmt::format("its kernels are for 2 to {} ranks", kMaxGpuRanks);
}

// Names the first two ranks whose link is worse than `least`.
std::string first_without(const GpuLayout& gpus, LinkKind least, std::string_view what) {
  for (int a = 0; a < gpus.size(); ++a) {
    for (int b = a + 1; b < gpus.size(); ++b) {
      if (gpus.link(a, b).kind < least)
        return fmt::format("ranks {} and {} have no {}", gpus.placements[a].rank,
                           gpus.placements[b].rank, what);
    }
  }
  return "";
}

std::string all_pairs_linked(const TeamFacts& facts) {
  const std::string size = fits_kernels(facts);
  return size.empty() ? first_without(*facts.gpus, LinkKind::pcie, "peer access") : size;
}

std::string has_ring(const TeamFacts& facts) {
  if (!facts.gpus->ring.empty() || !fits_kernels(facts).empty()) return fits_kernels(facts);
  return "no ring of peer access joins all GPUs";
}

std::string time_sliced(const TeamFacts& facts) {
  return facts.gpus->time_sliced
             ? "ranks take turns on one GPU, so a kernel would spin for whole time slices"
             : "";
}

// Over PCIe, all pairs at once would crowd the bridges, which a ring crosses only once each way.
std::string ring_gains_nothing(const TeamFacts& facts) {
  if (facts.gpus->time_sliced) return time_sliced(facts);
  const bool some_pcie = !first_without(*facts.gpus, LinkKind::nvlink, "").empty();
  return some_pcie && facts.size > 2 ? "" : "every pair has a link of its own";
}

constexpr Algorithm kCudaAlgorithms[] = {
    {.traits =
         {.name = "packet",
          .collectives = kAllCollectives & ~kOpenEnded,
          .memories = kDeviceMemory,
          .tune = "0-512k:70#allreduce,bcast:[5-inf]:32k-512k:0#reduce_scatter:[5-inf]:60k-512k:0",
          .needs = all_pairs_linked,
          .avoids = time_sliced,
          .max_bytes_per_rank = cuda_tl::kMaxPacketBytes},
     .open = open_windows,
     .enqueue = enqueue<Protocol::packet>,
     .is_kernel = true},
    {.traits = {.name = "packet_split",
                .collectives = kOneVector,
                .memories = kDeviceMemory,
                .tune = "[2]:0-192k:68#bcast:0-384k:68#reduce:[3-inf]:0-512k:68#"
                        "allreduce:[3-4]:0-384k:68#allreduce:[5-inf]:0-256k:68",
                .needs = all_pairs_linked,
                .avoids = time_sliced,
                .max_bytes_per_rank = cuda_tl::kMaxSplitPacketBytes},
     .open = open_windows,
     .enqueue = enqueue<Protocol::packet_split>,
     .is_kernel = true},
    {.traits = {.name = "direct",
                .aliases = "linear,direct_pull",
                .collectives = kAllRouted,
                .memories = kDeviceMemory,
                .tune = "60",
                .needs = all_pairs_linked,
                .avoids = time_sliced},
     .open = open_windows,
     .enqueue = enqueue<Protocol::pull>,
     .make_p2p = cuda_tl::make_p2p,
     .reads_device_counts = true,
     .is_kernel = true},
    {.traits = {.name = "direct_push",
                .collectives = kAllCollectives,
                .memories = kDeviceMemory,
                .tune = "55#gatherv,scatterv:[2]:62",
                .needs = all_pairs_linked,
                .avoids = time_sliced},
     .open = open_windows,
     .enqueue = enqueue<Protocol::push>,
     .reads_device_counts = true,
     .is_kernel = true},
    {.traits = {.name = "split",
                .collectives = set_of(TUTTI_ALLREDUCE, TUTTI_REDUCE),
                .memories = kDeviceMemory,
                .tune = "[2-4]:1536k-inf:65#[5-inf]:768k-inf:65",
                .needs = all_pairs_linked,
                .avoids = time_sliced},
     .open = open_windows,
     .enqueue = enqueue<Protocol::split>,
     .is_kernel = true},
    {.traits = {.name = "ring",
                .collectives =
                    set_of(TUTTI_ALLGATHER, TUTTI_ALLGATHERV, TUTTI_BARRIER, TUTTI_BCAST),
                .memories = kDeviceMemory,
                .tune = "65",
                .needs = has_ring,
                .avoids = ring_gains_nothing},
     .open = open_windows,
     .enqueue = enqueue<Protocol::ring>,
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
                .needs = all_pairs_linked},
     .open = cuda_tl::open_copy_engine,
     .enqueue = cuda_tl::enqueue_copies},
};

}  // namespace

Transport cuda_transport() {
  return {.name = "cuda",
          .ucc_name = "cuda",
          .numbered = "auto,ring,direct,packet,direct_push,bounce,split,packet_split,copy_engine",
          .needs = gpus_on_one_node,
          .algorithms = kCudaAlgorithms};
}

}  // namespace tutti
