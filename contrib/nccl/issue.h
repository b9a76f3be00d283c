// Turns NCCL's calls into Tutti's, and queues them on their stream.
#pragma once

#include <span>

#include "communicator.h"

namespace tutti::drop_in {

// A collective, send or receive whose arguments have been checked, and whose count is not 0.
struct Call {
  tutti_collective_t collective;
  const void* input;
  void* output;
  size_t count;  // in one block
  ncclDataType_t type;
  cudaStream_t stream;
  int root = 0;  // or peer
  ncclRedOp_t op = ncclSum;
  std::optional<Scalar> scalar;    // of a PreMulSum
  cudaEvent_t launched = nullptr;  // the caller's, to be recorded

  bool is_message() const { return collective == TUTTI_SEND || collective == TUTTI_RECV; }
  size_t bytes() const;
};

// For a type below ncclNumTypes.
size_t size_of(ncclDataType_t type);

// The peers of these calls with which the communicator has yet to exchange a message.
std::vector<int32_t> new_peers(const ncclComm& comm, std::span<const Call> calls);
// Waits for them.
void connect(ncclComm& comm, const std::vector<int32_t>& peers);

// A communicator's calls in one group. Like NCCL's, they run behind all of their streams, and hold
// all of them up.
void issue(ncclComm& comm, std::span<const Call> calls);

}  // namespace tutti::drop_in
