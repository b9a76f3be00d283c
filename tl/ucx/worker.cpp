#include "tl/ucx/worker.h"

#ifdef TUTTI_WITH_UCX

#include <array>
#include <deque>
#include <exception>
#include <map>
#include <vector>

#include "support/float_mode.h"
#include "support/resources.h"
#include "tl/ucx/library.h"
#include "tl/ucx/peers.h"

namespace tutti::ucx {
namespace {

constexpr unsigned kPacketId = 0;

// For a list that grows within UCP's callbacks, which no exception can leave.
template <class T>
void make_room(std::vector<T>& list, size_t count) {
  if (list.capacity() < count) list.reserve(2 * count);
}

class UcpWorker final : public Worker {
 public:
  UcpWorker(const std::string& interface, Listener listener, void* context)
      : listener_(listener),
        listener_context_(context),
        context_(ucp_.open_context(interface)),
        worker_(ucp_.create_worker(context_.get())) {
    ucp_worker* const worker = worker_.get();
    const ucp_am_handler_param_t handler{
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = kPacketId,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = on_packet,
        .arg = this};
    ucp_.check(ucp_.ucp_worker_set_am_recv_handler(worker, &handler), "take active messages");

    ucp_worker_attr_t attributes{.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucp_.check(ucp_.ucp_worker_query(worker, &attributes), "give its address");
    address_.assign(reinterpret_cast<const char*>(attributes.address), attributes.address_length);
    ucp_.ucp_worker_release_address(worker, attributes.address);
  }

  const std::string& address() const override { return address_; }

  // A failure stays with the teams that have met it. A new one tries afresh.
  Endpoint& endpoint(const std::string& address) override {
    Endpoint*& latest = by_address_[address];
    make_room(failed_, endpoints_.size() + 1);
    if (!latest || latest->failure) latest = &endpoints_.emplace_back(Owned{{address}, this});
    return *latest;
  }

  void send(Endpoint& to, Bytes head, Bytes body, const std::shared_ptr<Outbox>& outbox,
            bool wants_reply) override {
    const IeeeFloatMode ieee;  // UCP's choice of protocols computes with infinities
    if (!to.handle && !to.failure) connect(static_cast<Owned&>(to));
    if (to.failure) {
      if (outbox) outbox->lost = true;
      return;
    }
    Packet& packet = take_packet(body.size());
    packet.outbox = outbox;
    packet.to = outbox ? &to : nullptr;
    if (outbox) ++outbox->packets;
    copy({packet.data.get(), head.size()}, head.data());
    copy({packet.data.get() + head.size(), body.size()}, body.data());

    ucp_request_param_t how{};
    how.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                       UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    how.memory_type = UCS_MEMORY_TYPE_HOST;
    how.flags = UCP_AM_SEND_FLAG_EAGER | (wants_reply ? UCP_AM_SEND_FLAG_REPLY : 0);
    how.cb.send = on_sent;
    how.user_data = &packet;
    void* const request =
        ucp_.ucp_am_send_nbx(static_cast<ucp_ep_h>(to.handle), kPacketId, nullptr, 0,
                             packet.data.get(), head.size() + body.size(), &how);
    if (!UCS_PTR_IS_PTR(request)) retire(packet, UCS_PTR_STATUS(request));
  }

  bool progress() override {
    const IeeeFloatMode ieee;
    const bool moved = ucp_.ucp_worker_progress(worker_.get()) > 0;
    // Not within a callback, where UCP is still using the endpoint.
    while (!failed_.empty()) {
      auto* const handle = static_cast<ucp_ep_h>(std::exchange(failed_.back()->handle, nullptr));
      failed_.pop_back();
      ucp_request_param_t how{};
      how.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
      how.flags = UCP_EP_CLOSE_FLAG_FORCE;
      void* const request = ucp_.ucp_ep_close_nbx(handle, &how);
      if (UCS_PTR_IS_PTR(request)) ucp_.ucp_request_free(request);
    }
    return moved;
  }

 private:
  static constexpr size_t kSmallBodyBytes = kKiB;

  struct Owned : Endpoint {
    UcpWorker* worker;
  };
  struct Packet {
    UcpWorker* worker;
    bool small;
    std::unique_ptr<std::byte[]> data;
    std::shared_ptr<Outbox> outbox;
    Endpoint* to = nullptr;
  };

  // With UCP's default handling of errors, a peer's death may abort this process.
  void connect(Owned& to) {
    ucp_ep_params_t how{};
    how.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                     UCP_EP_PARAM_FIELD_ERR_HANDLER;
    how.address = reinterpret_cast<const ucp_address_t*>(to.address.data());
    how.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    how.err_handler = {on_failure, &to};
    ucp_ep_h handle = nullptr;
    const ucs_status_t status = ucp_.ucp_ep_create(worker_.get(), &how, &handle);
    if (status != UCS_OK) return give_up(to, status);
    to.handle = handle;
  }

  void give_up(Endpoint& endpoint, ucs_status_t status) {
    if (endpoint.failure) return;
    endpoint.failure = ucp_.ucs_status_string(status);
    endpoint.failed_at = Clock::now();
    if (endpoint.handle) failed_.push_back(&endpoint);
  }

  Packet& take_packet(size_t body_bytes) {
    const bool small = body_bytes <= kSmallBodyBytes;
    std::vector<Packet*>& spare = spare_[small];
    if (spare.empty()) {
      make_room(spare, packets_.size() + 1);
      const size_t bytes = kMaxHeadBytes + (small ? kSmallBodyBytes : kMaxBodyBytes);
      return packets_.emplace_back(
          Packet{this, small, std::make_unique_for_overwrite<std::byte[]>(bytes)});
    }
    Packet& packet = *spare.back();
    spare.pop_back();
    return packet;
  }

  void retire(Packet& packet, ucs_status_t status) {
    if (const std::shared_ptr<Outbox> outbox = std::move(packet.outbox)) {
      --outbox->packets;
      outbox->lost |= status != UCS_OK;
      if (status != UCS_OK) give_up(*packet.to, status);
    }
    spare_[packet.small].push_back(&packet);
  }

  static void on_sent(void* request, ucs_status_t status, void* sent) {
    Packet& packet = *static_cast<Packet*>(sent);
    packet.worker->retire(packet, status);
    packet.worker->ucp_.ucp_request_free(request);
  }

  static void on_failure(void* failed, ucp_ep_h /*handle*/, ucs_status_t status) {
    Owned& endpoint = *static_cast<Owned*>(failed);
    endpoint.worker->give_up(endpoint, status);
  }

  static ucs_status_t on_packet(void* worker, const void* /*header*/, size_t /*header_bytes*/,
                                void* data, size_t bytes, const ucp_am_recv_param_t* about) {
    if ((about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0) return UCS_OK;  // no peer sends these
    const auto& self = *static_cast<UcpWorker*>(worker);
    Endpoint sender;
    if ((about->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) != 0) sender.handle = about->reply_ep;
    self.listener_(self.listener_context_, {static_cast<const std::byte*>(data), bytes},
                   sender.handle ? &sender : nullptr);
    return UCS_OK;
  }

  const Library ucp_;
  Listener listener_;
  void* listener_context_;
  Library::Context context_;
  Library::UcpWorker worker_;
  std::string address_;
  std::deque<Owned> endpoints_;
  std::map<std::string, Endpoint*> by_address_;
  std::vector<Endpoint*> failed_;  // and still open
  std::deque<Packet> packets_;
  std::array<std::vector<Packet*>, 2> spare_;  // large and small
};

}  // namespace

// UCX starts on a thread that then ends, so that the caller's keeps its signal stack. Nor has that
// thread a CUDA context, whose flags UCX would change, and UCX's own inherits its name and blocked
// signals.
Worker* open_worker(const std::string& interface, Worker::Listener listener, void* context) {
  Worker* worker = nullptr;
  std::exception_ptr failure;
  start_thread([&] {
    pthread_setname_np(pthread_self(), "tutti-ucx-async");
    try {
      const IeeeFloatMode ieee;
      worker = new UcpWorker(interface, listener, context);
    } catch (...) {
      failure = std::current_exception();
    }
  }).join();
  if (failure) std::rethrow_exception(failure);
  return worker;
}

}  // namespace tutti::ucx

#else

namespace tutti::ucx {

Worker* open_worker(const std::string& /*interface*/, Worker::Listener /*listener*/,
                    void* /*context*/) {
  fail(TUTTI_ERROR_UNSUPPORTED, "this build lacks UCX; install its headers and build Tutti again");
}

}  // namespace tutti::ucx

#endif
