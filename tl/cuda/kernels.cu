// Instantiates the kernels for each row of algorithms/table.h, and chooses among them. Also the
// kernels for the gate, send/recv, the probe, the epilogue and the copy server.
#include "core/transport/copy_server_body.h"
#include "tl/cuda/algorithms/table.h"
#include "tl/cuda/device/gate.h"
#include "tl/cuda/kernels.h"
#include "tl/cuda/p2p/send_recv.h"

namespace tutti::cuda_tl {
namespace {

template <class Kernel, class Reducer, class Shape>
TUTTI_KERNEL tutti_collective(TUTTI_PARAMETER(KernelArgs) args, TUTTI_PARAMETER(TeamArgs) team) {
  run_collective<Kernel, Reducer>(Block::begin(args.first_block, args.blocks), team, args,
                                  Shape{args});
}

TUTTI_KERNEL tutti_gate(TUTTI_PARAMETER(KernelArgs) args, TUTTI_PARAMETER(TeamArgs) team) {
  wait_for_previous_kernel();
  run_gate(team, args);
}

template <size_t kIndex>
TUTTI_KERNEL tutti_send_recv(TUTTI_PARAMETER(P2pParameter<kP2pCapacities[kIndex]>) all) {
  run_send_recv(Block::begin(), all.args, all.ops, all.messages);
}

// It never spins, so it is as quick on a time-sliced GPU as anywhere.
TUTTI_KERNEL tutti_probe(TUTTI_PARAMETER(ProbeArgs) args) {
  constexpr uint64_t kMark = 0x7475747469000000;
  const uint32_t peer = thread_index();
  Probes* const theirs = args.probes[peer];
  if (!theirs) return;
  if (!args.checks)
    return SystemAtomic(theirs->marks[args.rank]).store(kMark + args.rank, kRelaxed);
  Probes& own = *args.probes[args.rank];
  own.dead[peer] = SystemAtomic(own.marks[peer]).load(kRelaxed) != kMark + peer ||
                   SystemAtomic(theirs->marks[peer]).load(kRelaxed) != kMark + peer;
}

TUTTI_KERNEL tutti_epilogue(TUTTI_PARAMETER(Epilogue) call) {
  wait_for_previous_kernel();
  EpilogueRun(call).run();
}

TUTTI_KERNEL tutti_copy_server(TUTTI_PARAMETER(CopyServer) server) {
  wait_for_previous_kernel();
  serve_copies(server, device::block_index());
}

template <class Kernel>
constexpr bool kHasShortcuts = requires { Kernel::kHasShortcuts; };
template <class Kernel>
constexpr bool kMaySpareRoot = requires { Kernel::kSparesRoot; };
template <class Kernel, class Reducer>
constexpr bool kHasFewSums = requires { Kernel::kHasFewSums; } && kReduces<Reducer>;

// `kCollectives` are those that it is needed for.
template <class Kernel, class Reducer, EnumSet kCollectives>
const void* instance(const KernelArgs& args) {
  const int collective = args.signature.collective;
  constexpr EnumSet kShortcuts =
      kHasShortcuts<Kernel> ? set_of(TUTTI_ALLREDUCE, TUTTI_ALLGATHER) : 0;
  if constexpr (kShortcuts != 0) {
    using Shortcut = WholeExtents<!kReduces<Reducer>>;
    if (contains(kShortcuts, collective))
      return reinterpret_cast<const void*>(tutti_collective<Kernel, Reducer, Shortcut>);
  }
  if constexpr ((kCollectives & ~kShortcuts) != 0) {
    using Shape = std::conditional_t<kMaySpareRoot<Kernel>, SparingExtents, EvenExtents>;
    if constexpr (kHasFewSums<Kernel, Reducer>) {
      if (args.variant == 1)
        return reinterpret_cast<const void*>(tutti_collective<Kernel, FewSums<Reducer>, Shape>);
    }
    return reinterpret_cast<const void*>(tutti_collective<Kernel, Reducer, Shape>);
  }
  return reduce_kernel();
}

template <class Kernel, class Reducer, EnumSet kCollectives>
  requires(Kernel::kVariants > 0)
const void* instance(const KernelArgs& args) {
  return Kernel::pick(args.variant, []<class Variant>(Variant) {
    return reinterpret_cast<const void*>(tutti_collective<Variant, Reducer, WholeExtents<false>>);
  });
}

// The sums and averages that training uses have kernels of their own. With the type fixed, the
// reduction is inline and the kernel short, which a small call notices.
template <size_t kRow = 0>
const void* even_kernel(const KernelArgs& args) {
  const Signature& call = args.signature;
  if constexpr (kRow + 1 < kRows) {
    if (call.protocol != kRow + 1) return even_kernel<kRow + 1>(args);
  }
  using Kernel = KernelOf<kRow>;
  constexpr EnumSet kEven = kTraits[kRow].collectives & ~kUneven;
  if constexpr ((kEven & ~kReductions) != 0) {
    if (!contains(kReductions, call.collective)) return instance<Kernel, NoReducer, kEven>(args);
  }
  if constexpr ((kEven & kReductions) != 0) {
    switch (call.op == TUTTI_SUM || call.op == TUTTI_AVG ? call.type : -1) {
      case TUTTI_FLOAT16: return instance<Kernel, Sums<TUTTI_FLOAT16>, kEven>(args);
      case TUTTI_BFLOAT16: return instance<Kernel, Sums<TUTTI_BFLOAT16>, kEven>(args);
      case TUTTI_FLOAT32: return instance<Kernel, Sums<TUTTI_FLOAT32>, kEven>(args);
      default: break;
    }
  }
  return reduce_kernel();
}

}  // namespace

const void* collective_kernel(const KernelArgs& args) {
  return contains(kUneven, args.signature.collective) ? uneven_kernel() : even_kernel(args);
}

const void* p2p_kernel(size_t index) {
  const std::array<const void*, std::size(kP2pCapacities)> all = {
      reinterpret_cast<const void*>(tutti_send_recv<0>),
      reinterpret_cast<const void*>(tutti_send_recv<1>),
      reinterpret_cast<const void*>(tutti_send_recv<2>)};
  return all.at(index);
}

const void* gate_kernel() { return reinterpret_cast<const void*>(tutti_gate); }
const void* probe_kernel() { return reinterpret_cast<const void*>(tutti_probe); }
const void* epilogue_kernel() { return reinterpret_cast<const void*>(tutti_epilogue); }
const void* copy_server_kernel() { return reinterpret_cast<const void*>(tutti_copy_server); }

std::set<const void*> all_kernels() {
  std::set all = fused_kernels();
  all.insert(
      {reduce_kernel(), gate_kernel(), probe_kernel(), epilogue_kernel(), copy_server_kernel()});
  for (size_t index = 0; index < std::size(kP2pCapacities); ++index) all.insert(p2p_kernel(index));
  for (Signature call{.op = TUTTI_SUM, .protocol = 1}; call.protocol <= kRows; ++call.protocol) {
    for (call.collective = 0; call.collective < kCollectiveCount; ++call.collective) {
      for (call.type = 0; call.type < kTypeCount; ++call.type) {
        for (uint8_t variant = 0; variant < kMaxVariants; ++variant)
          all.insert(collective_kernel({.signature = call, .variant = variant}));
      }
    }
  }
  return all;
}

}  // namespace tutti::cuda_tl
