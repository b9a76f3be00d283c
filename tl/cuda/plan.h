// How a window is shared among blocks, and how a call is. Pure functions, for the thread that
// enqueues a call. All ranks arrive at the same chunks and blocks.
#pragma once

#include <span>

#include "tl/cuda/kernel_args.h"
#include "topo/layout.h"

namespace tutti::cuda_tl {

// All but the pointers.
TeamArgs plan_team(int rank, int size, int blocks, int ranks_on_gpu,
                   size_t staging_bytes = sizeof(Window::staging));

// For windows in the memory of GPUs that have `facts`, and `room`. It lacks the
// pointers, which `use_own_window` gives it once `windows` is filled.
struct PeerPlan {
  TeamArgs team;
  RingTable behind;
};
PeerPlan plan_peer_team(int rank, const TeamFacts& facts, Room room);
inline void use_own_window(TeamArgs& team) {
  team.local = &team.own().local;
  team.own_staging = team.own().staging;
}

// Fills `args` for the algorithm in `row` of the table, but for the launch and registration.
Grid plan_call(size_t row, const TeamArgs& team, const Exchange& exchange, KernelArgs& args);
// Its first and last steps, which are the same for all algorithms. The first gives the team as the
// call's plan is to see it.
TeamArgs describe_call(const TeamArgs& team, const Exchange& exchange, KernelArgs& args);
void describe_grid(const TeamArgs& team, Grid grid, KernelArgs& args);
// Has a warp take `cells` of a batch at a time, if the buffers and a block of `warps` allow it.
// Gives the warps that it can use.
size_t plan_pieces(NormArgs& norm, uint32_t cells, size_t warps);
// For the local steps of fused calls, which have at least one element.
Grid plan_local_norm(NormArgs& norm, int max_blocks, size_t warps = kMaxThreads / kLanes);
Grid plan_widening(const Widening& widening, int max_blocks);
// For a v-collective.
Tables tables_of(const Exchange& exchange);

// Calls `launch(Grid)` for each wave of at most `most` blocks, with `args` set for it.
template <class Launch>
void for_each_wave(KernelArgs& args, Grid grid, uint32_t most, Launch launch) {
  for (uint32_t first = 0; first < grid.blocks; first += most) {
    args.first_block = first;
    args.last_wave = first + most >= grid.blocks;
    launch(Grid{std::min(most, grid.blocks - first), grid.threads});
  }
}

// An algorithm's part of plan_call. It finds the call described in `args`, sets `chunk` and what
// else its kernel reads, and gives the grid. Those below are plans, or their parts.
using Plan = Grid (*)(const TeamArgs& team, KernelArgs& args);

// One chunk for each block, which fits its slice of Window::packets once for each of the `steps`.
Grid plan_packet_steps(const TeamArgs& team, KernelArgs& args, size_t steps);
inline Grid plan_packets(const TeamArgs& team, KernelArgs& args) {
  return plan_packet_steps(team, args, 1);
}
// Chunks of at most `most` bytes, in whole `unit`s.
Grid plan_chunks(const TeamArgs& team, KernelArgs& args, size_t most, size_t unit = kTileBytes);
// Chunks that fit Staging beside so many `shares`, and so many times the block's part of L2.
Grid plan_staging(const TeamArgs& team, KernelArgs& args, size_t l2_parts = 1, int shares = 1);
// The same, for a kernel that has kHasFewSums and reduces a chunk from every rank.
Grid plan_staged_sums(const TeamArgs& team, KernelArgs& args, size_t l2_parts, int shares = 1);
// Makes each rank's extents its share of the one vector, in the input and in the output.
void split_into_shares(const TeamArgs& team, KernelArgs& args, bool spares_root = false);

// A reduction reads nothing less.
inline bool in_whole_vectors(Extent extent) {
  return (reinterpret_cast<uintptr_t>(extent.data) | extent.bytes) % kVectorBytes == 0;
}

}  // namespace tutti::cuda_tl
