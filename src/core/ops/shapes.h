// What the readers of a call's arguments share: how each collective uses its two buffers.
#pragma once

#include "core/ops/args.h"

namespace tutti {

// How a buffer is divided among the ranks.
enum class Split { none, whole, even, uneven };
enum class Flow { all, from_root, to_root };

struct Shape {
  Split input;
  Split output;
  Flow flow = Flow::all;
};

// In the order of tutti_collective_t.
inline constexpr Shape kShapes[] = {
    {Split::whole, Split::even},                     // allgather
    {Split::whole, Split::uneven},                   // allgatherv
    {Split::whole, Split::whole},                    // allreduce
    {Split::even, Split::even},                      // alltoall
    {Split::uneven, Split::uneven},                  // alltoallv
    {Split::none, Split::none},                      // barrier
    {Split::whole, Split::whole, Flow::from_root},   // bcast
    {Split::whole, Split::even, Flow::to_root},      // gather
    {Split::whole, Split::uneven, Flow::to_root},    // gatherv
    {Split::whole, Split::whole, Flow::to_root},     // reduce
    {Split::even, Split::whole},                     // reduce_scatter
    {Split::uneven, Split::whole},                   // reduce_scatterv
    {Split::even, Split::whole, Flow::from_root},    // scatter
    {Split::uneven, Split::whole, Flow::from_root},  // scatterv
};

// More than any machine addresses, and small enough that no sum of sizes overflows.
inline constexpr uint64_t kMaxBytes = uint64_t{1} << 48;

// Of the call that was here before: what only some calls have.
inline void forget_steps(Call& call) {
  call.exchange.send_counts = call.exchange.receive_counts = {};
  call.widening.reset();
  call.norm.reset();
  call.input_scale.reset();
}

}  // namespace tutti
