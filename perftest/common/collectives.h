// The shape of each collective, from which its buffers, its check and its bandwidth follow. The
// tests' reference reads it too.
#pragma once

#include <tutti/tutti.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace tutti::perftest {

// One of a call's two buffers.
struct Side {
  bool exists = true;
  bool block_for_each_rank = false;  // or else it is one block
  bool root_only = false;

  constexpr int64_t blocks(int32_t ranks) const {
    if (!exists) return 0;
    return block_for_each_rank ? ranks : 1;
  }
};
inline constexpr Side kNone{.exists = false};
inline constexpr Side kOne{};
inline constexpr Side kEach{.block_for_each_rank = true};
inline constexpr Side kOneAtRoot{.root_only = true};
inline constexpr Side kEachAtRoot{.block_for_each_rank = true, .root_only = true};

// Whose input a block of the output comes from.
enum class Origin { its_rank, root, all_reduced, previous_rank };

// What follows a reduction in a fused call: a residual and RMSNorm, and perhaps FP8 with one scale.
enum class Fusion { none, norm, fp8 };

struct Collective {
  const char* name;
  tutti_collective_t id;
  Side input;
  Side output;
  Origin origin;
  bool takes_counts = false;
  Fusion fusion = Fusion::none;

  constexpr bool fused() const { return fusion != Fusion::none; }
  constexpr bool has_data() const { return input.exists; }
  constexpr bool rooted() const { return input.root_only || output.root_only; }
  constexpr bool reduces() const { return origin == Origin::all_reduced; }
  constexpr bool has_blocks() const {
    return input.block_for_each_rank || output.block_for_each_rank;
  }

  // The blocks that cross a rank's link, which is what bus bandwidth counts.
  constexpr double bus_blocks(int32_t ranks) const {
    if (has_blocks()) return ranks - 1;
    return rooted() || id == TUTTI_SEND ? 1 : 2.0 * (ranks - 1) / ranks;
  }
};

inline constexpr std::array<Collective, 15> kCollectives{{
    {"allgather", TUTTI_ALLGATHER, kOne, kEach, Origin::its_rank},
    {"allgatherv", TUTTI_ALLGATHERV, kOne, kEach, Origin::its_rank, true},
    {"allreduce", TUTTI_ALLREDUCE, kOne, kOne, Origin::all_reduced},
    {"alltoall", TUTTI_ALLTOALL, kEach, kEach, Origin::its_rank},
    {"alltoallv", TUTTI_ALLTOALLV, kEach, kEach, Origin::its_rank, true},
    {"barrier", TUTTI_BARRIER, kNone, kNone, Origin::its_rank},
    {"bcast", TUTTI_BCAST, kOneAtRoot, kOne, Origin::root},
    {"gather", TUTTI_GATHER, kOne, kEachAtRoot, Origin::its_rank},
    {"gatherv", TUTTI_GATHERV, kOne, kEachAtRoot, Origin::its_rank, true},
    {"reduce", TUTTI_REDUCE, kOne, kOneAtRoot, Origin::all_reduced},
    {"reduce_scatter", TUTTI_REDUCE_SCATTER, kEach, kOne, Origin::all_reduced},
    {"reduce_scatterv", TUTTI_REDUCE_SCATTERV, kEach, kOne, Origin::all_reduced, true},
    {"scatter", TUTTI_SCATTER, kEachAtRoot, kOne, Origin::root},
    {"scatterv", TUTTI_SCATTERV, kEachAtRoot, kOne, Origin::root, true},
    // One call stands for a group: a send to its `peer`, the next rank, and a receive from the one
    // before.
    {"sendrecv", TUTTI_SEND, kOne, kOne, Origin::previous_rank},
}};

constexpr Collective fused(const char* name, tutti_collective_t id, Fusion fusion) {
  Collective collective = kCollectives.at(id);
  collective.name = name;
  collective.fusion = fusion;
  return collective;
}

inline constexpr std::array kFusedCollectives{
    fused("allreduce_norm", TUTTI_ALLREDUCE, Fusion::norm),
    fused("allreduce_fp8", TUTTI_ALLREDUCE, Fusion::fp8),
    fused("reduce_scatter_norm", TUTTI_REDUCE_SCATTER, Fusion::norm),
    fused("reduce_scatter_fp8", TUTTI_REDUCE_SCATTER, Fusion::fp8),
};

// One step of a reduction of whole numbers. An average or a scaled sum is a sum until its end.
inline int64_t reduce_whole(tutti_op_t op, int64_t a, int64_t b) {
  switch (op) {
    case TUTTI_PROD: return a * b;
    case TUTTI_MIN: return std::min(a, b);
    case TUTTI_MAX: return std::max(a, b);
    case TUTTI_LAND: return a != 0 && b != 0;
    case TUTTI_LOR: return a != 0 || b != 0;
    case TUTTI_LXOR: return (a != 0) != (b != 0);
    case TUTTI_BAND: return a & b;
    case TUTTI_BOR: return a | b;
    case TUTTI_BXOR: return a ^ b;
    default: return a + b;
  }
}

inline int32_t previous_rank(int32_t rank, int32_t ranks) { return (rank + ranks - 1) % ranks; }

static_assert(
    [] {
      for (size_t i = 0; i < kCollectives.size(); ++i) {
        if (static_cast<size_t>(kCollectives[i].id) != i) return false;
      }
      return true;
    }(),
    "the table is indexed by tutti_collective_t");

}  // namespace tutti::perftest
