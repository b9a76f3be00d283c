// Sends and receives, checked and sorted into one op for each peer and direction.
#pragma once

#include <tutti/tutti.h>

#include <atomic>
#include <span>
#include <vector>

#include "core/fault/status.h"
#include "core/ops/exchange.h"
#include "memory/gpu.h"

namespace tutti {

class P2pConnection;
class PieceQueue;
struct Request;

struct Message {
  Extent extent;
  int32_t tag = 0;
  tutti_type_t type{};
  bool on_device = false;        // never for an empty one, so that both ends agree on its route
  PieceQueue* pieces = nullptr;  // for a HostP2p that `takes_pieces`: `extent` is behind this

  Header header() const { return message_header(tag, type, extent.bytes); }
};

// A request's messages that go one way between two ranks, in the order given. One from a rank to
// itself counts as sending, and holds each send with its receive behind it.
struct P2pOp {
  Request* request = nullptr;
  std::atomic<int>* pending = nullptr;  // the request's count of ops in queues
  int peer = 0;
  bool sends = false;
  bool on_device = false;  // which of the pair's two routes it takes
  std::span<const Message> messages;
  Label label;

  // Set at each start.
  P2pConnection* connection = nullptr;
  uint64_t ticket =
      0;  // its place among the connection's ops in its direction, from 1; 0 in a capture
  uint64_t start = 0;  // on a stream: shared by the ops of one start of a request, and no others
  mutable std::string_view route;  // its name, once the connection has one
};

// The messages of one request.
class P2pGroup {
 public:
  struct Rules {
    int rank;
    int size;
    double timeout;
    bool mixes_memory;  // then the two ends may differ in kind, so all takes the host's route
    GpuRuntime& runtime;
  };

  void clear();
  // For the buffers of the request's collectives, which run beside its messages.
  void keep_clear_of(Extent extent, bool is_written) {
    uses_.push_back({extent, is_written, false});
  }
  // Both throw TUTTI_ERROR_ARGUMENT.
  void add(const tutti_call_t& call, const Rules& rules);
  void form_ops(Request& request, std::atomic<int>& pending, const Rules& rules);

  bool empty() const { return entries_.empty(); }
  // In the same order in every request.
  std::span<P2pOp> ops() { return ops_; }
  // Its deadline lets each message take its own in turn.
  const Label& label() const { return label_; }
  // An address on the GPU, or null where no message is there.
  const void* device_data() const { return device_data_; }
  int device() const { return device_; }  // -1 unless a buffer is known to be on one GPU

 private:
  struct Entry {
    Message message;
    int peer;
    bool sends;
    double timeout;
    size_t place;  // among the calls
    bool device_route;
  };

  struct BufferUse {
    Extent extent;
    bool is_written;
    bool is_message;
  };

  void check_overlap();
  void pair_up(int rank);

  std::vector<Entry> entries_;
  std::vector<BufferUse> uses_;
  std::vector<Message> messages_;
  std::vector<P2pOp> ops_;
  Label label_;
  size_t on_device_ = 0;
  const void* device_data_ = nullptr;
  int device_ = -1;
};

}  // namespace tutti
