#include "tl/cuda/p2p/plan.h"

#include <algorithm>

namespace tutti::cuda_tl {

KernelOp plan_op(int size, int peer, int stripes, P2pBuffers* theirs) {
  // Larger pieces would pipeline less, and spill from L2.
  constexpr size_t kMaxPiece = 128 * kKiB;
  const size_t share = round_down(sizeof(P2pBuffers::slots) / (size - 1), kTileBytes);
  const size_t slot = round_down(share / stripes / kP2pSlots, kTileBytes);
  return {.theirs = theirs,
          .share = static_cast<uint32_t>(share),
          .slot_bytes = static_cast<uint32_t>(std::min(slot, kMaxPiece)),
          .peer = static_cast<uint8_t>(peer),
          .stripes = static_cast<uint8_t>(stripes)};
}

int list_ops(std::span<const P2pOp* const> ops, std::span<const KernelOp> plans, P2pArgs& args,
             KernelOp* listed, KernelMessage* messages) {
  constexpr size_t kLeastPiece = kMaxThreads / kLanes / 2 * kTileBytes;
  int stripes = 1;
  uint16_t count = 0;
  for (const bool sends : {true, false}) {
    for (const P2pOp* op : ops) {
      if (op->sends != sends) continue;
      KernelOp& plan = listed[args.ops++] = plans[op->peer];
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
    if (sends) args.sending = args.ops;
  }
  return stripes;
}

// A block's SharedMem has room for so many copies each way.
int deal_stripes(P2pArgs& args, int stripes, int room) {
  const int ops_one_way = std::max({1, int{args.sending}, args.ops - args.sending});
  args.stripes_a_block = std::min<size_t>(divide_up(stripes, room), kMaxGpuRanks / ops_one_way);
  return static_cast<int>(divide_up(stripes, args.stripes_a_block));
}

}  // namespace tutti::cuda_tl
