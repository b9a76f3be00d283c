// Allreduce and reduce_scatter with a local step, in one kernel of dense packets. They have no rows
// in the table: the `Fused` of the row that selection has given a call to says whether it comes
// here.
//
// Any other runs as its collective and a local kernel. That one has all the GPU's SMs for the rows,
// where a kernel that waits for peers may hold only a part of them.
#pragma once

#include <optional>

#include "tl/cuda/algorithms/table.h"
#include "tl/cuda/device/norm.h"

namespace tutti::cuda_tl {

// A signature's protocols, behind those of the table's rows.
inline constexpr uint8_t kOneShotNorm = kRows + 1;
inline constexpr uint8_t kTwoShotNorm = kRows + 2;

// For a call that is too long for plain packets, as measured on one GPU. Over links the rounds'
// transfers and norms would take turns.
inline bool is_quicker_fused(const TeamArgs& team, const KernelArgs& args) {
  const bool is_short_scatter =
      args.signature.collective == TUTTI_REDUCE_SCATTER && args.input.bytes <= kMiB;
  return !team.crosses_links && (team.size == 2 || is_short_scatter) &&
         args.longest <= max_multi_shot_bytes(team.size);
}

// A row's packets all pass one SM, which takes as long over so many bytes as a second hop would.
inline bool is_worth_a_hop(const TeamArgs& team, const KernelArgs& args, size_t block_bytes) {
  return args.signature.collective == TUTTI_ALLREDUCE && team.size > 2 &&
         block_bytes * (team.size - 1) > (team.crosses_links ? 32 * kKiB : 16 * kKiB);
}

// Gives the rows in a batch. A call that needs several rounds may get fewer `blocks`.
inline size_t plan_batches(const NormArgs& norm, size_t rows_that_fit, size_t& blocks,
                           KernelArgs& args) {
  const size_t round_rows = std::max<size_t>(1, rows_that_fit);
  const size_t rows = divide_up(norm.rows, blocks);
  args.in_rounds = norm.rows > round_rows || rows * norm.row_cells > NormArgs::kMaxCells;
  if (!args.in_rounds) return rows;
  blocks = std::min(blocks, round_rows);
  return units_in_chunk(norm.rows, blocks,
                        std::min(round_rows, NormArgs::kMaxCells / norm.row_cells * blocks));
}

// As plan_call, for a call of at least one row that selection has given to `row`. Nothing if no
// kernel is to fuse it. A block has one batch in each round, which is its chunk.
inline std::optional<Grid> plan_norm(size_t row, const TeamArgs& whole_team,
                                     const Exchange& exchange, KernelArgs& args, NormArgs& norm) {
  const Fused how = kRowsFused[row];
  if (how == Fused::never) return {};
  const TeamArgs team = describe_call(whole_team, exchange, args);
  if (how == Fused::where_quicker && !is_quicker_fused(team, args)) return {};
  const size_t row_bytes = round_up(norm.row_bytes, kVectorBytes);
  args.row_padding = row_bytes - norm.row_bytes;
  args.overwrites_input = overlap(args.input, {norm.new_residual, args.longest});
  args.longest = norm.rows * row_bytes;

  // Most of a block's stores stay on its GPU, so more blocks than fill the links still help.
  const size_t filling = team.blocks;
  const bool is_long = norm.rows * norm.row_cells > filling * team.warps;
  size_t blocks = is_long ? std::min<size_t>(2 * filling, team.room) : filling;
  // Padded rows are read a byte at a time.
  if (args.row_padding > 0 &&
      ((is_long && how != Fused::in_rounds) || args.longest > kMaxDenseInputBytes))
    return {};

  const bool has_two_shots = how == Fused::in_two_shots ||
                             is_worth_a_hop(team, args, divide_up(norm.rows, blocks) * row_bytes);
  const Shots shots = has_two_shots ? Shots::two : one_shot_on(team.size);
  const size_t rows = plan_batches(norm, max_round_bytes(team, shots) / row_bytes, blocks, args);

  args.signature.protocol = has_two_shots ? kTwoShotNorm : kOneShotNorm;
  args.chunk = rows * row_bytes;
  norm.batch_rows = rows;
  const size_t warps = plan_pieces(norm, in_whole_vectors(args.input) ? kNormCells : 1, team.warps);
  args.variant = dense_variant(shots, norm.in_pieces());
  const Grid grid = dense_grid(team, args, std::min(divide_up(norm.rows, rows), blocks), warps);
  describe_grid(whole_team, grid, args);
  return grid;
}

// The same for a sum of 16-bit floats into float32, by the kernels of `multi_shot`. A pair's long
// call is quicker with a cast first, and then several cells in flight for each warp.
inline std::optional<Grid> plan_widened(size_t row, const TeamArgs& whole_team,
                                        const Exchange& exchange, KernelArgs& args,
                                        const Widening& widening) {
  const Fused how = kRowsFused[row];
  if (how < Fused::in_one_shot || !kDenseReductions.has(*exchange.reduction)) return {};
  const TeamArgs team = describe_call(whole_team, exchange, args);
  const bool is_long = args.longest > size_t{team.warps} * team.blocks * kCellBytes;
  if (how != Fused::in_rounds && team.size == 2 && is_long) return {};
  const bool has_two_shots = how != Fused::in_one_shot && team.size > 2;
  const Grid grid = plan_rounds(team, args, has_two_shots ? Shots::two : one_shot_on(team.size));
  describe_grid(whole_team, grid, args);
  args.signature.protocol = row_named("multi_shot") + 1;
  args.input.data = const_cast<std::byte*>(widening.from);
  args.widens = true;
  return grid;
}

template <Shots kShots, class Values, bool kInRounds>
struct NormKernel {
  static constexpr Counter kCounter = &Counters::none;

  template <class Reducer, class Call>
  TUTTI_DEVICE static void run(Call& call) {
    using T = typename Reducer::T;
    if (has_only_header(call)) return;
    const NormArgs& norm = call.extents.norm;
    uint32_t first = chunk_index(call) * norm.batch_rows;
    for_each_round<kInRounds>(call, [&](uint32_t base) {
      const DenseSum<T, kShots, Values, Call> sum(call, base);
      sum.send();
      if (call.args.overwrites_input) sync_block();  // which other threads have been reading
      if (base == 0) call.swap_header();
      sum.relay();
      normalize<T, Values>(norm, first, [&](uint32_t row, uint32_t at, uint32_t bytes) {
        return sum.results(at - base + (Values::kAny ? row * call.args.row_padding : 0), bytes);
      });
      first += (call.block.count - call.args.header_blocks) * norm.batch_rows;
    });
  }
};

template <bool kInRounds>
using NormKernels = OneOf<NormKernel<Shots::pair, AnyPiece, kInRounds>,
                          NormKernel<Shots::pair, Piece<kNormCells>, kInRounds>,
                          NormKernel<Shots::one, AnyPiece, kInRounds>,
                          NormKernel<Shots::one, Piece<kNormCells>, kInRounds>,
                          NormKernel<Shots::two, AnyPiece, kInRounds>,
                          NormKernel<Shots::two, Piece<kNormCells>, kInRounds>>;

}  // namespace tutti::cuda_tl
