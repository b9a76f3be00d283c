// UCP behind a narrow interface: packets between workers, each delivered once, in any order.
//
// UCP cannot call back a send, nor a receive that has begun, short of closing an endpoint that
// other teams share. So it is only ever given memory that the worker owns, and a call that fails
// leaves nothing of its own behind in UCP.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "core/fault/status.h"
#include "support/arithmetic.h"

namespace tutti::ucx {

using Bytes = std::span<const std::byte>;

// The way to another worker. It connects at its first packet, and lasts as long as the process.
struct Endpoint {
  std::string address;
  void* handle = nullptr;
  bool has_answered = false;      // see FirstContact
  const char* failure = nullptr;  // in UCX's words; for good
  Clock::time_point failed_at;
};

// Counts the packets of one sender that UCP has yet to get rid of.
struct Outbox {
  int packets = 0;
  bool lost = false;
};

// One thread at a time.
class Worker {
 public:
  // With a head, this fits one segment of UCX's TCP transport, which then reassembles nothing.
  static constexpr size_t kMaxBodyBytes = 63 * kKiB;
  static constexpr size_t kMaxHeadBytes = 128;

  // Called within `progress`. `sender` is null unless it wants a reply, and lasts for the call.
  using Listener = void (*)(void* context, Bytes packet, Endpoint* sender);

  virtual ~Worker() = default;
  virtual const std::string& address() const = 0;
  virtual Endpoint& endpoint(const std::string& address) = 0;
  // Copies both parts into one packet. `outbox` may be null.
  virtual void send(Endpoint& to, Bytes head, Bytes body, const std::shared_ptr<Outbox>& outbox,
                    bool wants_reply) = 0;
  // True if anything happened.
  virtual bool progress() = 0;
};

// What the dynamic loader is asked for.
inline const char* library_name = "libucp.so.0";

// Throws where UCX is missing, too old or without a network. A worker is never to be destroyed.
Worker* open_worker(const std::string& interface, Worker::Listener listener, void* context);

}  // namespace tutti::ucx
