#include "tl/cuda/plan.h"

#include <algorithm>

#include "tl/cuda/algorithms/table.h"
#include "tl/cuda/device/norm.h"
#include "topo/fabric.h"

namespace tutti::cuda_tl {
namespace {

static_assert(sizeof(Window::packets) / 2 / kMaxGpuRanks >=
                  2 * (kMaxPacketBytes + kMaxBlocks * kPacketTileBytes),
              "the slices hold the largest call however they are rounded");

// Even extents are one stride apart, or else the root alone has one. So three of them tell all.
Buffer even_buffer(std::span<const Extent> extents, int root, int8_t& only) {
  const Extent first = extents.front();
  const Extent last = extents.back();
  only = -1;
  if (first.bytes > 0 && last.bytes > 0) {
    return {{first.data, static_cast<size_t>(last.data - first.data) + last.bytes},
            extents.size() > 1 ? static_cast<size_t>(extents[1].data - first.data) : 0};
  }
  if (extents[root].bytes == 0) return {};
  only = static_cast<int8_t>(root);
  return {extents[root]};
}

// On a shared GPU, a call that is short is quicker in fewer blocks than behind a gate. One of those
// is left for the header.
TeamArgs narrowed_for(TeamArgs team, const KernelArgs& args) {
  constexpr size_t kBytesOfAGate = 160 * kKiB;  // that a block reads and writes in its time
  const size_t bytes =
      args.longest * (contains(kOneVector, args.signature.collective) ? 2 : team.size);
  if (team.room <= team.ungated || args.open_ended || bytes > team.ungated * kBytesOfAGate)
    return team;
  team.room = team.ungated;
  team.blocks = std::clamp(static_cast<int>(team.ungated) - 1, 1, team.blocks);
  return team;
}

}  // namespace

TeamArgs plan_team(int rank, int size, int blocks, int ranks_on_gpu, size_t staging_bytes) {
  const auto slice = [&](size_t bytes, size_t parts, size_t unit) {
    return static_cast<uint32_t>(round_down(bytes / blocks / parts, unit));
  };
  return {.rank = rank,
          .size = size,
          .packet_slice = slice(sizeof(Window::packets), 2 * size, 2 * kPacketTileBytes),
          .staging_slice = slice(staging_bytes, 2, kTileBytes),
          .by_size = SmallDivisor::of(size),
          .blocks = blocks,
          .room = static_cast<uint32_t>(blocks),
          // The ranks on one GPU share its L2.
          .staging_in_l2 = slice(staging_bytes, 2 * ranks_on_gpu, kTileBytes),
          .ring_slice = slice(sizeof(Window::ring), kRingSlots + 1, kTileBytes)};
}

PeerPlan plan_peer_team(int rank, const TeamFacts& facts, Room room) {
  const std::optional<Fabric> fabric = Fabric::of(facts);
  const std::vector<std::vector<int>> rings =
      fabric ? fabric->rings() : std::vector(1, facts.gpus->ring);
  const int blocks = std::min(room.blocks, fabric ? blocks_for(*fabric) : kMaxBlocks);
  PeerPlan plan{plan_team(rank, facts.size, blocks, facts.gpus->max_on_one_gpu)};
  plan.team.room = room.blocks;
  plan.team.ungated = room.ungated;
  plan.team.all_pairs_mapped = all_pairs_linked(facts).empty();
  plan.team.crosses_links = fabric.has_value();
  for (size_t block = 0; block < plan.behind.size() && !rings.empty(); ++block) {
    const std::vector<int>& ring = rings[block % rings.size()];
    const size_t place = std::ranges::find(ring, rank) - ring.begin();
    for (size_t step = 0; step < ring.size(); ++step)
      plan.behind[block][step] = ring[(place + ring.size() - step) % ring.size()];
  }
  return plan;
}

TeamArgs describe_call(const TeamArgs& team, const Exchange& exchange, KernelArgs& args) {
  const int collective = exchange.signature.collective;
  const int root = exchange.signature.root;
  args.signature = exchange.signature;
  if (contains(kUneven, collective)) {
    args.input = {bounds(exchange.sends)};
    args.output = {bounds(exchange.receives)};
    args.longest = exchange.longest();
  } else {
    args.input = even_buffer(exchange.sends, root, args.only_send);
    args.output = even_buffer(exchange.receives, root, args.only_receive);
    args.longest = std::max(exchange.sends[root].bytes, exchange.receives[root].bytes);
  }
  args.open_ended = contains(kOpenEnded, collective);
  args.one_input = contains(kOneInput, collective);
  args.keeps_own = !exchange.reduction || in_whole_vectors(exchange.sends[team.rank]);
  args.scale = exchange.reduction ? exchange.reduction->scale : 0;
  return narrowed_for(team, args);
}

void describe_grid(const TeamArgs& team, Grid grid, KernelArgs& args) {
  args.blocks = grid.blocks;
  args.admits_early = 2 * (grid.blocks - args.header_blocks) <= team.room;
}

Grid plan_call(size_t row, const TeamArgs& team, const Exchange& exchange, KernelArgs& args) {
  const TeamArgs for_call = describe_call(team, exchange, args);
  args.signature.protocol = static_cast<uint8_t>(row + 1);
  const Grid grid = kPlans[row](for_call, args);
  describe_grid(team, grid, args);
  return grid;
}

size_t plan_pieces(NormArgs& norm, uint32_t cells, size_t warps) {
  uintptr_t all = norm.row_bytes;
  for (const std::byte* each : std::initializer_list<const std::byte*>{
           norm.weight, norm.residual, norm.new_residual, norm.output, norm.sums})
    all |= reinterpret_cast<uintptr_t>(each);
  const size_t pieces = divide_up(norm.row_cells, cells);
  if (cells == 1 || all % kVectorBytes != 0 || pieces > warps)
    return std::min<size_t>(warps, size_t{norm.batch_rows} * norm.row_cells);
  norm.piece_cells = cells;
  norm.row_pieces = pieces;
  norm.by_row_pieces = SmallDivisor::of(pieces);
  norm.round_rows = std::min<size_t>(norm.batch_rows, warps / pieces);
  return norm.round_rows * pieces;
}

// A batch is one round, or one cell for each warp where a row allows it.
Grid plan_local_norm(NormArgs& norm, int max_blocks, size_t warps) {
  norm.batch_rows = std::min(warps, divide_up(norm.rows, max_blocks));
  const size_t used =
      plan_pieces(norm, norm.row_cells > kNormCells * warps ? kMaxNormCells : kNormCells, warps);
  norm.batch_rows = norm.in_pieces() ? norm.round_rows : std::max<size_t>(1, used / norm.row_cells);
  return {
      static_cast<uint32_t>(std::min<size_t>(divide_up(norm.rows, norm.batch_rows), max_blocks)),
      static_cast<uint32_t>(used * kLanes)};
}

Grid plan_widening(const Widening& widening, int max_blocks) {
  const size_t blocks = divide_up(widening.count * 2, kMaxThreads * kVectorBytes);
  return {static_cast<uint32_t>(std::min<size_t>(blocks, max_blocks)), kMaxThreads};
}

Tables tables_of(const Exchange& exchange) {
  Tables tables{
      {}, exchange.send_counts, exchange.receive_counts, kTypeSizes[exchange.signature.type]};
  std::ranges::copy(exchange.sends, tables.extents.sends);
  std::ranges::copy(exchange.receives, tables.extents.receives);
  return tables;
}

// Latency counts here, so the tiles are spread over as many SMs as may be, and the header gets a
// warp of its own.
Grid plan_packet_steps(const TeamArgs& team, KernelArgs& args, size_t steps) {
  const size_t tiles = divide_up(args.longest, kPacketTileBytes);
  // A block's slice may be cut for a wider grid than this call's.
  const size_t each = std::clamp<size_t>(divide_up(tiles, team.blocks), 1,
                                         team.packet_slice / (2 * steps * kPacketTileBytes));
  const size_t warps = std::min(each, tiles) * team.size + 1;
  args.chunk = each * kPacketTileBytes;
  return {static_cast<uint32_t>(std::max<size_t>(1, divide_up(tiles, each))),
          static_cast<uint32_t>(std::min<size_t>(warps * kLanes, kMaxThreads))};
}

// As few rounds as fit, and the chunks even, so that no block has a round more than the others.
Grid plan_chunks(const TeamArgs& team, KernelArgs& args, size_t most, size_t unit) {
  args.chunk = most;
  if (args.open_ended) return {static_cast<uint32_t>(team.blocks), kMaxThreads};
  const size_t rounds = std::max<size_t>(1, divide_up(args.longest, most * team.blocks));
  args.chunk = std::max(kTileBytes, round_up(divide_up(args.longest, rounds * team.blocks), unit));
  return {static_cast<uint32_t>(
              std::clamp<size_t>(divide_up(args.longest, args.chunk), 1, team.blocks)),
          kMaxThreads};
}

// There is one slot for one input. Otherwise there is one for each rank, and those for shares.
Grid plan_staging(const TeamArgs& team, KernelArgs& args, size_t l2_parts, int shares) {
  const size_t room = std::min<size_t>(team.staging_in_l2 * l2_parts, team.staging_slice);
  if (args.one_input) return plan_chunks(team, args, room);
  const size_t slot = std::min(room / team.size, size_t{team.staging_slice} / (team.size + shares));
  return plan_chunks(team, args, std::max(kTileBytes, round_down(slot, kTileBytes)));
}

Grid plan_staged_sums(const TeamArgs& team, KernelArgs& args, size_t l2_parts, int shares) {
  const Grid grid = plan_staging(team, args, l2_parts, shares);
  const size_t step = team.warps * kRowBytes * vectors_in_flight(team.size);
  const bool is_long = args.longest >= step * grid.blocks;
  args.variant = team.size <= kFewSources && is_long ? 1 : 0;
  return grid;
}

void split_into_shares(const TeamArgs& team, KernelArgs& args, bool spares_root) {
  args.longest = round_up(divide_up(args.longest, team.size - (spares_root ? 1 : 0)), kRowBytes);
  if (spares_root) args.spared = static_cast<int8_t>(args.signature.root);
  args.input.stride = args.output.stride = args.longest;
  args.only_send = args.only_receive = -1;
  args.one_input = false;
}

}  // namespace tutti::cuda_tl
