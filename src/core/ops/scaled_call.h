// Sums whose ranks each scale their own input: a local step, and then a plain collective of what
// that has written. Where the output cannot hold it, the team's scratch memory does. So a long call
// is cut into several, in the same places on all ranks.
#pragma once

#include "core/ops/args.h"
#include "support/arithmetic.h"

namespace tutti {

// With its windows and FIFOs, a team still fits 64 MiB.
inline constexpr size_t kScaleScratchBytes = 8 * kMiB;

// For a plain call that has been read from `given`, whose `buffers` have been found. Throws
// TUTTI_ERROR_ARGUMENT, or gives the number of pieces.
size_t read_input_scale(const tutti_call_t& given, int rank, BufferAttrs buffers,
                        GpuRuntime& runtime, Call& call);
// Makes a copy of such a call into one of its pieces.
void keep_piece(Call& call, size_t index);
// Ahead of each run. Gives the step, and has the collective read its result. `scratch` is for a
// step that has no `to`.
InputScale place_scaled_input(Call& call, std::byte* scratch);

}  // namespace tutti
