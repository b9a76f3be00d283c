// A call as PyTorch's profiler and flight recorder show it. The names are those of the nccl and
// gloo backends, which the tools that read traces know.
#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>
#include <vector>

namespace tutti_torch {

struct OpKind {
  const char* title;       // of its range in the profiler
  const char* comms_name;  // in a record_param_comms event
  c10d::OpType type;
  const char* entry_name = title;  // in the flight recorder
};

namespace ops {
using enum c10d::OpType;
inline constexpr OpKind kAllreduce{"all_reduce", "allreduce", ALLREDUCE};
inline constexpr OpKind kAllreduceEach{"all_reduce_coalesced", "allreduce_coalesced", COALESCED,
                                       "allreduce_coalesced"};
inline constexpr OpKind kReduce{"reduce", "reduce", REDUCE};
inline constexpr OpKind kBroadcast{"broadcast", "broadcast", BROADCAST};
inline constexpr OpKind kAllgather{"_all_gather_base", "_allgather_base", _ALLGATHER_BASE};
inline constexpr OpKind kAllgatherList{"all_gather", "all_gather", ALLGATHER};
inline constexpr OpKind kAllgatherEach{"all_gather_into_tensor_coalesced",
                                       "allgather_into_tensor_coalesced", COALESCED};
inline constexpr OpKind kAllgatherLists{"all_gather_coalesced", "allgather_coalesced",
                                        ALLGATHER_COALESCED, "ALLGATHER_coalesced"};
inline constexpr OpKind kReduceScatter{"_reduce_scatter_base", "_reduce_scatter_base",
                                       _REDUCE_SCATTER_BASE};
inline constexpr OpKind kReduceScatterList{"reduce_scatter", "reduce_scatter", REDUCE_SCATTER};
inline constexpr OpKind kReduceScatterEach{"reduce_scatter_tensor_coalesced",
                                           "reduce_scatter_tensor_coalesced", COALESCED};
inline constexpr OpKind kGather{"gather", "gather", GATHER};
inline constexpr OpKind kScatter{"scatter", "scatter", SCATTER};
inline constexpr OpKind kAlltoall{"all_to_all", "all_to_allv", ALLTOALL_BASE};
inline constexpr OpKind kAlltoallList{"all_to_all", "all_to_all", ALLTOALL};
inline constexpr OpKind kBarrier{"all_reduce_barrier", "barrier", BARRIER};
inline constexpr OpKind kSend{"send", "send", SEND};
inline constexpr OpKind kRecv{"recv", "recv", RECV};
inline constexpr OpKind kRecvAny{"recvAnySource", "recv", RECVANYSOURCE};
inline constexpr OpKind kBatch{"coalesced", "coalesced", COALESCED};
}  // namespace ops

// It refers to the caller's arguments, and so costs nothing while nobody looks.
struct OpView {
  const OpKind& kind;
  at::TensorList outputs = {};
  at::TensorList inputs = {};
  int64_t peer = -1;  // or the root
  at::IntArrayRef output_rows = {};
  at::IntArrayRef input_rows = {};
};

struct Op {
  explicit Op(const OpView& view)
      : kind(&view.kind),
        outputs(view.outputs.vec()),
        inputs(view.inputs.vec()),
        peer(view.peer),
        output_rows(view.output_rows.vec()),
        input_rows(view.input_rows.vec()) {}

  bool is_message() const { return c10d::isP2POp(kind->type); }

  const OpKind* kind;
  std::vector<at::Tensor> outputs;
  std::vector<at::Tensor> inputs;
  int64_t peer;
  std::vector<int64_t> output_rows;
  std::vector<int64_t> input_rows;
};

}  // namespace tutti_torch
