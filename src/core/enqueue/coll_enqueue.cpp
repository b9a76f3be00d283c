#include "core/enqueue/coll_enqueue.h"

#include "core/enqueue/arg_check.h"
#include "core/enqueue/capture.h"
#include "core/transport/epilogue.h"
#include "core/transport/team_topology.h"

namespace tutti {
namespace {

// `owner` is the GPU of `thing`, and `device` the team's. Either is negative where there is none.
void check_gpu(const Label& label, std::string_view thing, int owner, int device) {
  if (owner < 0 || device < 0 || owner == device) return;
  refuse("{}: {} is on GPU {}, and the team uses GPU {}", label.what, thing, owner, device);
}

}  // namespace

CollEnqueue::CollEnqueue(TeamState& team, Selector& selector, int device, bool votes,
                         std::function<Task()> form)
    : team_(team),
      selector_(selector),
      votes_(votes),
      form_(std::move(form)),
      setup_queue_(team.status),
      device_(device),
      memory_vote_(team, selector),
      host_queue_(team.status) {}

// Where `data` is, despite a hint; or else the GPU of the stream or the thread.
int CollEnqueue::guess_gpu(const Request& request, const void* data) const {
  GpuRuntime& runtime = team_.device.runtime();
  int ordinal = runtime.locate(data).ordinal;
  if (ordinal < 0 && request.on_stream()) ordinal = request.context.ordinal;
  return ordinal >= 0 ? ordinal : runtime.current_ordinal();
}

void CollEnqueue::check_stream(const Request& request, int device) const {
  if (!request.on_stream()) return;
  if (request.context.foreign) {
    refuse(
        "{}: the stream belongs to a context made by cuCtxCreate; Tutti runs in a GPU's primary "
        "context and its green contexts",
        request.label().what);
  }
  check_gpu(request.label(), "the stream", request.context.ordinal, device);
}

void CollEnqueue::check_messages(const Request& request) const {
  const int device = team_.device.p2p_gpu().ordinal();
  check_gpu(request.label(), "a buffer", request.group.device(), device);
  check_stream(request, device);
}

void CollEnqueue::lend_gpu(const Request& request) {
  if (team_.device.has_p2p()) return;
  const std::scoped_lock lock(setup_queue_.mutex());
  team_.device.attach(device_ >= 0 ? device_ : guess_gpu(request, request.group.device_data()));
  note_gpu();
  team_.device.attach_for_p2p();
}

void CollEnqueue::find_gpu(CollOp& coll) const {
  const void* const data = coll.call.output ? coll.call.output : coll.call.input;
  if (coll.ordinal < 0) coll.ordinal = guess_gpu(*coll.request, data);
}

// Settles what depends on how the op is started. `device` is the team's GPU if it is taken.
void CollEnqueue::check(CollOp& coll, int& device) {
  const Request& request = *coll.request;
  const BufferAttrs& buffers = coll.buffers;
  const auto refuse = [&](std::string_view why) {
    fail(TUTTI_ERROR_ARGUMENT, "{}: {}", coll.label.what, why);
  };
  if (votes_ && request.on_stream()) refuse("a team with TUTTI_TEAM_MIXED_MEMORY takes no stream");
  if (!votes_ && buffers.mixed) {
    refuse("one buffer is on the host and one on a GPU, which needs TUTTI_TEAM_MIXED_MEMORY");
  }
  check_gpu(coll.label, "a buffer", buffers.device, device);

  const Call& call = coll.call;
  // Field by field: g++ would build the whole on the stack, and stall in reading that back.
  coll.key.collective = call.collective;
  coll.key.memory = buffers.memory;
  coll.key.size = call.size;
  coll.key.reduction = call.exchange.reduction;
  coll.key.mixed = buffers.mixed;
  coll.key.device_counts = call.exchange.send_counts.counts != nullptr;
  if (buffers.memory == TUTTI_MEMORY_DETECT && !votes_) {
    const bool on_host = !request.on_stream() && selector_.serves_host(call.collective);
    if (on_host && uses_gpu_ && contains(kOpenEnded, call.collective)) {
      refuse(
          "this rank has no data and no buffers, so it cannot tell whether the others use host or "
          "GPU memory; give a memory hint or a buffer's address");
    }
    coll.key.memory = on_host ? TUTTI_MEMORY_HOST : TUTTI_MEMORY_CUDA;
  }
  const bool needs_gpu = request.on_stream() || coll.key.memory > TUTTI_MEMORY_HOST;
  coll.ordinal = std::max(device, buffers.device);
  if (needs_gpu) {
    find_gpu(coll);
    device = coll.ordinal;
  }

  coll.route = coll.kind == CollOp::Kind::call && !votes_ && setup_queue_.empty()
                   ? selector_.find(coll.key)
                   : nullptr;
  if (request.mode != CallMode::captured) return;
  if (coll.key.memory == TUTTI_MEMORY_HOST) refuse("a call on host memory cannot be captured");
  if (!coll.route) {
    refuse(
        "the team is not set up for this call, and set-up cannot be captured; call "
        "tutti_team_prepare(team, TUTTI_MEMORY_CUDA) before the capture");
  }
  coll.request->capture = capture_of(team_.view, request.stream);
  check_capture(request, *coll.route);
}

void CollEnqueue::submit(Request& request) {
  const std::scoped_lock lock(setup_queue_.mutex());
  int device = device_;
  for (CollOp& coll : request.colls) check(coll, device);
  check_stream(request, device);
  // A call on device memory gets the GPU in set-up, where a failure reaches all ranks.
  const auto on_host = [](const CollOp& coll) { return coll.key.memory == TUTTI_MEMORY_HOST; };
  if (request.on_stream() && !uses_gpu_ && std::ranges::any_of(request.colls, on_host)) {
    team_.device.attach(device);
    note_gpu();
  }
  device_ = device;

  request.thread = std::this_thread::get_id();
  for (CollOp& coll : request.colls) {
    const bool counts = coll.kind == CollOp::Kind::call && request.mode != CallMode::captured;
    coll.label.number = counts ? ++calls_ : 0;
    if (coll.kind == CollOp::Kind::call) counts ? note(coll) : team_.recorder.note_capture();
    if (counts && team_.info.settings.check) {
      coll.route = nullptr;
    } else if (votes_ && counts && setup_queue_.empty() && coll.key.memory <= TUTTI_MEMORY_HOST &&
               !memory_vote_.is_due(coll)) {
      coll.route = selector_.find(MemoryTypeVote::on_host(coll));
      if (coll.route) coll.key.memory = TUTTI_MEMORY_HOST;
    }
    if (coll.route && setup_queue_.empty() &&
        (copying_ == 0 || request.mode == CallMode::captured)) {
      const bool may_repeat = request.mode == CallMode::blocking &&
                              coll.buffers.memory == TUTTI_MEMORY_HOST &&
                              !coll.route->algorithm->enqueue;
      coll.repeatable_era = may_repeat ? era_ : 0;
      issue(coll);
    } else {
      if (votes_) find_gpu(coll);
      ++request.unissued;
      setup_queue_.push(coll);
    }
  }
  if (request.mode == CallMode::request && !setup_queue_.empty()) setup_thread().wake(Need::poll);
}

bool CollEnqueue::repeat(CollOp& coll) {
  const std::scoped_lock lock(setup_queue_.mutex());
  coll.label.number = calls_ + 1;
  if (coll.repeatable_era != era_ || !setup_queue_.empty() || copying_ > 0) return false;
  if (votes_ && memory_vote_.is_due(coll)) return false;
  team_.recorder.note_call(++calls_, coll.noted);
  issue(coll);
  return true;
}

void CollEnqueue::note(CollOp& coll) {
  Signature noted = coll.call.exchange.signature;
  noted.protocol = votes_ ? TUTTI_MEMORY_DETECT : std::min(coll.key.memory, TUTTI_MEMORY_CUDA);
  team_.recorder.note_call(coll.label.number, noted);
  coll.noted = noted;
}

void CollEnqueue::note_gpu() {
  Device& device = team_.device;
  if (!device.is_attached()) return;
  if (!order_)
    order_.emplace(device.gpu(), device.completion(), device.status_on_device(), device.owner());
  device_ = team_.device.gpu().ordinal();
  uses_gpu_ = true;
  proxy_thread().wake(Need::watch);
  watchdog_thread().wake(Need::watch);
}

// The peers count on this call now, so an error here fails the team.
void CollEnqueue::issue(CollOp& coll) try {
  Route& route = *coll.route;
  selector_.note_use(route, coll.call.collective, coll.call.bytes, coll.key.memory,
                     coll.label.number);
  // The host is quicker at a call that it can run itself, but nothing can be queued behind that.
  const bool host_may = coll.request->mode == CallMode::blocking || votes_;
  if (!route.algorithm->enqueue || (route.algorithm->run && host_may)) {
    issue_on_host(coll);
  } else {
    issue_on_stream(coll);
  }
} catch (...) {
  team_.status.fail(current_error());
}

void CollEnqueue::enqueue(CollOp& coll, const Launch& launch) {
  const Algorithm& algorithm = *coll.route->algorithm;
  algorithm.enqueue(*coll.route->channel, coll.call.exchange, launch);
  const bool is_step = algorithm.run != nullptr;
  team_.device.abort_polling().note_collective(launch.capture, launch.ticket, is_step);
  if (is_step && team_.device.abort_polling().steps_need_epilogue())
    queue_epilogue(team_.view, launch.stream);
}

void CollEnqueue::issue_captured(CollOp& coll) {
  const Request& request = *coll.request;
  GraphOrder& order = order_->graphs();
  const bool had_graphs = order.has_graphs();
  order.begin_captured(request.stream, request.capture);
  has_graphs_ = order.has_graphs();
  if (!had_graphs && !team_.device.completion().host_is_done())
    show_host_ops(team_.device.gpu().stream(), order_->own_stream_id());
  if (!coll.route->algorithm->run) team_.device.abort_polling().note_captured_kernel();
  const bool polls_abort =
      team_.device.abort_polling().of_collective(request.capture.id) || team_.status.failed();
  enqueue(coll, {request.stream, 0, request.capture.id, false, polls_abort, coll.label,
                 request.context, order_->graphs().eager_end()});
  order.end_captured(request.stream, request.capture);
}

void CollEnqueue::issue_eager(CollOp& coll) {
  Request& request = *coll.request;
  const bool is_kernel = coll.route->algorithm->is_kernel;
  // Now and then a stream call announces too, so that the host can tell a backlog from a hang.
  const bool announces =
      request.mode != CallMode::stream || request.team || coll.label.number % 256 == 0 ||
      (!is_kernel &&
       coll.call.bytes >= team_.info.platform.transports[coll.route->id.transport].announced_from);
  tutti_stream_t stream = request.on_stream() ? request.stream : team_.device.gpu().stream();
  const CompletionEvent::Issuing issuing(*order_->graphs().eager_end());
  request.context.id =
      request.on_stream() ? team_.device.gpu().stream_id(stream) : order_->own_stream_id();
  const uint64_t ticket = order_->enter(stream, request.context.id);
  const bool polls_abort =
      team_.device.abort_polling().of_collective(AbortPolling::kEager) || team_.status.failed();
  enqueue(coll, {stream, ticket, AbortPolling::kEager, announces, polls_abort, coll.label,
                 request.context, order_->graphs().eager_end()});
  order_->leave(stream, announces, announces && !is_kernel);
  request.device_ticket = ticket;
}

// One change of context serves all of its driver calls.
void CollEnqueue::issue_on_stream(CollOp& coll) {
  const NvtxRange range(NvtxRange::Kind::launch, coll, *coll.route);
  team_.device.gpu().with_current([this, &coll] {
    coll.request->mode == CallMode::captured ? issue_captured(coll) : issue_eager(coll);
  });
}

// A graph waits for the GPU's side of the stream order alone, so that gets a piece which waits for
// the host's. An op that issues copies as it goes has a caller who is still waiting for it.
void CollEnqueue::show_host_ops(tutti_stream_t stream, uint64_t id) {
  if (copying_ > 0) return;
  order_->enter(stream, id);
  if (team_.device.abort_polling().steps_need_epilogue()) queue_epilogue(team_.view, stream);
  order_->leave(stream, false, false);
}

// With a stream, the stream first says that it has come this far, and then waits for the host.
void CollEnqueue::issue_on_host(CollOp& coll) {
  Request& request = *coll.request;
  CompletionFlags& completion = team_.device.completion();
  if (request.on_stream()) {
    request.context.id = team_.device.gpu().stream_id(request.stream);
    order_->enter(request.stream, request.context.id);
    order_->leave(request.stream, true, true);
  }
  if (order_) order_->announce();
  coll.after_device = completion.last_device_ticket();
  if (coll.route->algorithm->enqueue) {
    ++copying_;
  } else if (!request.on_stream() && host_queue_.empty() &&
             completion.device_reached(coll.after_device) &&
             host_queue_.run_at_once(coll, request.polls_at_once,
                                     [&] { return begin_on_host(coll); })) {
    return host_range_.reset();
  }
  coll.host_ticket = completion.take_host_ticket();
  {
    const std::scoped_lock lock(host_queue_.mutex());
    host_queue_.push(coll);
  }
  if (request.mode == CallMode::blocking) return;
  proxy_thread().wake(request.on_stream() ? Need::spin : Need::poll);
  if (has_graphs_)
    show_host_ops(request.on_stream() ? request.stream : team_.device.gpu().stream(),
                  request.on_stream() ? request.context.id : order_->own_stream_id());
  if (request.on_stream()) order_->wait_for_host(request.stream, coll.host_ticket);
}

Task CollEnqueue::begin_on_host(CollOp& coll) {
  host_range_.emplace(NvtxRange::Kind::on_host, coll, *coll.route);
  return coll.route->algorithm->run(*coll.route->channel, coll.call.exchange);
}

template <class Done>
Task CollEnqueue::behind_calls(Done done) {
  return behind_own_work(done, [this] { return team_.device.completion().progress(); });
}

Task CollEnqueue::run_on_host(CollOp& coll) {
  co_await behind_calls(
      [&] { return team_.device.completion().device_reached(coll.after_device); });
  co_await begin_on_host(coll);
}

Task CollEnqueue::drain() {
  CompletionFlags& completion = team_.device.completion();
  if (order_) order_->announce();
  co_await behind_calls([&] {
    return host_queue_.empty() && completion.device_reached(completion.last_device_ticket());
  });
}

Task CollEnqueue::run_team_op(CollOp& coll) {
  // CUDA may wait in set-up for kernels that are running, which no deadline could end.
  co_await drain();
  if (coll.kind == CollOp::Kind::form) {
    co_await form_();
  } else if (coll.kind == CollOp::Kind::prepare) {
    selector_.restore_put_off();
    co_await selector_.set_up_all(coll.key.memory, coll.ordinal);
    if (!selector_.find(coll.key)) coll.request->error = selector_.why_not(coll.key);
  } else if (coll.kind == CollOp::Kind::share) {
    co_await selector_.share(coll.to_share, coll.ordinal, coll.registration, coll.request->error);
  } else if (coll.kind == CollOp::Kind::unshare) {
    co_await selector_.unshare(coll.registration);
  } else {
    co_await selector_.close();
  }
  note_gpu();
}

// Settles the op's kind of memory. This rank's device buffers in a call on the host are seen to
// here.
Task CollEnqueue::elect(CollOp& coll, bool& has_run) {
  const SelectionKey unasked = MemoryTypeVote::on_host(coll);
  const bool due = memory_vote_.is_due(coll);
  if (!due && !selector_.find(unasked)) {
    co_await drain();
    co_await selector_.set_up(unasked, -1);
  }
  Route* const route = due ? nullptr : selector_.find(unasked);
  if (route && (coll.key.memory <= TUTTI_MEMORY_HOST || coll.call.exchange.longest() == 0)) {
    coll.key = unasked;
    co_return;
  }
  if (!route) {
    co_await behind_calls([&] { return host_queue_.empty(); });
    co_await memory_vote_.vote(coll);
    co_return;
  }
  co_await drain();
  selector_.note_use(*route, coll.call.collective, coll.call.bytes, coll.key.memory,
                     coll.label.number);
  const NvtxRange range(NvtxRange::Kind::on_host, coll, *route);
  co_await memory_vote_.run_unasked(coll, *route);
  note_gpu();
  has_run = true;
}

Task CollEnqueue::set_up_and_issue(CollOp& coll) {
  if (team_.info.settings.check && coll.label.number != 0) {
    co_await check_args_across_ranks(team_, coll);
  }
  bool has_run = false;
  if (votes_) {
    co_await elect(coll, has_run);
  }
  if (has_run) co_return;
  if (!selector_.find(coll.key)) {
    co_await drain();
    co_await selector_.set_up(coll.key, coll.ordinal);
    note_gpu();
  }
  // A stream's handle may mean another stream on another thread.
  co_await behind_calls([&] {
    return copying_ == 0 &&
           (!coll.request->on_stream() || coll.request->thread == std::this_thread::get_id());
  });
  coll.route = selector_.find(coll.key);
  if (coll.route) {
    issue(coll);
  } else {
    coll.request->refuse(selector_.why_not(coll.key));
  }
}

bool CollEnqueue::advance_set_up() {
  return setup_queue_.advance(
      [&](CollOp& coll) {
        return coll.kind == CollOp::Kind::call ? set_up_and_issue(coll) : run_team_op(coll);
      },
      [&](CollOp& coll) {
        ++era_;
        --coll.request->unissued;
      });
}

// An op that ends by failure also gives up its ticket, so that the streams behind it drain.
bool CollEnqueue::advance_host() {
  return host_queue_.advance([&](CollOp& coll) { return run_on_host(coll); },
                             [&](CollOp& coll) {
                               host_range_.reset();
                               if (coll.request->on_stream() && team_.status.failed()) {
                                 coll.call.exchange.for_each_output(
                                     team_.info.rank, [](Extent each) { poison(each); });
                               }
                               team_.device.completion().finish_on_host(coll.host_ticket);
                               if (coll.route->algorithm->enqueue) --copying_;
                             });
}

bool CollEnqueue::drive() {
  setup_queue_.attend();
  host_queue_.attend();
  const bool set_up = advance_set_up();
  return advance_host() || set_up;
}

Need CollEnqueue::serve_calls() {
  Need need = uses_gpu_ ? Need::watch : Need::nothing;
  if (!host_queue_.empty()) {
    need = !host_queue_.was_attended() && advance_host() ? Need::spin : Need::poll;
  }
  return std::max(need, selector_.serve());
}

Need CollEnqueue::serve_set_up() {
  if (setup_queue_.empty()) return Need::nothing;
  return !setup_queue_.was_attended() && advance_set_up() ? Need::spin : Need::poll;
}

uint64_t CollEnqueue::announce() {
  const std::scoped_lock lock(setup_queue_.mutex());
  try {
    if (order_) order_->announce();
  } catch (...) {
    team_.status.fail(current_error());
  }
  return team_.device.completion().last_device_ticket();
}

TeamDescription CollEnqueue::description() {
  const std::scoped_lock lock(setup_queue_.mutex());
  return selector_.description();
}

}  // namespace tutti
