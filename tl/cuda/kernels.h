// The kernels' addresses, for the CUDA runtime.
#pragma once

#include "tl/cuda/window.h"

namespace tutti::cuda_tl {

// These take a KernelArgs and a Peers.
const void* moving_kernel(Protocol protocol);
const void* packet_allgather_kernel();
const void* reducing_kernel();
// For sum and avg. Null for a type that has none.
enum class Summing : uint8_t { packet_allreduce, packets, chunks };
const void* summing_kernel(int type, Summing how);
// For every v-collective. Takes a Tables after those.
const void* uneven_kernel();

// Takes a RoundOf<kRoundSizes[size]>.
const void* message_kernel(size_t size);

// Takes a ProbeLinks and a bool, and runs with kMaxGpuRanks threads. With false it writes a mark
// over each link. With true, once all ranks have done so, it fills `dead`.
const void* probe_kernel();

// Takes an Epilogue.
const void* epilogue_kernel();

}  // namespace tutti::cuda_tl
