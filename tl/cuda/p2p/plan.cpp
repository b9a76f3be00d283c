#include "tl/cuda/p2p/plan.h"

#include <algorithm>

namespace tutti::cuda_tl {

// A block moves about 25 GB/s one way, 15 both ways, and 11 where it reads host memory. An NVLink
// takes 25 each way, and PCIe 50. More blocks only lengthen a link's queue, which delays others.
int stripes_for(Link link) {
  if (link.kind == LinkKind::none) return 8;
  if (link.kind == LinkKind::pcie) return 4;
  return link.kind == LinkKind::nvlink ? std::clamp(2 * link.lanes, 4, kMaxStripes) : kMaxStripes;
}

uint16_t slot_tiles_for(size_t bytes, int stripes) {
  // Larger pieces would pipeline less, and spill from L2.
  constexpr size_t kMaxPiece = 128 * kKiB;
  return std::min((bytes - sizeof(P2pFifo)) / stripes / kP2pSlots, kMaxPiece) / kTileBytes;
}

int list_ops(std::span<const P2pOp* const> ops, std::span<const KernelOp> plans, P2pArgs& args,
             KernelOp* listed, KernelMessage* messages) {
  constexpr size_t kLeastTiles = kMaxThreads / kLanes / 2;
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
      for (const Message& message : op->messages) {
        const Extent extent = message.extent;
        // As few rounds as fit, and the pieces even, so that no stripe has a whole one more.
        const size_t each = divide_up(divide_up(extent.bytes, kTileBytes), plan.stripes);
        const size_t even = divide_up(each, std::max<size_t>(1, divide_up(each, plan.slot_tiles)));
        const size_t tiles = std::min<size_t>(std::max(even, kLeastTiles), plan.slot_tiles);
        messages[count++] = {extent.data, extent.bytes, message.tag, static_cast<uint16_t>(tiles),
                             static_cast<uint8_t>(message.type)};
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

// A gate costs about 5 us, in which a block moves so many bytes.
bool repays_gate(std::span<const P2pOp* const> ops, int narrow, int wide) {
  constexpr size_t kGateBytes = 128 * kKiB;
  size_t bytes = 0;
  for (const P2pOp* op : ops) {
    for (const Message& each : op->messages) bytes += each.extent.bytes;
  }
  return bytes / narrow > bytes / wide + kGateBytes;
}

}  // namespace tutti::cuda_tl
