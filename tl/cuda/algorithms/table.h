// The algorithms that are one kernel launch. To add one, write its header, include it here and give
// it a row. Selection, tutti_info, the kernels' instances and tests/kernels all follow this table.
#pragma once

#include <array>
#include <tuple>

#include "tl/cuda/algorithms/direct.h"
#include "tl/cuda/algorithms/one_shot.h"
#include "tl/cuda/algorithms/packet.h"
#include "tl/cuda/algorithms/packet_split.h"
#include "tl/cuda/algorithms/ring.h"
#include "tl/cuda/algorithms/scatter_allgather.h"
#include "tl/cuda/algorithms/split.h"
#include "tl/cuda/models.h"
#include "tl/cuda/setup/support_checks.h"

namespace tutti::cuda_tl {

// How fused.h moves the data of a fused call that selection has given to a row.
enum class Fused { never, where_quicker, in_one_shot, in_two_shots, in_rounds };

template <class Kernel>
struct Row {
  AlgorithmTraits traits;  // its name, what it runs, what it needs, and where it is the default
  Plan plan;               // on the host, for each call
  Kernel kernel;           // as run_collective describes it
  Fused fused = Fused::never;
  ReduceSet reductions = kAllReductions;
};
template <class Kernel>
Row(AlgorithmTraits, Plan, Kernel, Fused = {}, ReduceSet = {}) -> Row<Kernel>;

// A `tune` is for ranks that share one GPU, and a `model` for separate GPUs.
inline constexpr std::tuple kTable{
    Row{{.name = "packet",
         .collectives = kAllCollectives & ~kOpenEnded,
         .tune = "0-512k:70#allreduce,bcast:[5-inf]:32k-512k:0#reduce_scatter:[5-inf]:60k-512k:0#"
                 "allgather,alltoall:[5-inf]:256k-512k:0",
         .model = model_packet,
         .needs = all_pairs_linked,
         .avoids = time_sliced,
         .max_bytes_per_rank = kMaxPacketBytes},
        plan_packets,
        PacketKernel{},
        Fused::in_one_shot},
    Row{{.name = "packet_split",
         .collectives = kOneVector,
         .tune = "[2]:0-192k:68#bcast:0-384k:68#reduce:[3-inf]:0-512k:68#"
                 "allreduce:[3-4]:0-384k:68#allreduce:[5-inf]:0-256k:68",
         .model = model_packet_split,
         .needs = all_pairs_linked,
         .avoids = time_sliced,
         .max_bytes_per_rank = kMaxSplitPacketBytes},
        plan_packet_split,
        PacketSplitKernel{},
        Fused::in_two_shots},
    Row{{.name = "direct",
         .aliases = "linear,direct_pull",
         .collectives = kAllRouted,  // its sends and receives are those of p2p/
         .tune = "60",
         .model = model_direct,
         .needs = all_pairs_linked,
         .avoids = time_sliced},
        plan_direct,
        DirectKernel{},
        Fused::where_quicker},
    Row{{.name = "direct_push",
         .collectives = kAllCollectives,
         .tune = "55#gatherv,scatterv:[2]:62",
         .model = model_direct_push,
         .needs = all_pairs_linked,
         .avoids = time_sliced},
        plan_direct_push,
        DirectKernel{},
        Fused::where_quicker},
    Row{{.name = "split",
         .collectives = set_of(TUTTI_ALLREDUCE, TUTTI_REDUCE),
         .tune = "[2-4]:1536k-inf:65#[5-inf]:768k-inf:65",
         .model = model_split,
         .needs = all_pairs_linked,
         .avoids = time_sliced},
        plan_split,
        SplitKernel{},
        Fused::where_quicker},
    Row{{.name = "split_push",
         .collectives = set_of(TUTTI_ALLREDUCE, TUTTI_REDUCE),
         .model = model_split_push,
         .needs = all_pairs_linked,
         .avoids = time_sliced},
        plan_split_push,
        SplitKernel{},
        Fused::where_quicker},
    Row{{.name = "scatter_allgather",
         .collectives = set_of(TUTTI_BCAST),
         .model = model_scatter_allgather,
         .needs = all_pairs_linked,
         .avoids = time_sliced},
        plan_scatter_allgather,
        ScatterAllgatherKernel{}},
    Row{{.name = "ring",
         .collectives =
             kReductions | set_of(TUTTI_ALLGATHER, TUTTI_ALLGATHERV, TUTTI_BARRIER, TUTTI_BCAST),
         .model = model_ring,
         .needs = has_ring,
         .avoids = time_sliced,
         .reproducible = false},
        plan_ring,
        RingKernel{},
        Fused::never,
        kRingReductions},
    Row{{.name = "one_shot",
         .collectives = set_of(TUTTI_ALLREDUCE, TUTTI_REDUCE_SCATTER),
         .tune = "allreduce:[2]:1k-4M:72#reduce_scatter:[2]:1k-1M:72#[3-4]:1k-192k:72#"
                 "[5-inf]:1k-64k:72",
         .model = model_one_shot,
         .needs = all_pairs_linked,
         .avoids = time_sliced,
         .max_bytes_by_size = max_one_shot_bytes},
        plan_one_shot,
        DenseKernels{},
        Fused::in_one_shot,
        kDenseReductions},
    Row{{.name = "two_shot",
         .collectives = set_of(TUTTI_ALLREDUCE),
         .tune = "[3-4]:1k-1M:71#[5-inf]:1k-512k:71",
         .model = model_two_shot,
         .needs = all_pairs_linked,
         .avoids = time_sliced,
         .max_bytes_per_rank = kMaxTwoShotBytes},
        plan_two_shot,
        DenseKernels{},
        Fused::in_two_shots,
        kDenseReductions},
    Row{{.name = "multi_shot",
         .collectives = set_of(TUTTI_ALLREDUCE, TUTTI_REDUCE_SCATTER),
         .needs = all_pairs_linked,
         .avoids = time_sliced,
         .max_bytes_by_size = max_multi_shot_bytes},
        plan_multi_shot,
        MultiShotKernels{},
        Fused::in_rounds,
        kDenseReductions},
};

// Its columns.
inline constexpr auto kTraits =
    std::apply([](auto... rows) { return std::array{rows.traits...}; }, kTable);
inline constexpr auto kPlans =
    std::apply([](auto... rows) { return std::array{rows.plan...}; }, kTable);
template <size_t kRow>
using KernelOf = decltype(std::get<kRow>(kTable).kernel);

inline constexpr auto kRowReductions =
    std::apply([](auto... rows) { return std::array{rows.reductions...}; }, kTable);

inline constexpr auto kRowsFused =
    std::apply([](auto... rows) { return std::array{rows.fused...}; }, kTable);

inline constexpr size_t kRows = kTraits.size();

constexpr size_t row_named(std::string_view name) {
  size_t row = 0;
  while (row < kRows && kTraits[row].name != name) ++row;
  return row;
}

}  // namespace tutti::cuda_tl
