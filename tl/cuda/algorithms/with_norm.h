// Allreduce and reduce_scatter with a norm, in one kernel. They have no rows in the table. A call
// that selection has given to packets of any kind goes by dense packets.
//
// Any other is quicker as its collective and a local step. That one has all the GPU's SMs for the
// rows, where a kernel that waits for peers may hold only a part of them.
#pragma once

#include <optional>

#include "tl/cuda/algorithms/table.h"
#include "tl/cuda/device/norm.h"

namespace tutti::cuda_tl {

// A signature's protocols, behind those of the table's rows.
inline constexpr uint8_t kOneShotNorm = kRows + 1;
inline constexpr uint8_t kTwoShotNorm = kRows + 2;

// As plan_call, for a call of at least one row that selection has given to `row`. Nothing if no
// kernel is to fuse it. A block has one batch, which is its chunk.
inline std::optional<Grid> plan_norm(size_t row, const TeamArgs& whole_team,
                                     const Exchange& exchange, KernelArgs& args, NormArgs& norm) {
  if (kRowsFused[row] == Fused::never || norm.row_bytes % kVectorBytes != 0) return {};
  const TeamArgs team = describe_call(whole_team, exchange, args);

  // Most of a block's stores stay on its GPU, so more blocks than fill the links still help.
  const size_t filling = team.blocks;
  const bool is_long = norm.rows * norm.row_cells > filling * team.warps;
  const size_t rows =
      divide_up(norm.rows, is_long ? std::min<size_t>(2 * filling, team.room) : filling);

  // A row's packets all pass one SM, which takes as long over so many bytes as a second hop would.
  const size_t bytes_of_a_hop = team.crosses_links ? 32 * kKiB : 16 * kKiB;
  const bool has_two_shots = kRowsFused[row] == Fused::in_two_shots ||
                             (args.signature.collective == TUTTI_ALLREDUCE && team.size > 2 &&
                              rows * norm.row_bytes * (team.size - 1) > bytes_of_a_hop);
  if (rows * norm.row_cells > NormArgs::kMaxCells ||
      args.longest > (has_two_shots ? kMaxTwoShotBytes : max_one_shot_bytes(team.size)))
    return {};

  args.signature.protocol = has_two_shots ? kTwoShotNorm : kOneShotNorm;
  args.overwrites_input = overlap(args.input, {norm.new_residual, args.longest});
  args.chunk = rows * norm.row_bytes;
  norm.batch_rows = rows;
  const size_t warps = plan_pieces(norm, in_whole_vectors(args.input) ? kNormCells : 1, team.warps);
  args.variant =
      dense_variant(has_two_shots ? Shots::two : one_shot_on(team.size), norm.in_pieces());
  const Grid grid = dense_grid(team, args, divide_up(norm.rows, rows), warps);
  describe_grid(whole_team, grid, args);
  return grid;
}

template <Shots kShots, class Values>
struct NormKernel {
  static constexpr Counter kCounter = &Counters::none;

  template <class Reducer, class Call>
  TUTTI_DEVICE static void run(Call& call) {
    using T = typename Reducer::T;
    if (has_only_header(call)) return;
    const NormArgs& norm = call.extents.norm;
    const DenseSum<T, kShots, Values, Call> sum(call);
    sum.send();
    if (call.args.overwrites_input) sync_block();  // which other threads have been reading
    call.swap_header();
    sum.relay();
    normalize<T, Values>(norm, chunk_index(call) * norm.batch_rows,
                         [&](uint32_t at, uint32_t bytes) { return sum.results(at, bytes); });
  }
};

using NormKernels =
    OneOf<NormKernel<Shots::pair, AnyPiece>, NormKernel<Shots::pair, Piece<kNormCells>>,
          NormKernel<Shots::one, AnyPiece>, NormKernel<Shots::one, Piece<kNormCells>>,
          NormKernel<Shots::two, AnyPiece>, NormKernel<Shots::two, Piece<kNormCells>>>;

}  // namespace tutti::cuda_tl
