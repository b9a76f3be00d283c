// `one_shot` and `two_shot`: as `packet` and `packet_split`, for sums of floats, by packets that
// have no flag. `multi_shot` is the same for any size, in rounds, and can widen its input.
#pragma once

#include "tl/cuda/device/dense_packets.h"
#include "tl/cuda/plan.h"

namespace tutti::cuda_tl {

constexpr Shots one_shot_on(int ranks) { return ranks == 2 ? Shots::pair : Shots::one; }

// What fits a half of Window::packets.
inline constexpr size_t kMaxTwoShotBytes = 2 * kMiB;
static_assert(kMaxTwoShotBytes + kMaxGpuRanks * kCellBytes <= kSecondShot &&
              kSecondShot + kMaxTwoShotBytes <= kPacketHalfBytes);
constexpr uint64_t max_one_shot_bytes(int ranks) {
  return round_down(4 * kMiB / (ranks == 2 ? 1 : ranks), kCellBytes);
}

// The kernels count an input's bytes in 32 bits.
inline constexpr uint64_t kMaxDenseInputBytes = 2048 * kMiB;
// A reduce_scatter's input has a block for each rank.
constexpr uint64_t max_multi_shot_bytes(int ranks) { return kMaxDenseInputBytes / ranks; }

inline size_t max_round_bytes(const TeamArgs& team, Shots shots) {
  return std::min<size_t>(team.max_round,
                          shots == Shots::two ? kMaxTwoShotBytes : max_one_shot_bytes(team.size));
}

// How many of `all` units each of so many `blocks` takes in a round of at most `most`. The rounds
// are even, and as few as may be.
constexpr size_t units_in_chunk(size_t all, size_t blocks, size_t most) {
  return divide_up(all, blocks * divide_up(all, blocks * (most / blocks)));
}

// Each of the Shots has a kernel for any buffers, and a wide one for aligned buffers.
inline constexpr uint32_t kWideCells = 4;
constexpr uint8_t dense_variant(Shots shots, bool is_wide) {
  return 2 * static_cast<int>(shots) + (is_wide ? 1 : 0);
}

// For `chunks` that take so many `warps` each. The header gets a warp or else a block of its own,
// if one is left: it would hold up a warp's data by most of a microsecond.
inline Grid dense_grid(const TeamArgs& team, KernelArgs& args, size_t chunks, size_t warps) {
  const bool has_spare_block = chunks < team.room && chunks <= static_cast<size_t>(team.blocks);
  args.header_blocks = warps >= team.warps && has_spare_block ? 1 : 0;
  return {static_cast<uint32_t>(chunks + args.header_blocks),
          static_cast<uint32_t>(std::min<size_t>(warps + 1, team.warps) * kLanes)};
}

// The cells are spread over as many SMs as have one for each of their schedulers.
inline Grid plan_dense(const TeamArgs& team, KernelArgs& args, Shots shots) {
  constexpr size_t kSchedulers = 4;
  const size_t all = divide_up(std::max<size_t>(1, args.longest), kCellBytes);
  const size_t cells = std::max(divide_up(all, team.blocks), std::min(all, kSchedulers));
  // The owners of two shots have a cell each, so they want all the warps that a chunk can use.
  const bool is_long = shots == Shots::pair
                           ? cells >= team.warps
                           : shots == Shots::two && cells > kWideCells * team.warps;
  const bool is_wide = is_long && in_whole_vectors(args.input) && in_whole_vectors(args.output);
  args.variant = dense_variant(shots, is_wide);
  args.chunk = cells * kCellBytes;
  return dense_grid(team, args, divide_up(all, cells), divide_up(cells, is_wide ? kWideCells : 1));
}

inline Grid plan_one_shot(const TeamArgs& team, KernelArgs& args) {
  return plan_dense(team, args, one_shot_on(team.size));
}
inline Grid plan_two_shot(const TeamArgs& team, KernelArgs& args) {
  return plan_dense(team, args, Shots::two);
}

inline Grid plan_rounds(const TeamArgs& team, KernelArgs& args, Shots shots) {
  const size_t all = divide_up(std::max<size_t>(1, args.longest), kCellBytes);
  const size_t cells = units_in_chunk(all, team.blocks, max_round_bytes(team, shots) / kCellBytes);
  args.variant = static_cast<uint8_t>(shots);
  args.chunk = cells * kCellBytes;
  return dense_grid(team, args, std::min<size_t>(divide_up(all, cells), team.blocks), cells);
}
inline Grid plan_multi_shot(const TeamArgs& team, KernelArgs& args) {
  const bool has_two_shots = args.signature.collective == TUTTI_ALLREDUCE && team.size > 2;
  return plan_rounds(team, args, has_two_shots ? Shots::two : one_shot_on(team.size));
}

// In place, the thread that writes a vector is the only one that has read it.
template <Shots kShots, class Values, bool kInRounds = false>
struct DenseKernel {
  static constexpr Counter kCounter = &Counters::none;

  template <class Reducer, class Call>
  TUTTI_DEVICE static void run(Call& call) {
    if (has_only_header(call)) return;
    for_each_round<kInRounds>(call, [&](uint32_t base) {
      const DenseSum<typename Reducer::T, kShots, Values, Call, kInRounds> sum(call, base);
      sum.send();
      if (base == 0) call.swap_header();
      sum.relay();
      sum.for_each_piece([&](uint32_t at, uint32_t bytes) {
        const Values results = sum.results(at, bytes);
        if (!call.abort.failed())
          results.template store<Space::scratch>(call.args.output.data + (base + at), bytes);
      });
    });
  }
};

// One shot among several ranks has a load in flight for each of them, and no registers for more.
using DenseKernels =
    OneOf<DenseKernel<Shots::pair, AnyPiece>, DenseKernel<Shots::pair, Piece<kWideCells>>,
          DenseKernel<Shots::one, AnyPiece>, DenseKernel<Shots::one, AnyPiece>,
          DenseKernel<Shots::two, AnyPiece>, DenseKernel<Shots::two, Piece<kWideCells>>>;
using MultiShotKernels =
    OneOf<DenseKernel<Shots::pair, AnyPiece, true>, DenseKernel<Shots::one, AnyPiece, true>,
          DenseKernel<Shots::two, AnyPiece, true>>;

}  // namespace tutti::cuda_tl
