#include "tl/cuda/plan.h"

#include <algorithm>

namespace tutti::cuda_tl {
namespace {

constexpr size_t kWarps = kMaxThreads / kLanes;
constexpr EnumSet kOneInput = set_of(TUTTI_ALLGATHER, TUTTI_ALLGATHERV, TUTTI_ALLREDUCE,
                                     TUTTI_BCAST, TUTTI_GATHER, TUTTI_GATHERV, TUTTI_REDUCE);

static_assert(sizeof(Window::packets) / 2 / kMaxGpuRanks >=
                  2 * (kMaxPacketBytes + kMaxBlocks * kPacketTileBytes),
              "the slices hold the largest call however they are rounded");

// A reduction reads nothing less.
bool in_whole_vectors(Extent extent) {
  return (reinterpret_cast<uintptr_t>(extent.data) | extent.bytes) % kVectorBytes == 0;
}

// A block takes one chunk. Latency counts here, so the tiles are spread over as many SMs as may be,
// and the header gets a warp of its own.
Grid plan_packets(const Peers& peers, KernelArgs& work) {
  const size_t tiles = divide_up(work.longest, kPacketTileBytes);
  const size_t each = std::max<size_t>(1, divide_up(tiles, peers.blocks));
  const size_t warps = std::min(std::min(each, tiles) * peers.size + 1, kWarps);
  work.chunk = each * kPacketTileBytes;
  return {static_cast<uint32_t>(std::max<size_t>(1, divide_up(tiles, each))),
          static_cast<uint32_t>(warps * kLanes)};
}

// The largest chunk. Where only the root stages, it takes some of the others' room in L2.
size_t largest_chunk(const Peers& peers, const KernelArgs& work) {
  if (work.protocol() == Protocol::ring) return peers.ring_slice;
  const bool root_stages =
      contains(set_of(TUTTI_BCAST, TUTTI_SCATTER, TUTTI_SCATTERV), work.signature.collective);
  const size_t room = std::min<size_t>(
      peers.stage_room * (root_stages && work.protocol() == Protocol::pull ? 4 : 1),
      peers.stage_slice);
  if (work.one_input) return room;
  const size_t slot = std::min(room / peers.size, size_t{peers.stage_slice} / (peers.size + 1));
  return std::max(kTileBytes, round_down(slot, kTileBytes));
}

Blocks blocks_of(std::span<const Extent> extents, int8_t& only) {
  const Extent all = bounds(extents);
  const auto has_block = [](Extent each) { return each.bytes > 0; };
  const bool one = std::ranges::count_if(extents, has_block) == 1;
  only = static_cast<int8_t>(one ? std::ranges::find_if(extents, has_block) - extents.begin() : -1);
  return {all.data, all.bytes > extents[0].bytes && !one ? extents[0].bytes : 0, all.bytes};
}

// As few rounds as fit, and the chunks even, so that no block has a round more than the others.
Grid plan_chunks(const Peers& peers, KernelArgs& work) {
  const size_t most = largest_chunk(peers, work);
  work.chunk = most;
  if (work.open_ended) return {static_cast<uint32_t>(peers.blocks), kMaxThreads};
  const size_t rounds = std::max<size_t>(1, divide_up(work.longest, most * peers.blocks));
  work.chunk =
      std::max(kTileBytes, round_up(divide_up(work.longest, rounds * peers.blocks), kTileBytes));
  return {static_cast<uint32_t>(
              std::clamp<size_t>(divide_up(work.longest, work.chunk), 1, peers.blocks)),
          kMaxThreads};
}

}  // namespace

Peers plan_team(int rank, int size, int blocks, int ranks_on_gpu, std::span<const int> ring) {
  const auto slice = [&](size_t bytes, size_t parts, size_t unit) {
    return static_cast<uint32_t>(round_down(bytes / blocks / parts, unit));
  };
  Peers peers{.rank = rank,
              .size = size,
              .blocks = blocks,
              .packet_slice = slice(sizeof(Window::packets), 2 * size, 2 * kPacketTileBytes),
              .stage_slice = slice(sizeof(Window::stage), 2, kTileBytes),
              // The ranks on one GPU share its L2.
              .stage_room = slice(sizeof(Window::stage), 2 * ranks_on_gpu, kTileBytes),
              .ring_slice = slice(sizeof(Window::ring), kRingSlots, kTileBytes)};
  const size_t place = std::ranges::find(ring, rank) - ring.begin();
  for (size_t step = 0; step < ring.size(); ++step) {
    peers.behind[step] = ring[(place + ring.size() - step) % ring.size()];
  }
  return peers;
}

Grid plan_call(const Peers& peers, Protocol protocol, const Exchange& exchange, KernelArgs& work) {
  const Signature& signature = exchange.signature;
  const bool splits = protocol == Protocol::split || protocol == Protocol::packet_split;
  work.signature = signature;
  work.signature.protocol = static_cast<uint8_t>(protocol);
  work.open_ended = contains(kOpenEnded, signature.collective);
  work.longest = exchange.longest();
  work.one_input =
      contains(kOneInput, signature.collective) && protocol != Protocol::push && !splits;
  work.sends = blocks_of(exchange.sends, work.only_send);
  work.receives = blocks_of(exchange.receives, work.only_receive);
  work.keeps_own =
      !work.one_input &&
      (!exchange.reduction || in_whole_vectors(splits ? work.input() : exchange.sends[peers.rank]));
  // All ranks reading one input would each fetch it anew, while its owner fetches it once.
  work.writes_peers =
      protocol == Protocol::split ||
      contains(set_of(TUTTI_ALLGATHER, TUTTI_ALLGATHERV, TUTTI_GATHER, TUTTI_GATHERV),
               signature.collective);
  work.scale = exchange.reduction ? exchange.reduction->scale : 0;
  if (splits) {
    work.longest = round_up(divide_up(work.longest, peers.size), kLanes * kVectorBytes);
    work.sends.stride = work.receives.stride = work.longest;
    work.only_send = work.only_receive = -1;
  }
  const Grid grid = by_packets(protocol) ? plan_packets(peers, work) : plan_chunks(peers, work);
  work.blocks = grid.blocks;
  return grid;
}

Tables tables_of(const Exchange& exchange) {
  Tables tables{
      {}, exchange.send_counts, exchange.receive_counts, kTypeSizes[exchange.signature.type]};
  std::ranges::copy(exchange.sends, tables.extents.sends);
  std::ranges::copy(exchange.receives, tables.extents.receives);
  return tables;
}

bool can_zero_copy(int rank, Protocol protocol, const Exchange& exchange) {
  if (by_packets(protocol) || protocol == Protocol::ring) return false;
  for (int peer = 0; peer < std::ssize(exchange.sends); ++peer) {
    const Extent send = exchange.sends[peer];
    if (exchange.reduction && !in_whole_vectors(send)) return false;
    // This rank would overwrite what the peer is reading. In `split`, it is the peer that writes.
    if (protocol != Protocol::split && peer != rank && send.bytes > 0 &&
        send == exchange.receives[peer])
      return false;
  }
  return true;
}

KernelOp plan_op(int size, int peer, int stripes, P2pBuffers* theirs) {
  // Larger pieces would pipeline less, and spill from L2.
  constexpr size_t kMaxPiece = 128 * kKiB;
  const size_t share = round_down(sizeof(P2pBuffers::slots) / (size - 1), kTileBytes);
  const size_t slot = round_down(share / stripes / kMessageSlots, kTileBytes);
  return {.theirs = theirs,
          .share = static_cast<uint32_t>(share),
          .slot_bytes = static_cast<uint32_t>(std::min(slot, kMaxPiece)),
          .peer = static_cast<uint8_t>(peer),
          .stripes = static_cast<uint8_t>(stripes)};
}

int plan_round(std::span<const P2pOp* const> ops, std::span<const KernelOp> plans, Round& round,
               KernelOp* listed, KernelMessage* messages) {
  constexpr size_t kLeastPiece = kWarps / 2 * kTileBytes;
  int stripes = 1;
  uint16_t count = 0;
  for (const bool sends : {true, false}) {
    for (const P2pOp* op : ops) {
      if (op->sends != sends) continue;
      KernelOp& plan = listed[round.ops++] = plans[op->peer];
      plan.ticket = op->ticket;
      plan.timeout = static_cast<float>(op->label.timeout);
      plan.first = count;
      plan.count = op->messages.size();
      stripes = std::max<int>(stripes, plan.stripes);
      for (const auto& [extent, tag, type, on_device] : op->messages) {
        const size_t even = std::max(divide_up(extent.bytes, plan.stripes), kLeastPiece);
        const size_t tiles = divide_up(std::min<size_t>(even, plan.slot_bytes), kTileBytes);
        messages[count++] = {extent.data, extent.bytes, tag, static_cast<uint16_t>(tiles),
                             static_cast<uint8_t>(type)};
      }
    }
    if (sends) round.sending = round.ops;
  }
  return stripes;
}

// A block's board has room for so many copies each way.
int deal_stripes(Round& round, int stripes, int room) {
  const int legs_one_way = std::max({1, int{round.sending}, round.ops - round.sending});
  round.stripes_a_block = std::min<size_t>(divide_up(stripes, room), kMaxGpuRanks / legs_one_way);
  return static_cast<int>(divide_up(stripes, round.stripes_a_block));
}

}  // namespace tutti::cuda_tl
