#include "core/enqueue/enqueue.h"

#include <thread>

#include "core/enqueue/stream_checks.h"
#include "core/ops/scaled_call.h"
#include "core/progress/own_stream.h"

namespace tutti {
namespace {

using namespace std::chrono_literals;

// A start waits so long for the vote on the kind of memory. Then the kernel runs beside the
// caller's next work, where the proxy thread would launch it hundreds of microseconds later.
constexpr auto kVoteTime = 50us;
// A few microseconds, in which most short calls end.
constexpr int kPollsAtOnce = 64;
// About as long as it takes to queue a request, and to test and free it.
constexpr int kPollsAtStart = 32;

// Without them a request would not move, and the peers would wait for their deadlines.
void start_threads(Status& status) {
  status.fail_on_error([] {
    proxy_thread().start();
    setup_thread().start();
  });
}

auto short_run_of(const Algorithm& algorithm, const EvenCall& /*call*/) {
  return algorithm.run_short;
}
auto short_run_of(const Algorithm& algorithm, const UnevenCall& /*call*/) {
  return algorithm.run_uneven;
}

}  // namespace

Enqueue::Enqueue(TeamState& team, Routes& routes, const Options& options)
    : team_(team),
      routes_(routes),
      options_(options),
      p2p_(team, routes),
      collectives_(std::in_place, team, routes, setup_queue_, host_queue_, p2p_,
                   options.collectives) {}

P2pGroup::Rules Enqueue::p2p_rules() const {
  return {team_.info.rank, team_.info.size, team_.info.settings.timeout, team_.info.mixes_memory,
          team_.device.runtime()};
}

inline CollOp& Enqueue::add_coll(Request& request, const tutti_call_t& call) const {
  CollOp& coll = request.add_coll();
  coll.kind = CollOp::Kind::call;
  coll.label = {name_of(call.collective), 0, seconds_of(call.timeout, team_.info.settings.timeout)};
  coll.as_given.reset();
  coll.mark = 0;
  coll.call.takes_less = team_.info.takes_less();
  return coll;
}

void Enqueue::add(Request& request, const tutti_call_t& call) try {
  if (call.collective == TUTTI_SEND || call.collective == TUTTI_RECV)
    return request.group.add(call, p2p_rules());
  CollOp& coll = add_coll(request, call);
  if (EvenCall even; read_short_call(call, team_.info.rank, team_.info.size, even)) {
    expand(even, team_.info.size, coll.call);
  } else {
    read_call(call, team_.info.rank, team_.info.size, coll.call);
  }
  coll.buffers = find_buffers(call, coll.call, team_.device.runtime());
  if (call.norm) check_norm_memory(call, coll.buffers, team_.device.runtime());
  if (call.input_scale) add_scaled(request, call);
} catch (const Error& error) {
  const std::string_view what = name_of(call.collective);
  fail(error.status(), "{}: {}", what.empty() ? "call" : what, error.what());
}

// The request's last collective becomes its pieces.
void Enqueue::add_scaled(Request& request, const tutti_call_t& call) {
  CollOp& first = request.colls.back();
  const size_t pieces =
      read_input_scale(call, team_.info.rank, first.buffers, team_.device.runtime(), first.call);
  if (pieces == 1) return;
  const CollOp whole = first;
  keep_piece(first.call, 0);
  for (size_t index = 1; index < pieces; ++index)
    keep_piece((request.add_coll() = whole).call, index);
}

void Enqueue::seal(Request& request) {
  if (request.group.empty()) return;
  for (const CollOp& coll : request.colls) {
    coll.call.for_each_input([&](Extent each) { request.group.keep_clear_of(each, false); });
    coll.call.for_each_output(team_.info.rank,
                              [&](Extent each) { request.group.keep_clear_of(each, true); });
  }
  request.group.form_ops(request, request.in_queues, p2p_rules());
}

OwnedRequest Enqueue::new_team_op(CollOp::Kind kind, tutti_memory_t memory) {
  OwnedRequest request = new_request();
  add(*request, tutti_call_of(TUTTI_BARRIER));
  CollOp& coll = request->colls.front();
  coll.kind = kind;
  coll.buffers.memory = memory;
  constexpr std::string_view kNames[] = {"",
                                         "tutti_team_create",
                                         "tutti_team_prepare",
                                         "tutti_register",
                                         "tutti_deregister",
                                         Label::kDestroy};
  coll.label.what = kNames[static_cast<int>(kind)];
  return request;
}

inline int Enqueue::polls_at_once(CallMode mode) const {
  if (crowded_.load(std::memory_order_relaxed)) return 0;
  return mode == CallMode::blocking ? kPollsAtOnce : kPollsAtStart;
}

void Enqueue::submit(Request& request, CallMode mode) {
  if (mode != CallMode::blocking) start_threads(team_.status);
  team_.status.check();
  request.restart(mode, mode == CallMode::blocking ? polls_at_once(mode) : 0);
  // Whatever may refuse the request comes before any of it is issued. As in NCCL, a stream then
  // gets the collectives first, which is the same order on all ranks.
  if (!request.group.empty()) check_messages(request);
  if (!request.colls.empty()) submit_collectives(request);
  if (mode == CallMode::captured) note_capture(request);
  if (!request.group.empty()) submit_messages(request);
}

void Enqueue::submit_collectives(Request& request) {
  // A prepared team refuses no capture, though an earlier request may be starting NCCL.
  const bool is_captured = request.mode == CallMode::captured;
  if (is_captured && !setup_queue_.empty() && collectives_.lock()->has_deferred())
    spin_until(request, [&] { return setup_queue_.empty(); });
  collectives_.lock()->submit(request);
  request.running = true;
  if (request.on_stream() && request.unissued > 0)
    spin_until(request, [&] { return request.unissued == 0; });
}

void Enqueue::note_capture(const Request& request) {
  (request.capture.takes_events ? has_unticketed_work_ : has_unordered_graphs_) = true;
  if (request.capture.takes_events && !request.colls.empty()) has_captured_collectives_ = true;
}

void Enqueue::submit_messages(Request& request) {
  // The peers count on the messages, and the caller would take a refusal to mean that none is
  // queued.
  if (request.on_stream() && request.error) return team_.status.fail(*request.error);
  if (request.on_stream()) has_unticketed_work_ = true;
  for (const P2pOp& op : request.group.ops()) {
    team_.recorder.note_message(op.sends, op.peer, op.label.tag);
    if (request.on_stream()) team_.status.watchdog().note_stream_waits_for(op.peer);
  }
  p2p_.submit(request, waiter(request));
  request.running = true;
}

void Enqueue::attach_for_p2p(const Request& request) {
  if (!team_.device.has_p2p()) collectives_.lock()->attach_for_p2p(request);
}

void Enqueue::check_messages(Request& request) {
  const std::string_view what = request.group.label().what;
  if (team_.info.mixes_memory && request.on_stream())
    refuse("{}: a team with TUTTI_TEAM_MIXED_MEMORY takes no stream", what);
  if (!request.on_stream() && !request.group.device_data()) return;
  // The peers would wait for their deadlines.
  team_.status.fail_on_error([&] { attach_for_p2p(request); });
  team_.status.check();
  const int device = team_.device.gpu().ordinal();
  check_gpu(what, "a buffer", request.group.device(), device);
  check_stream(request, device);
  if (request.mode == CallMode::captured) p2p_.check_captured(request, waiter(request));
}

P2pIssuer::Wait Enqueue::waiter(Request& request) {
  return [this, &request](const std::function<bool()>& done) { spin_until(request, done); };
}

bool Enqueue::advance(ProgressRole role) {
  bool moved = false;
  if (role == ProgressRole::proxy) {
    moved = host_queue_.advance();
  } else if (!setup_queue_.empty()) {
    const auto issuer = collectives_.try_lock();
    moved = issuer && issuer->advance_set_up();
  }
  return (p2p_.busy(role) && p2p_.advance(role)) || moved;
}

// A request may be waited for after its team has closed, when the transports are gone.
bool Enqueue::drive() {
  if (closed_) return false;
  for (std::atomic<bool>& each : attended_) each.store(true, std::memory_order_relaxed);
  const bool moved = advance(ProgressRole::setup);
  return advance(ProgressRole::proxy) || moved;
}

Urgency Enqueue::progress(ProgressRole role) {
  const bool is_proxy = role == ProgressRole::proxy;
  Urgency urgency = is_proxy && team_.device.is_attached() ? Urgency::watch : Urgency::nothing;
  if (!(is_proxy ? host_queue_.empty() : setup_queue_.empty()) || p2p_.busy(role)) {
    const bool attended =
        attended_[static_cast<int>(role)].exchange(false, std::memory_order_relaxed);
    urgency = !attended && advance(role) ? Urgency::spin : Urgency::poll;
  }
  if (is_proxy) return std::max({urgency, routes_.progress(), p2p_.progress()});
  if (!has_buffers_to_unmap_) return urgency;
  if (const auto issuer = collectives_.try_lock()) has_buffers_to_unmap_ = routes_.unmap_ended();
  return std::max(urgency, Urgency::watch);
}

void Enqueue::release_streams() {
  CompletionFlags& completion = team_.device.completion();
  completion.finish_on_host(completion.last_host_ticket());
  routes_.release_streams();
  p2p_.release_streams();
}

void Enqueue::start(Request& request, tutti_stream_t stream) {
  // On a stream, a request may follow itself once the host is done with it.
  const bool has_stream = stream != TUTTI_NO_STREAM;  // NOLINT(*-int-to-ptr)
  if (request.running && has_stream && request.on_stream()) {
    spin_until(request, [&] { return request.in_queues == 0; });
  } else if (request.running && !test(request)) {
    refuse("the request is still running; wait for it before the next start");
  }
  request.stream = stream;
  if (!has_stream) {
    submit(request, CallMode::request);
    drive();
    // A graph that is launched next has to find the call ahead of it.
    if (has_captured_collectives_) spin_until(request, [&] { return request.unissued == 0; });
    const auto on_gpu = [](const CollOp& coll) { return coll.buffers.memory > TUTTI_MEMORY_HOST; };
    if (!team_.info.mixes_memory || std::ranges::none_of(request.colls, on_gpu)) return;
    for (const auto until = Clock::now() + kVoteTime; request.unissued > 0 && Clock::now() < until;)
      drive();
    return;
  }
  GpuRuntime& runtime = team_.device.runtime();
  request.context = runtime.info_of(stream);
  const std::shared_ptr<CUstream_st> fork =
      request.context.green_sms > 0 ? runtime.fork_default_stream(stream) : nullptr;
  if (fork) request.context = runtime.info_of(request.stream = fork.get());
  submit(request, request.context.capturing ? CallMode::captured : CallMode::stream);
  team_.status.check();
  if (request.error) throw Error(request.error->status(), request.error->what());
}

void Enqueue::run(Request& request) {
  submit(request, CallMode::blocking);
  wait(request);
}

// Outside MPI, a team that has a GPU has few such calls, and asking the driver would slow the rest.
inline bool Enqueue::is_on_host(const tutti_call_t& given, const ShortCall& call) const {
  const bool mixes_memory = team_.info.mixes_memory;
  if (!mixes_memory && team_.device.is_attached()) return false;
  if (call.longest == 0)
    return mixes_memory && std::max(given.input.memory, given.output.memory) <= TUTTI_MEMORY_HOST;
  const auto is_there = [&](const tutti_buffer_t& buffer, const void* data) {
    return !data || locate(buffer, data, team_.device.runtime()).kind <= Place::pinned;
  };
  return is_there(given.input, call.input) && is_there(given.output, call.output);
}

// The peers count on a call that has begun, so an error from then on fails the team.
template <std::derived_from<ShortCall> Read>
[[gnu::always_inline]] inline bool Enqueue::begin_short(const tutti_call_t& given, CallMode mode,
                                                        OwnedRequest& request) {
  Read call;
  if (!read_short_call(given, team_.info.rank, team_.info.size, call) || !is_on_host(given, call) ||
      !(given.timeout >= 0) || is_profiled_) [[unlikely]]
    return false;
  team_.status.check();
  const int polls = polls_at_once(mode);
  const auto issuer = collectives_.lock();
  const auto make_request = [&]() -> CollOp& {
    request = new_request();
    request->restart(mode, mode == CallMode::blocking ? polls : 0);
    request->running = true;
    if (mode != CallMode::blocking) start_threads(team_.status);
    return add_coll(*request, given);
  };
  if constexpr (std::same_as<Read, UnevenCall>) {
    call.takes_less = team_.info.takes_less();
    if (call.takes_less && contains(kOpenEnded, call.key.collective)) {
      team_.status.fail_on_error([&] {
        if (issuer->run_with_lengths(call, polls)) return;
        CollOp& coll = make_request();
        read_call(given, team_.info.rank, team_.info.size, coll.call);
        coll.buffers = find_buffers(given, coll.call, team_.device.runtime());
        issuer->submit(*request);
      });
      return true;
    }
  }
  Route* const route = issuer->begin_on_idle_host(call);
  if (!route) [[unlikely]]
    return false;
  team_.status.fail_on_error([&] {
    const auto run = short_run_of(*route->algorithm, call);
    if (run && run(*route->channel, call, polls)) return;
    CollOp& coll = make_request();
    expand(call, team_.info.size, coll.call);
    issuer->go_on(coll, *route);
  });
  return true;
}

OwnedRequest Enqueue::request_of(const tutti_call_t& call) {
  OwnedRequest request = new_request();
  add(*request, call);
  seal(*request);
  return request;
}

void Enqueue::run(const tutti_call_t& call) {
  OwnedRequest request;
  if (!begin_short<EvenCall>(call, CallMode::blocking, request) &&
      !begin_short<UnevenCall>(call, CallMode::blocking, request))
    return run(*request_of(call));
  request ? wait(*request) : team_.status.check();
}

OwnedRequest Enqueue::start(const tutti_call_t& call) {
  OwnedRequest request;
  if (!begin_short<EvenCall>(call, CallMode::request, request) &&
      !begin_short<UnevenCall>(call, CallMode::request, request)) {
    request = request_of(call);
    start(*request, TUTTI_NO_STREAM);  // NOLINT(*-int-to-ptr)
  } else if (!request) {
    team_.status.check();
  } else if (request->unissued > 0) {
    drive();
  }
  return request;
}

// The queues look after their own waits. This says which of them hold the caller up, and looks
// after the GPU.
void Enqueue::supervise(Request& request) {
  const auto waited = request.wait_timer.due(team_.device.completion().count_ends());
  if (!waited || team_.status.failed()) return;
  for (const P2pOp& op : request.group.ops())
    team_.status.watchdog().note_caller_waits_for(op.peer);
  if (!team_.device.is_attached()) return;
  team_.status.fail_on_error([&] {
    team_.device.gpu().idle();  // throws if the GPU has faulted
    if (request.running && request.in_queues == 0)
      team_.status.check_wait(request.label(), kOwnWork, *waited);
  });
}

// After a failure the caller may free its buffers, so the GPU gets time to let go of them.
bool Enqueue::has_ended(Request& request) {
  if (request.in_queues > 0) return false;
  if (team_.device.completion().device_reached(request.device_ticket) &&
      (request.group.empty() || p2p_.has_left_gpu(request)))
    return true;
  if (!team_.status.failed()) return false;
  if (!request.draining_since) request.draining_since = Clock::now();
  return Clock::now() - *request.draining_since > kDrainTime;
}

bool Enqueue::test(Request& request) {
  if (request.running) {
    if (request.in_queues > 0 || request.mode != CallMode::blocking) drive();
    if (!has_ended(request)) {
      supervise(request);
      return false;
    }
    request.running = false;
    try {
      team_.status.check();
    } catch (const Error& error) {
      request.error = error;
    }
  }
  if (request.error) throw Error(request.error->status(), request.error->what());
  return true;
}

template <class Done>
void Enqueue::spin_until(Request& request, const Done& done) {
  constexpr int kPollsBeforeYield = 2000;
  constexpr int kSetUpPollsBeforeYield = 32;  // those are mostly system calls
  for (int polls = 0; !done(); polls += polls < kPollsBeforeYield) {
    if (drive()) {
      request.wait_timer.reset();
      polls = 0;
      continue;
    }
    if (polls >= WaitTimer::kUntimedPolls) supervise(request);
    if (options_.progress) options_.progress(options_.progress_context);
    if (request.wait_timer.has_lasted()) {
      std::this_thread::sleep_for(50us);
    } else if (crowded_.load(std::memory_order_relaxed) || polls == kPollsBeforeYield ||
               (polls >= kSetUpPollsBeforeYield && !setup_queue_.empty())) {
      std::this_thread::yield();
    } else {
      relax();
    }
  }
  team_.recorder.note_wait(kOwnWork);
}

void Enqueue::drive_until(const std::function<bool()>& done) {
  spin_until(*new_team_op(CollOp::Kind::close), done);
}

void Enqueue::wait(Request& request) {
  const auto done = [&] { return !request.running || has_ended(request); };
  if (!done()) spin_until(request, done);
  test(request);
}

int Enqueue::probe(int32_t tag) {
  drive();
  int sender = -1;
  if (team_.formed) sender = p2p_.probe({name_of(TUTTI_RECV), 0, team_.info.settings.timeout, tag});
  if (sender < 0) team_.status.listen();
  team_.status.check();
  return sender;
}

void Enqueue::unshare_locally(const Registration* shared) {
  const auto issuer = collectives_.lock();
  routes_.unshare_locally(shared);
  has_buffers_to_unmap_ = routes_.unmap_ended();
  if (has_buffers_to_unmap_) setup_thread().wake(Urgency::poll);
}

void Enqueue::connect(std::span<const int32_t> peers, tutti_memory_t memory) {
  for (const int32_t peer : peers) {
    if (peer < 0 || peer >= team_.info.size)
      refuse("peers holds {}, and the team has ranks 0 to {}", peer, team_.info.size - 1);
  }
  team_.status.check();
  const OwnedRequest request = new_team_op(CollOp::Kind::prepare, memory);
  request->restart(CallMode::blocking, 0);
  request->colls.front().label.what = name_of(TUTTI_SEND);  // a wait for one rank, not for all
  const bool on_device = memory != TUTTI_MEMORY_HOST && !team_.info.mixes_memory;
  if (on_device) team_.status.fail_on_error([&] { attach_for_p2p(*request); });
  team_.status.check();
  spin_until(*request, p2p_.connect(peers, on_device, request->label()));
  team_.status.check();
}

bool Enqueue::close(const std::function<void()>& become_alone) {
  team_.status.listen();
  const OwnedRequest request = new_team_op(CollOp::Kind::close);
  const P2pIssuer::Wait wait_until = waiter(*request);
  wait_until([&] { return !p2p_.busy(ProgressRole::proxy) && !p2p_.busy(ProgressRole::setup); });
  // The progress threads end work that is stuck.
  team_.status.fail_on_error([&] {
    if (has_unordered_graphs_) team_.device.gpu().finish_all();
    if (has_unticketed_work_ || (team_.device.has_p2p() && team_.status.failed())) {
      wait_until([&] {
        return CompletionEvent::team_is_quiet(team_.device.owner()) &&
               (!team_.device.has_p2p() || team_.device.p2p_gpu().idle());
      });
    }
  });
  request->device_ticket = 0;
  request->mode = CallMode::blocking;
  collectives_.lock()->submit(*request);
  wait_until([&] { return request->in_queues == 0 && host_queue_.empty(); });
  request->device_ticket = collectives_.lock()->announce();
  request->running = true;
  wait_until([&] { return has_ended(*request); });
  become_alone();
  closed_ = true;
  return team_.device.completion().device_reached(request->device_ticket);
}

void Enqueue::release_gpu() {
  collectives_.lock()->release_gpu();
  p2p_.release_gpu();
}

}  // namespace tutti
