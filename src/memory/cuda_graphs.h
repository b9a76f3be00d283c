// What the library does to a graph while it is being captured. The GPU's context is current.
#pragma once

#include <vector>

#include "memory/cuda_driver.h"

namespace tutti {

// A capture as far as it has come on one stream.
struct CaptureState {
  explicit CaptureState(cudaStream_t stream);

  // Whether the graph is the body of a conditional node.
  bool is_conditional() const;

  unsigned long long id = 0;
  cudaGraph_t graph = nullptr;
  std::vector<cudaGraphNode_t> last_nodes;
};

// Has each launch of a graph record an event behind the last of the places given. One node moves
// from place to place, off the stream's path, so that the graph pays for it once.
class TrailingRecord {
 public:
  void move_to(cudaStream_t stream, cudaEvent_t event);

 private:
  struct Node {
    unsigned long long capture;
    cudaGraphNode_t node;
    std::vector<cudaGraphNode_t> behind;
  };
  std::vector<Node> nodes_;  // of the latest captures
};

}  // namespace tutti
