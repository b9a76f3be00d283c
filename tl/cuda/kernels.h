// The kernels' addresses, for the CUDA runtime.
#pragma once

#include <set>

#include "tl/cuda/kernel_args.h"

// Two blocks fit on an SM, so two teams' grids can be resident together. A plain C++ compiler makes
// each kernel a function, which tests/kernels runs.
#ifdef __CUDACC__
#define TUTTI_KERNEL __global__ void __launch_bounds__(kMaxThreads, 2)
#define TUTTI_PARAMETER(Type) const __grid_constant__ Type
#else
#define TUTTI_KERNEL void
#define TUTTI_PARAMETER(Type) const Type&
#endif

namespace tutti::cuda_tl {

// The one for a planned call. It takes a KernelArgs and a TeamArgs, and for a
// v-collective also a Tables.
const void* collective_kernel(const KernelArgs& args);
// Two of those, which run any algorithm, type and op.
const void* reduce_kernel();
const void* uneven_kernel();

// Goes before any of them, with the same first two parameters and one warp.
const void* gate_kernel();

// The one for a call that plan_norm has planned. It takes a NormArgs as its third parameter.
const void* with_norm_kernel(const KernelArgs& args);
// The local steps. They take a NormArgs, a Widening and an InputScale.
const void* local_norm_kernel(tutti_type_t type, uint32_t piece_cells);
const void* widening_kernel();
const void* scale_kernel();
// All of those four.
std::set<const void*> fused_kernels();

// Takes a P2pParameter<kP2pCapacities[index]>.
const void* p2p_kernel(size_t index);

struct ProbeArgs {
  Probes* probes[kMaxGpuRanks];  // null where there is no link to try
  int rank;
  // Without, it writes a mark over each link. With, once all ranks have done so, it fills `dead`.
  bool checks;
};
// Takes a ProbeArgs, and runs with a thread for each of its `probes`.
const void* probe_kernel();

// Takes an Epilogue.
const void* epilogue_kernel();
// Takes a CopyServer.
const void* copy_server_kernel();

std::set<const void*> all_kernels();

}  // namespace tutti::cuda_tl
