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

namespace tutti::ucx {
namespace {

constexpr unsigned kPacketId = 0;
constexpr unsigned kBriefPacketId = 1;

// For a list that grows within UCP's callbacks, which no exception can leave.
template <class T>
void make_room(std::vector<T>& list, size_t count) {
  if (list.capacity() < count) list.reserve(2 * count);
}

class UcpWorker final : public Worker {
 public:
  UcpWorker(const WorkerOptions& options, Listener listener, void* context)
      : gpu_(options.gpu),
        listener_(listener),
        listener_context_(context),
        context_(ucp_.open_context(options)),
        worker_(ucp_.create_worker(context_.get())) {
    ucp_worker* const worker = worker_.get();
    ucp_am_handler_param_t handler{
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = kPacketId,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = on_packet<false>,
        .arg = this};
    ucp_.check(ucp_.ucp_worker_set_am_recv_handler(worker, &handler), "take active messages");
    handler.id = kBriefPacketId;
    handler.cb = on_packet<true>;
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
    make_room(closing_, endpoints_.size() + 1);
    if (!latest || latest->failure || latest->is_suspect)
      latest = &endpoints_.emplace_back(Owned{{address}, this});
    return *latest;
  }

  // With UCP's default handling of errors, a peer's death may abort this process.
  void connect(Endpoint& to) override {
    if (to.handle || to.failure) return;
    ucp_ep_params_t how{};
    how.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                     UCP_EP_PARAM_FIELD_ERR_HANDLER;
    how.address = reinterpret_cast<const ucp_address_t*>(to.address.data());
    how.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    how.err_handler = {on_failure, static_cast<Owned*>(&to)};
    ucp_ep_h handle = nullptr;
    const ucs_status_t status =
        in_ucp([&] { return ucp_.ucp_ep_create(worker_.get(), &how, &handle); });
    if (status != UCS_OK) return give_up(to, status);
    to.handle = handle;
    to.lanes = read_lanes(ucp_.describe(handle), gpu_ != nullptr);
  }

  void confirm(Endpoint& to) override {
    if (!is_usable(to, nullptr)) return;
    ucp_request_param_t how{};
    how.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    how.user_data = static_cast<Owned*>(&to);
    how.cb.send = [](void* handle, ucs_status_t status, void* flushed) {
      Owned& endpoint = *static_cast<Owned*>(flushed);
      endpoint.worker->end_confirming(endpoint, status);
      endpoint.worker->ucp_.ucp_request_free(handle);
    };
    void* const handle =
        in_ucp([&] { return ucp_.ucp_ep_flush_nbx(static_cast<ucp_ep_h>(to.handle), &how); });
    if (!UCS_PTR_IS_PTR(handle)) end_confirming(to, UCS_PTR_STATUS(handle));
  }

  void send(Endpoint& to, Form form, Bytes head, Bytes body, const Counter& pending) override {
    if (!is_usable(to, pending)) return;
    Request& request = take_request(head, body.size());
    copy({request.data.get() + head.size(), body.size()}, body.data());
    ucp_request_param_t how = parameters_of(request, false);
    how.flags = UCP_AM_SEND_FLAG_EAGER | (form == Form::wants_reply ? UCP_AM_SEND_FLAG_REPLY : 0);
    const unsigned id = form == Form::brief ? kBriefPacketId : kPacketId;
    post(request, pending, [&] {
      return ucp_.ucp_am_send_nbx(static_cast<ucp_ep_h>(to.handle), id, nullptr, 0,
                                  request.data.get(), head.size() + body.size(), &how);
    });
  }

  void lend(Endpoint& to, Bytes head, Extent body, const Counter& pending) override {
    if (!is_usable(to, pending)) return;
    Request& request = take_request(head, 0);
    ucp_request_param_t how = parameters_of(request, gpu_ != nullptr);
    how.flags = UCP_AM_SEND_FLAG_RNDV;
    post(request, pending, [&] {
      return ucp_.ucp_am_send_nbx(static_cast<ucp_ep_h>(to.handle), kPacketId, request.data.get(),
                                  head.size(), body.data, body.bytes, &how);
    });
  }

  void pull(Endpoint& from, Offer offer, Extent place, const Counter& pending) override {
    if (!is_usable(from, pending)) return decline(offer);
    Request& request = take_request({}, 0);
    ucp_request_param_t how = parameters_of(request, gpu_ != nullptr);
    how.cb.recv_am = [](void* handle, ucs_status_t status, size_t /*bytes*/, void* ended) {
      on_end(handle, status, ended);
    };
    post(request, pending, [&] {
      return ucp_.ucp_am_recv_data_nbx(worker_.get(), offer.handle, place.data, place.bytes, &how);
    });
  }

  void decline(Offer offer) override {
    in_ucp([&] {
      ucp_.ucp_am_data_release(worker_.get(), offer.handle);
      return true;
    });
  }

  void close(Endpoint& endpoint) override {
    give_up(endpoint, UCS_ERR_CANCELED);
    progress();
  }

  bool progress() override {
    return in_ucp([&] {
      const bool moved = ucp_.ucp_worker_progress(worker_.get()) > 0;
      // Not within a callback, where UCP is still using the endpoint.
      while (!closing_.empty()) {
        ucp_ep* const handle = closing_.back();
        closing_.pop_back();
        ucp_request_param_t how{};
        how.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
        how.flags = UCP_EP_CLOSE_FLAG_FORCE;
        void* const request = ucp_.ucp_ep_close_nbx(handle, &how);
        if (UCS_PTR_IS_PTR(request)) ucp_.ucp_request_free(request);
      }
      return moved;
    });
  }

 private:
  static constexpr std::array kRoomsForBodies = {kKiB, kSegmentBytes, kMaxBodyBytes};

  struct Owned : Endpoint {
    UcpWorker* worker;
  };
  struct Request {
    UcpWorker* worker;
    size_t size_class;
    std::unique_ptr<std::byte[]> data;
    Counter pending;
  };

  // UCP's choice of protocols computes with infinities.
  template <class Call>
  std::invoke_result_t<Call> in_ucp(Call call) const {
    const IeeeFloatMode ieee;
    if (!gpu_) return call();
    std::invoke_result_t<Call> result{};
    gpu_([&] { result = call(); });
    return result;
  }

  bool is_usable(Endpoint& peer, const Counter& pending) {
    if (!peer.handle) connect(peer);
    if (peer.failure && pending) pending->failure = peer.failure;
    return !peer.failure;
  }

  void note(Failure& failure, ucs_status_t status) const {
    if (!failure) failure = {ucp_.ucs_status_string(status), Clock::now()};
  }

  void give_up(Endpoint& endpoint, ucs_status_t status) {
    note(endpoint.failure, status);
    if (void* const handle = std::exchange(endpoint.handle, nullptr))
      closing_.push_back(static_cast<ucp_ep_h>(handle));
  }

  void end_confirming(Endpoint& endpoint, ucs_status_t status) {
    if (status != UCS_OK) return give_up(endpoint, status);
    endpoint.has_answered = true;
  }

  [[gnu::always_inline]] Request& take_request(Bytes head, size_t body_bytes) {
    size_t size_class = 0;
    while (kRoomsForBodies[size_class] < body_bytes) ++size_class;
    std::vector<Request*>& spare = spare_[size_class];
    if (spare.empty()) {
      make_room(spare, requests_.size() + 1);
      const size_t bytes = kMaxHeadBytes + kRoomsForBodies[size_class];
      spare.push_back(&requests_.emplace_back(
          Request{this, size_class, std::make_unique_for_overwrite<std::byte[]>(bytes)}));
    }
    Request& request = *spare.back();
    spare.pop_back();
    copy({request.data.get(), head.size()}, head.data());
    return request;
  }

  // UCP finds out by itself where on a GPU a loan lies, and so which NICs are near.
  ucp_request_param_t parameters_of(Request& request, bool on_gpu) const {
    ucp_request_param_t how{};
    how.op_attr_mask =
        UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_FLAGS;
    if (!on_gpu) how.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    how.memory_type = UCS_MEMORY_TYPE_HOST;
    how.cb.send = on_end;
    how.user_data = &request;
    return how;
  }

  // UCP calls back only from its progress, and not for what has ended at once.
  template <class Call>
  void post(Request& request, const Counter& pending, Call call) {
    void* const handle = in_ucp(call);
    if (handle && pending) ++(request.pending = pending)->count;
    if (!UCS_PTR_IS_PTR(handle)) retire(request, UCS_PTR_STATUS(handle));
  }

  void retire(Request& request, ucs_status_t status) {
    if (const Counter pending = std::move(request.pending)) {
      --pending->count;
      if (status != UCS_OK) note(pending->failure, status);
    }
    spare_[request.size_class].push_back(&request);
  }

  static void on_end(void* handle, ucs_status_t status, void* ended) {
    Request& request = *static_cast<Request*>(ended);
    request.worker->retire(request, status);
    request.worker->ucp_.ucp_request_free(handle);
  }

  static void on_failure(void* failed, ucp_ep_h /*handle*/, ucs_status_t status) {
    Owned& endpoint = *static_cast<Owned*>(failed);
    endpoint.worker->give_up(endpoint, status);
  }

  template <bool kIsBrief>
  static ucs_status_t on_packet(void* worker, const void* head, size_t head_bytes, void* data,
                                size_t bytes, const ucp_am_recv_param_t* about) {
    const auto& self = *static_cast<UcpWorker*>(worker);
    Arrival arrival{.packet = {static_cast<const std::byte*>(data), bytes}, .is_brief = kIsBrief};
    Endpoint sender;
    if ((about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0) {
      arrival = {{static_cast<const std::byte*>(head), head_bytes}, {data, bytes}};
    } else if ((about->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) != 0 && about->reply_ep) {
      sender.handle = about->reply_ep;
      arrival.sender = &sender;
    }
    return self.listener_(self.listener_context_, arrival) ? UCS_INPROGRESS : UCS_OK;
  }

  GuestScope gpu_;
  const Library ucp_;
  Listener listener_;
  void* listener_context_;
  Library::Context context_;
  Library::UcpWorker worker_;
  std::string address_;
  std::deque<Owned> endpoints_;
  std::map<std::string, Endpoint*> by_address_;
  std::vector<ucp_ep_h> closing_;
  std::deque<Request> requests_;
  std::array<std::vector<Request*>, kRoomsForBodies.size()> spare_;
};

}  // namespace

// UCX starts on a thread that then ends, so that the caller's keeps its signal stack. Nor has that
// thread a CUDA context, whose flags UCX would change, and UCX's own inherits its name and blocked
// signals.
Worker* open_worker(const WorkerOptions& options, Worker::Listener listener, void* context) {
  Worker* worker = nullptr;
  std::exception_ptr failure;
  start_thread([&] {
    pthread_setname_np(pthread_self(), "tutti-ucx-async");
    try {
      const IeeeFloatMode ieee;
      const auto open = [&] { worker = new UcpWorker(options, listener, context); };
      options.gpu ? options.gpu(open) : open();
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

Worker* open_worker(const WorkerOptions& /*options*/, Worker::Listener /*listener*/,
                    void* /*context*/) {
  fail(TUTTI_ERROR_UNSUPPORTED, "this build lacks UCX; install its headers and build Tutti again");
}

}  // namespace tutti::ucx

#endif
