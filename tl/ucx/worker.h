// UCP behind a narrow interface: packets between workers, each delivered once, in any order.
//
// A packet's body is copied into memory that the worker owns, or lent: then the receiver pulls it
// by rendezvous, straight from one buffer into the other. UCP cannot call back either end of a
// loan, short of closing the endpoint.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/fault/status.h"
#include "core/ops/exchange.h"
#include "memory/gpu.h"
#include "support/arithmetic.h"

namespace tutti::ucx {

using Bytes = std::span<const std::byte>;

// What the transports that UCX has chosen for an endpoint are good for.
struct Lanes {
  bool over_tcp = true;    // its packets
  bool one_sided = false;  // a loan is pulled with no help from the lender's CPU
  bool over_rdma = false;  // and by a NIC, for which its memory stays registered
};
// From what ucp_ep_print_info writes, which is all that old releases tell.
Lanes read_lanes(std::string_view printed, bool for_gpu);

// Whether something has gone wrong, in UCX's words. It is for good.
struct Failure {
  const char* why = nullptr;
  Clock::time_point since;

  explicit operator bool() const { return why != nullptr; }
};

// The way to another worker. It lasts as long as the process.
struct Endpoint {
  std::string address;
  void* handle = nullptr;
  bool has_answered = false;  // see FirstContact
  Lanes lanes;                // once it is connected
  Failure failure;
  bool is_suspect = false;  // its far end may have failed, so a new team gets another
};

// Counts the packets, loans or pulls of one user that UCP has yet to finish.
struct Pending {
  int count = 0;
  Failure failure;
};

// A peer's loan. It has to be pulled or declined.
struct Offer {
  void* handle = nullptr;
  size_t bytes = 0;
};

struct WorkerOptions {
  std::string interface;
  std::vector<std::string> nics;  // the RDMA ports to prefer
  int endpoints = 1;              // as many as are expected
  // With one, it has UCX's transports for CUDA, and loans are of that GPU's memory. It may then
  // wait for the GPU in any function, so no thread that a stream waits for may use it.
  GuestScope gpu;
};

// One thread at a time.
class Worker {
 public:
  // With a head, these fit one segment of UCX's TCP transport and of its shared memory, which then
  // reassemble nothing.
  static constexpr size_t kMaxBodyBytes = 63 * kKiB;
  static constexpr size_t kSegmentBytes = 8 * kKiB;
  static constexpr size_t kMaxHeadBytes = 56;

  // A brief packet differs only in that the receiver is told so, by no byte of the packet.
  enum class Form { plain, brief, wants_reply };

  struct Arrival {
    Bytes packet;  // only the head of a loan
    Offer offer;
    Endpoint* sender;  // null unless it wants a reply
    bool is_brief;
  };
  // Called within `progress`. True if it keeps the offer; all else lasts for the call.
  using Listener = bool (*)(void* context, const Arrival& arrival);
  using Counter = std::shared_ptr<Pending>;

  virtual ~Worker() = default;
  virtual const std::string& address() const = 0;
  virtual Endpoint& endpoint(const std::string& address) = 0;
  // Whatever needs a connection does this by itself.
  virtual void connect(Endpoint& to) = 0;
  // Connects, and sets `has_answered` once the other worker has taken the connection.
  virtual void confirm(Endpoint& to) = 0;
  // Copies both parts into one packet. `pending` may be null.
  virtual void send(Endpoint& to, Form form, Bytes head, Bytes body, const Counter& pending) = 0;
  // `body` and `place` are UCP's for as long as they are counted. A loan ends as it is pulled or
  // declined.
  virtual void lend(Endpoint& to, Bytes head, Extent body, const Counter& pending) = 0;
  virtual void pull(Endpoint& from, Offer offer, Extent place, const Counter& pending) = 0;
  virtual void decline(Offer offer) = 0;
  // Fails the endpoint, and all that is pending on it, whoever's that is.
  virtual void close(Endpoint& endpoint) = 0;
  // True if anything happened.
  virtual bool progress() = 0;
};

// What the dynamic loader is asked for.
inline const char* library_name = "libucp.so.0";

// Throws where UCX is missing, too old or without a network. A worker is never to be destroyed.
Worker* open_worker(const WorkerOptions& options, Worker::Listener listener, void* context);

}  // namespace tutti::ucx
