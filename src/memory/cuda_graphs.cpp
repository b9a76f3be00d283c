#include "memory/cuda_graphs.h"

#include <algorithm>

#include "memory/gpu.h"

// CUDA 13 gave the plain names to the functions that take an edge's data.
#if CUDART_VERSION < 13000
#undef cudaStreamGetCaptureInfo
#define cudaStreamGetCaptureInfo cudaStreamGetCaptureInfo_v3
#define cudaGraphAddDependencies cudaGraphAddDependencies_v2
#define cudaGraphRemoveDependencies cudaGraphRemoveDependencies_v2
#endif

namespace tutti {
namespace {

bool has_memory_nodes(cudaGraph_t graph) {
  size_t count = 0;
  cudaGraphGetNodes(graph, nullptr, &count);
  std::vector<cudaGraphNode_t> nodes(count);
  cudaGraphGetNodes(graph, nodes.data(), &count);
  return std::ranges::any_of(nodes, [](cudaGraphNode_t each) {
    cudaGraphNodeType type{};
    cudaGraphNodeGetType(each, &type);
    return type == cudaGraphNodeTypeMemAlloc || type == cudaGraphNodeTypeMemFree;
  });
}

}  // namespace

CaptureState::CaptureState(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, &id, &graph, &nodes, &edges, &count),
        "ask about the capture");
  last_nodes.assign(nodes, nodes + count);
}

// CUDA has no query for this, but a body can neither update an executable graph nor be cloned.
// Another graph fails the first only as one that does not fit. One that allocates cannot be cloned
// either, and is no body.
bool CaptureState::is_conditional() const {
  cudaGraph_t other = nullptr;
  cudaGraphExec_t empty = nullptr;
  check(cudaGraphCreate(&other, 0), "ask about the capture");
  const cudaError_t made = cudaGraphInstantiate(&empty, other, 0);
  cudaGraphDestroy(other);
  check(made, "ask about the capture");
  cudaGraphExecUpdateResultInfo why{};
  bool is_body = cudaGraphExecUpdate(empty, graph, &why) == cudaErrorInvalidValue;
  cudaGraphExecDestroy(empty);
  if (is_body && cudaGraphClone(&other, graph) == cudaSuccess) {
    cudaGraphDestroy(other);
    is_body = false;
  }
  is_body = is_body && !has_memory_nodes(graph);
  cudaGetLastError();
  return is_body;
}

void TrailingRecord::move_to(cudaStream_t stream, cudaEvent_t event) {
  constexpr std::string_view kAction = "capture an event";
  CaptureState now(stream);
  auto found = std::ranges::find(nodes_, now.id, &Node::capture);
  if (found == nodes_.end()) {
    cudaGraphNode_t made = nullptr;
    check(cudaGraphAddEventRecordNode(&made, now.graph, nullptr, 0, event), kAction);
    if (nodes_.size() == Capture::kMaxOpen) nodes_.erase(nodes_.begin());
    found = nodes_.insert(nodes_.end(), {now.id, made});
  }
  // A graph that allocates can lose no edge. One that stays says nothing that the new ones do not.
  for (const cudaGraphNode_t& each : found->behind) {
    if (std::ranges::count(now.last_nodes, each) > 0) continue;
    const cudaError_t removed =
        cudaGraphRemoveDependencies(now.graph, &each, &found->node, nullptr, 1);
    removed == cudaErrorNotSupported ? void(cudaGetLastError()) : check(removed, kAction);
  }
  for (const cudaGraphNode_t& each : now.last_nodes) {
    if (std::ranges::count(found->behind, each) == 0)
      check(cudaGraphAddDependencies(now.graph, &each, &found->node, nullptr, 1), kAction);
  }
  found->behind = std::move(now.last_nodes);
}

}  // namespace tutti
