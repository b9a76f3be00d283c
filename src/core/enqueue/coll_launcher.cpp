#include "core/enqueue/coll_launcher.h"

#include "core/ops/scaled_call.h"
#include "core/transport/epilogue.h"

namespace tutti {

// Where `data` is, despite a hint; or else the GPU of the stream or the thread.
int CollLauncher::guess_gpu(const Request& request, const void* data) const {
  GpuRuntime& runtime = team_.device.runtime();
  int ordinal = runtime.locate(data).ordinal;
  if (ordinal < 0 && request.on_stream()) ordinal = request.context.ordinal;
  return ordinal >= 0 ? ordinal : runtime.current_ordinal();
}

void CollLauncher::note_gpu() {
  Device& device = team_.device;
  if (!device.is_attached()) return;
  if (!order_)
    order_.emplace(device.gpu(), device.completion(), device.status_on_device(), device.owner());
  gpu_ = team_.device.gpu().ordinal();
  proxy_thread().wake(Urgency::watch);
  watchdog_thread().wake(Urgency::watch);
}

void CollLauncher::attach_for_p2p(const Request& request) {
  team_.device.attach(gpu_ >= 0 ? gpu_ : guess_gpu(request, request.group.device_data()));
  note_gpu();
  team_.device.attach_for_p2p();
}

void CollLauncher::release_gpu() {
  scaled_.reset();
  order_.reset();
}

// The peers count on this call now, so an error here fails the team.
void CollLauncher::issue(CollOp& coll) {
  const Algorithm& algorithm = *coll.route->algorithm;
  // The host is quicker at a call that it can run itself, but nothing can be queued behind that.
  const bool host_may = coll.request->mode == CallMode::blocking || team_.info.mixes_memory;
  const bool on_host =
      !algorithm.enqueue || (algorithm.run && host_may && !coll.call.has_local_step());
  team_.status.fail_on_error([&] {
    if (coll.call.key.fused && !algorithm.traits.reproducible && team_.info.rank == 0) {
      team_.info.log.warn_once(
          "no reproducible algorithm can run a fused call, so its sums may depend on the number of "
          "rows; between hosts it needs the ucx transport");
    }
    routes_.note_use(*coll.route, coll.call.key.collective, coll.call.bytes, coll.call.key.memory,
                     coll.label.number);
    on_host ? issue_on_host(coll) : issue_on_gpu(coll);
  });
}

void CollLauncher::issue_on_gpu(CollOp& coll) {
  const NvtxRange range(NvtxRange::Kind::launch, coll.label.what, coll.call.bytes,
                        coll.route->name);
  // One change of context serves all of its driver calls.
  team_.device.gpu().with_current([this, &coll] {
    coll.request->mode == CallMode::captured ? issue_captured(coll) : issue_eager(coll);
  });
}

void CollLauncher::scale_input(Call& call, tutti_stream_t stream) {
  if (call.bytes == 0) return;
  if (!call.input_scale->to && !scaled_)
    scaled_ = team_.device.allocate_scratch(kScaleScratchBytes);
  team_.info.platform.launch_scale(
      team_.view, stream, place_scaled_input(call, static_cast<std::byte*>(scaled_.get())));
}

// True if the last thing that it has queued is a kernel that announces the ticket.
bool CollLauncher::enqueue(const CollOp& coll, Launch launch) const {
  const Algorithm& algorithm = *coll.route->algorithm;
  const Platform& platform = team_.info.platform;
  Channel& channel = *coll.route->channel;
  const Call& call = coll.call;
  const Norm* const norm = call.norm && call.norm->rows > 0 ? &*call.norm : nullptr;
  const Widening* const widening =
      call.widening && call.widening->count > 0 ? &*call.widening : nullptr;
  if ((norm || widening) && algorithm.enqueue_fused &&
      algorithm.enqueue_fused(channel, call.exchange, {norm, widening}, launch))
    return true;
  if (widening) platform.launch_widening(team_.view, launch.stream, *widening);
  launch.announces &= !norm;
  algorithm.enqueue(channel, call.exchange, launch);
  if (norm) platform.launch_norm(team_.view, launch.stream, *norm);
  return algorithm.is_kernel && !norm;
}

bool CollLauncher::launch(CollOp& coll, Launch launch) {
  const Algorithm& algorithm = *coll.route->algorithm;
  AbortPolling& polling = team_.device.abort_polling();
  launch.polls_abort = polling.of_collective(launch.capture) || team_.status.failed();
  launch.bytes = coll.call.bytes;
  if (coll.call.input_scale) scale_input(coll.call, launch.stream);
  const bool announces_itself = enqueue(coll, launch);
  const bool is_step = algorithm.run != nullptr;
  polling.note_collective(launch.capture, launch.ticket, is_step);
  if (is_step && polling.steps_need_epilogue()) queue_epilogue(team_.view, launch.stream);
  return announces_itself;
}

void CollLauncher::issue_captured(CollOp& coll) {
  Request& request = *coll.request;
  selector_.note_capture(coll.call.key);
  GraphOrder& graphs = order_->graphs();
  const bool had_graphs = graphs.has_graphs();
  graphs.begin_captured(request.stream, request.capture);
  if (!had_graphs && !completion_.host_is_done()) show_host_ops(order_->own_stream());
  if (!coll.route->algorithm->run) team_.device.abort_polling().note_captured_kernel();
  launch(coll, {request.stream, 0, request.capture.id, false, false, coll.label, request.context,
                graphs.eager_end()});
  graphs.end_captured(request.stream, request.capture);
}

// The request's own, or else the team's.
StreamOrder::Stream CollLauncher::stream_of(const Request& request) const {
  if (!request.on_stream()) return order_->own_stream();
  const uint64_t id = request.context.id;
  return {request.stream, id != 0 ? id : team_.device.gpu().stream_id(request.stream)};
}

void CollLauncher::issue_eager(CollOp& coll) {
  Request& request = *coll.request;
  const bool is_kernel = coll.route->algorithm->is_kernel;
  const Transport& transport = team_.info.platform.transports[coll.route->id.transport];
  // Now and then a stream call announces too, so that the host can tell a backlog from a hang.
  const bool announces = request.mode != CallMode::stream || request.team ||
                         coll.label.number % 256 == 0 ||
                         (!is_kernel && coll.call.bytes >= transport.announced_from);
  const StreamOrder::Stream stream = stream_of(request);
  StreamInfo context = request.context;
  context.id = stream.id;
  const std::shared_ptr<CompletionEvent>& end = order_->graphs().eager_end();
  const CompletionEvent::Issuing issuing(*end);
  const uint64_t ticket = order_->enter(stream);
  const bool announces_itself = launch(coll, {stream.handle, ticket, AbortPolling::kEager,
                                              announces, false, coll.label, context, end});
  order_->leave(stream, announces, announces && !announces_itself);
  request.device_ticket = ticket;
}

// A graph waits for the GPU's side of the order alone, so that gets a piece which waits for the
// host's. A call that issues copies as it goes has a caller who is still waiting for it.
void CollLauncher::show_host_ops(StreamOrder::Stream stream) {
  if (host_queue_.is_copying()) return;
  order_->enter(stream);
  if (team_.device.abort_polling().steps_need_epilogue()) queue_epilogue(team_.view, stream.handle);
  order_->leave(stream, false, false);
}

// With a stream, the stream first says that it has come this far, and then waits for the host.
void CollLauncher::issue_on_host(CollOp& coll) {
  const Request& request = *coll.request;
  if (request.on_stream()) {
    const StreamOrder::Stream stream = stream_of(request);
    order_->enter(stream);
    order_->leave(stream, true, true);
  }
  if (order_) order_->announce();
  if (host_queue_.add(coll) || request.mode == CallMode::blocking) return;
  proxy_thread().wake(request.on_stream() ? Urgency::spin : Urgency::poll);
  if (order_ && order_->graphs().has_graphs()) show_host_ops(stream_of(request));
  if (request.on_stream()) order_->wait_for_host(request.stream, coll.host_ticket);
}

}  // namespace tutti
