#include "core/enqueue/coll_issuer.h"

#include <numeric>

#include "core/enqueue/arg_check.h"
#include "core/enqueue/stream_checks.h"
#include "core/ops/scaled_call.h"
#include "core/transport/epilogue.h"
#include "core/transport/team_topology.h"

namespace tutti {

CollIssuer::CollIssuer(TeamState& team, Routes& routes, OpQueue<CollOp>& setup_queue,
                       HostQueue& host_queue, P2pIssuer& p2p, Options options)
    : team_(team),
      routes_(routes),
      completion_(team.device.completion()),
      setup_queue_(setup_queue),
      host_queue_(host_queue),
      p2p_(p2p),
      options_(std::move(options)) {}

// Where `data` is, despite a hint; or else the GPU of the stream or the thread.
int CollIssuer::guess_gpu(const Request& request, const void* data) const {
  GpuRuntime& runtime = team_.device.runtime();
  int ordinal = runtime.locate(data).ordinal;
  if (ordinal < 0 && request.on_stream()) ordinal = request.context.ordinal;
  return ordinal >= 0 ? ordinal : runtime.current_ordinal();
}

void CollIssuer::note_gpu() {
  Device& device = team_.device;
  if (!device.is_attached()) return;
  if (!order_)
    order_.emplace(device.gpu(), device.completion(), device.status_on_device(), device.owner());
  options_.device = team_.device.gpu().ordinal();
  proxy_thread().wake(Urgency::watch);
  watchdog_thread().wake(Urgency::watch);
}

void CollIssuer::attach_for_p2p(const Request& request) {
  team_.device.attach(options_.device >= 0 ? options_.device
                                           : guess_gpu(request, request.group.device_data()));
  note_gpu();
  team_.device.attach_for_p2p();
}

void CollIssuer::release_gpu() {
  memory_vote_.free_stage();
  scaled_.reset();
  order_.reset();
}

void CollIssuer::find_gpu(CollOp& coll) const {
  const void* const data = coll.call.output ? coll.call.output : coll.call.input;
  if (coll.ordinal < 0) coll.ordinal = guess_gpu(*coll.request, data);
}

// Settles what depends on how the call is started. `device` is the team's GPU if it is taken.
void CollIssuer::check(CollOp& coll, int& device) {
  const Request& request = *coll.request;
  const BufferAttrs& buffers = coll.buffers;
  const auto refuse = [&](std::string_view why) {
    fail(TUTTI_ERROR_ARGUMENT, "{}: {}", coll.label.what, why);
  };
  if (options_.mixes_memory && request.on_stream())
    refuse("a team with TUTTI_TEAM_MIXED_MEMORY takes no stream");
  if (options_.mixes_memory && coll.call.has_local_step())
    refuse(
        "a team with TUTTI_TEAM_MIXED_MEMORY takes no norm, input_scale or output of another type");
  if (!options_.mixes_memory && buffers.mixed) {
    refuse("one buffer is on the host and one on a GPU, which needs TUTTI_TEAM_MIXED_MEMORY");
  }
  check_gpu(coll.label.what, "a buffer", buffers.device, device);

  if (coll.as_given) coll.call = *std::exchange(coll.as_given, std::nullopt);
  coll.call.key.memory = buffers.memory;
  coll.call.key.mixed = buffers.mixed;
  if (buffers.memory == TUTTI_MEMORY_DETECT && !options_.mixes_memory) {
    const bool on_host = !request.on_stream() && selector_.serves_host(coll.call.key.collective);
    if (on_host && order_ && contains(kOpenEnded, coll.call.key.collective)) {
      refuse(
          "this rank has no data and no buffers, so it cannot tell whether the others use host or "
          "GPU memory; give a memory hint or a buffer's address");
    }
    coll.call.key.memory = on_host ? TUTTI_MEMORY_HOST : TUTTI_MEMORY_CUDA;
  }
  coll.call.key.runs_ahead = run_ahead_.suits(coll.call.key.collective, coll.call.longest) &&
                             (options_.mixes_memory || coll.call.key.memory == TUTTI_MEMORY_HOST);
  const bool needs_gpu = request.on_stream() || coll.call.key.memory > TUTTI_MEMORY_HOST;
  coll.ordinal = std::max(device, buffers.device);
  if (needs_gpu) {
    find_gpu(coll);
    device = coll.ordinal;
  }

  const bool is_next =
      coll.kind == CollOp::Kind::call && !options_.mixes_memory && setup_queue_.empty();
  if (request.mode != CallMode::captured) {
    coll.route = is_next ? selector_.find_unless_vote_is_due(coll.call.key) : nullptr;
    return;
  }
  coll.route = is_next ? selector_.find(coll.call.key) : nullptr;
  if (coll.call.key.memory == TUTTI_MEMORY_HOST) refuse("a call on host memory cannot be captured");
  if (!coll.route) {
    refuse(
        "the team is not set up for this call, and set-up cannot be captured; call "
        "tutti_team_prepare(team, TUTTI_MEMORY_CUDA) before the capture");
  }
  check_capture(team_, *coll.request, coll.route);
}

void CollIssuer::submit(Request& request) {
  int device = options_.device;
  for (CollOp& coll : request.colls) check(coll, device);
  check_stream(request, device);
  // A call on device memory gets the GPU in set-up, where a failure reaches all ranks.
  const auto on_host = [](const CollOp& coll) { return coll.call.key.memory == TUTTI_MEMORY_HOST; };
  if (request.on_stream() && !order_ && std::ranges::any_of(request.colls, on_host)) {
    team_.device.attach(device);
    note_gpu();
  }
  options_.device = device;

  request.thread = std::this_thread::get_id();
  for (CollOp& coll : request.colls) {
    const bool counts = coll.kind == CollOp::Kind::call && request.mode != CallMode::captured;
    coll.label.number = counts ? ++calls_ : 0;
    if (coll.kind == CollOp::Kind::call) counts ? record(coll) : team_.recorder.note_capture();
    if (counts && team_.info.settings.check) {
      coll.route = nullptr;
    } else if (options_.mixes_memory && counts && setup_queue_.empty() &&
               coll.call.key.memory <= TUTTI_MEMORY_HOST &&
               !memory_vote_.is_due(coll.call.key, coll.call.longest, coll.label.number)) {
      coll.route = selector_.find(MemoryTypeVote::on_host(coll.call.key));
      if (coll.route) coll.call.key.memory = TUTTI_MEMORY_HOST;
    }
    if (coll.route && setup_queue_.empty() &&
        (!host_queue_.is_copying() || request.mode == CallMode::captured)) {
      issue(coll);
    } else {
      if (options_.mixes_memory) find_gpu(coll);
      ++request.unissued;
      setup_queue_.push(coll);
    }
  }
  if (request.mode == CallMode::request && !setup_queue_.empty())
    setup_thread().wake(Urgency::poll);
}

Route* CollIssuer::begin_on_idle_host(EvenCall& call) {
  if (team_.info.settings.check || !setup_queue_.empty() || !is_drained()) [[unlikely]]
    return nullptr;
  SelectionKey& key = call.key;
  key.memory = TUTTI_MEMORY_HOST;
  key.runs_ahead = run_ahead_.suits(key.collective, call.longest);
  if (options_.mixes_memory) {
    if (memory_vote_.is_due(key, call.longest, calls_ + 1)) [[unlikely]]
      return nullptr;
    key.size = MemoryTypeVote::on_host(key).size;
  }
  Route* const route = selector_.find(key);
  if (!route) [[unlikely]]
    return nullptr;
  record(++calls_, key, call.signature);
  call.signature.digest = run_ahead_.next_mark(key);
  routes_.note_use(*route, key.collective, call.bytes, TUTTI_MEMORY_HOST, calls_);
  return route;
}

void CollIssuer::go_on(CollOp& coll, Route& route) {
  coll.route = &route;
  coll.label.number = calls_;
  host_queue_.add(coll);
}

// Gives what the flight recorder then has.
inline Signature CollIssuer::record(uint64_t number, const SelectionKey& key, Signature call) {
  if (run_ahead_.has_own_count(key)) call.count = 0;
  call.protocol =
      options_.mixes_memory ? TUTTI_MEMORY_DETECT : std::min(key.memory, TUTTI_MEMORY_CUDA);
  team_.recorder.note_call(number, call);
  return call;
}

void CollIssuer::record(CollOp& coll) {
  Signature& call = coll.call.exchange.signature;
  call.digest ^= coll.mark;  // that of a start before
  coll.noted = record(coll.label.number, coll.call.key, call);
  coll.mark = run_ahead_.next_mark(coll.call.key);
  call.digest ^= coll.mark;
}

// The peers count on this call now, so an error here fails the team.
void CollIssuer::issue(CollOp& coll) {
  const Algorithm& algorithm = *coll.route->algorithm;
  // The host is quicker at a call that it can run itself, but nothing can be queued behind that.
  const bool host_may = coll.request->mode == CallMode::blocking || options_.mixes_memory;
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

void CollIssuer::issue_on_gpu(CollOp& coll) {
  const NvtxRange range(NvtxRange::Kind::launch, coll.label.what, coll.call.bytes,
                        coll.route->name);
  // One change of context serves all of its driver calls.
  team_.device.gpu().with_current([this, &coll] {
    coll.request->mode == CallMode::captured ? issue_captured(coll) : issue_eager(coll);
  });
}

void CollIssuer::scale_input(Call& call, tutti_stream_t stream) {
  if (call.bytes == 0) return;
  if (!call.input_scale->to && !scaled_)
    scaled_ = team_.device.allocate_scratch(kScaleScratchBytes);
  team_.info.platform.launch_scale(
      team_.view, stream, place_scaled_input(call, static_cast<std::byte*>(scaled_.get())));
}

// True if the last thing that it has queued is a kernel that announces the ticket.
bool CollIssuer::enqueue(const CollOp& coll, Launch launch) const {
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

bool CollIssuer::launch(CollOp& coll, Launch launch) {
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

void CollIssuer::issue_captured(CollOp& coll) {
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
StreamOrder::Stream CollIssuer::stream_of(const Request& request) const {
  if (!request.on_stream()) return order_->own_stream();
  const uint64_t id = request.context.id;
  return {request.stream, id != 0 ? id : team_.device.gpu().stream_id(request.stream)};
}

void CollIssuer::issue_eager(CollOp& coll) {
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
void CollIssuer::show_host_ops(StreamOrder::Stream stream) {
  if (host_queue_.is_copying()) return;
  order_->enter(stream);
  if (team_.device.abort_polling().steps_need_epilogue()) queue_epilogue(team_.view, stream.handle);
  order_->leave(stream, false, false);
}

// With a stream, the stream first says that it has come this far, and then waits for the host.
void CollIssuer::issue_on_host(CollOp& coll) {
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

template <class Done>
Task CollIssuer::behind_calls(Done done) {
  return behind_own_work(done, [this] { return completion_.count_ends(); });
}

bool CollIssuer::is_drained() const {
  return host_queue_.empty() && completion_.device_reached(completion_.last_device_ticket());
}

Task CollIssuer::drain() {
  if (order_) order_->announce();
  co_await behind_calls([&] { return is_drained(); });
}

// In larger teams, few pairs ever exchange messages. GPUs on different nodes cost too much.
Task CollIssuer::connect_pairs(const CollOp& coll) {
  const TeamInfo& info = team_.info;
  if (info.size > kMaxGpuRanks || options_.connects_lazily) co_return;
  std::vector<int32_t> peers(info.size);
  std::iota(peers.begin(), peers.end(), 0);
  const std::function<bool()> on_host = p2p_.connect(peers, false, coll.label);
  if (coll.request->mode == CallMode::request) proxy_thread().wake(Urgency::poll);
  std::function<bool()> on_device = [] { return true; };
  if (coll.call.key.memory != TUTTI_MEMORY_HOST && !options_.mixes_memory) {
    attach_for_p2p(*coll.request);
    on_device = p2p_.connect(info.facts.ranks_on_node_of(info.rank), true, coll.label);
  }
  co_await without_deadline([&] { return on_host() && on_device(); });
}

Task CollIssuer::run_team_op(CollOp& coll) {
  // CUDA may wait in set-up for kernels that are running, which no deadline could end.
  co_await drain();
  if (coll.kind == CollOp::Kind::form) {
    co_await options_.form(selector_);
  } else if (coll.kind == CollOp::Kind::prepare) {
    co_await selector_.prepare(coll.call.key.memory, coll.ordinal);
    if (selector_.find(coll.call.key)) {
      co_await connect_pairs(coll);
    } else {
      coll.request->error = selector_.why_not(coll.call.key);
    }
  } else if (coll.kind == CollOp::Kind::share) {
    co_await selector_.share(coll.to_share, coll.ordinal, coll.registration, coll.request->error);
  } else if (coll.kind == CollOp::Kind::unshare) {
    co_await routes_.unshare(coll.registration);
  } else {
    co_await routes_.close();
  }
  note_gpu();
}

Task CollIssuer::find_on_host(SelectionKey key, Route*& route) {
  if (!selector_.find(key)) {
    co_await drain();
    co_await selector_.set_up(key, -1);
  }
  route = selector_.find(key);
}

// Settles the call's kind of memory. This rank's device buffers in a call on the host are seen to
// here.
Task CollIssuer::settle_memory(CollOp& coll, bool& has_run) {
  Call& call = coll.call;
  const bool needs_lengths = run_ahead_.needs_lengths(call.key);
  const bool due = memory_vote_.is_due(call.key, call.longest, coll.label.number);
  SelectionKey unasked = call.key;
  unasked.runs_ahead |= needs_lengths;
  unasked = MemoryTypeVote::on_host(unasked);
  Route* route = nullptr;
  if (!due || needs_lengths) {
    co_await find_on_host(unasked, route);
  }
  if (route && !due && (call.key.memory <= TUTTI_MEMORY_HOST || call.longest == 0)) {
    call.key = unasked;
    co_return;
  }
  const bool runs_ahead = route && unasked.runs_ahead && route->algorithm->run_ahead;
  if (runs_ahead || (route && !due)) {
    co_await drain();
    const NvtxRange range(NvtxRange::Kind::on_host, coll.label.what, call.bytes, route->name);
    has_run = true;
    Task alone = runs_ahead ? run_ahead_.settle(coll, *route, has_run)
                            : memory_vote_.run_unasked(coll.ordinal, route->algorithm->run,
                                                       *route->channel, call.exchange);
    co_await alone;
    if (call.key.memory > TUTTI_MEMORY_HOST) note_gpu();
  }
  if (has_run) {
    routes_.note_use(*route, call.key.collective, call.bytes, call.key.memory, coll.label.number);
    co_return;
  }
  route = nullptr;
  if (call.takes_less && call.key.collective == TUTTI_ALLTOALLV && !call.key.device_counts) {
    const SelectionKey lengths{TUTTI_ALLTOALL, TUTTI_MEMORY_HOST,
                               team_.info.size * sizeof(uint64_t)};
    co_await find_on_host(lengths, route);
  }
  co_await behind_calls([&] { return host_queue_.empty(); });
  Task vote = route ? run_ahead_.vote_with_lengths(coll, *route) : memory_vote_.vote(coll);
  co_await vote;
}

Task CollIssuer::set_up_and_issue(CollOp& coll) {
  if (team_.info.settings.check && coll.label.number != 0) {
    co_await check_args_across_ranks(team_, coll);
  }
  bool has_run = false;
  if (options_.mixes_memory) {
    co_await settle_memory(coll, has_run);
  }
  if (has_run) co_return;
  if (selector_.vote_is_due(coll.call.key)) {
    if (order_) order_->announce();
    const std::function<bool()> drained = [&] { return is_drained(); };
    co_await selector_.vote_on(coll.call.key, drained, coll.label.timeout);
  }
  if (!selector_.find(coll.call.key)) {
    co_await drain();
    co_await selector_.set_up(coll.call.key, coll.ordinal);
    note_gpu();
  }
  // A stream's handle may mean another stream on another thread.
  co_await behind_calls([&] {
    return !host_queue_.is_copying() &&
           (!coll.request->on_stream() || coll.request->thread == std::this_thread::get_id());
  });
  coll.route = selector_.find(coll.call.key);
  if (!coll.route) {
    coll.request->refuse(selector_.why_not(coll.call.key));
    co_return;
  }
  std::optional<LaunchTurn> turn;
  if (options_.mixes_memory && !coll.route->algorithm->run) {
    co_await memory_vote_.wait_for_turn(coll.call.exchange.signature, turn.emplace());
  }
  issue(coll);
}

bool CollIssuer::advance_set_up() {
  return setup_queue_.advance(
      [&](CollOp& coll) {
        return coll.kind == CollOp::Kind::call ? set_up_and_issue(coll) : run_team_op(coll);
      },
      [](CollOp& coll) { --coll.request->unissued; });
}

uint64_t CollIssuer::announce() {
  team_.status.fail_on_error([&] {
    if (order_) order_->announce();
  });
  return completion_.last_device_ticket();
}

}  // namespace tutti
