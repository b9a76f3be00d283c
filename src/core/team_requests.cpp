// A team's requests: how they are made, started and waited for.
#include <thread>

#include "core/progress/own_stream.h"
#include "core/team.h"

namespace tutti {
namespace {

using namespace std::chrono_literals;

// A start waits so long for the vote on the kind of memory. Then the kernel runs beside the
// caller's next work, where the proxy thread would launch it hundreds of microseconds later.
constexpr auto kVoteTime = 50us;
// A few microseconds, in which most short calls end.
constexpr int kPollsAtOnce = 64;

}  // namespace

Team::OwnedRequest Team::new_request(size_t count,
                                     const std::function<tutti_call_t(size_t)>& call_at) {
  const auto is_message = [](const tutti_call_t& call) {
    return call.collective == TUTTI_SEND || call.collective == TUTTI_RECV;
  };
  tutti_call_t call = call_at(0);
  const bool messages = is_message(call);
  const P2pGroup::Rules rules{rank(), size(), context_.info.settings.timeout, mixes_memory(),
                              context_.device.runtime()};
  OwnedRequest request{&requests_.take(messages ? 0 : count), GiveBack{this}};
  for (size_t i = 0; i < count; ++i) {
    if (i > 0) call = call_at(i);
    if (is_message(call) != messages) refuse("a request holds collectives or messages, not both");
    try {
      messages ? request->group.add(call, rules) : describe(request->colls[i], call);
    } catch (const Error& error) {
      const std::string_view what = name_of(call.collective);
      fail(error.status(), "{}: {}", what.empty() ? "call" : what, error.what());
    }
  }
  if (messages) request->group.form_ops(*request, rules);
  return request;
}

void Team::describe(CollOp& coll, const tutti_call_t& call) {
  coll.kind = CollOp::Kind::call;
  coll.label = {name_of(call.collective), 0,
                seconds_of(call.timeout, context_.info.settings.timeout)};
  read_call(call, rank(), size(), coll.call);
  coll.buffers = find_buffers(call, coll.call, context_.device.runtime());
}

Team::OwnedRequest Team::new_team_op(CollOp::Kind kind, tutti_memory_t memory) {
  OwnedRequest request = new_request(1, [](size_t) { return tutti_call_of(TUTTI_BARRIER); });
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

void Team::submit(Request& request, CallMode mode) {
  if (mode != CallMode::blocking) start_threads();
  status().check();
  request.mode = mode;
  const bool spins = mode == CallMode::blocking && !crowded_.load(std::memory_order_relaxed);
  request.polls_at_once = spins ? kPollsAtOnce : 0;
  request.device_ticket = 0;
  request.error.reset();
  request.refused = false;
  request.end.reset();
  request.context =
      request.on_stream() ? context_.device.runtime().info_of(request.stream) : StreamInfo{};
  request.wait_timer.reset();
  request.colls.empty() ? submit_messages(request) : collectives_.submit(request);
  if (mode == CallMode::captured) {
    (request.capture.takes_events ? has_unticketed_work_ : has_unordered_graphs_) = true;
  }
  request.running = true;
}

void Team::submit_messages(Request& request) {
  if (mixes_memory() && request.on_stream()) {
    refuse("{}: a team with TUTTI_TEAM_MIXED_MEMORY takes no stream", request.label().what);
  }
  if (request.on_stream() || request.group.device_data()) {
    try {
      collectives_.lend_gpu(request);
    } catch (...) {
      status().fail(current_error());  // or the peers would wait for their deadlines
      status().check();
    }
    collectives_.check_messages(request);
  }
  if (request.on_stream()) has_unticketed_work_ = true;
  for (const P2pOp& op : request.group.ops()) {
    context_.recorder.note_message(op.sends, op.peer, op.label.tag);
    if (request.on_stream()) status().note_stream_waits_for(op.peer);
  }
  p2p_.submit(request, waiter(request));
}

P2pEnqueue::Wait Team::waiter(Request& request) {
  return [this, &request](const std::function<bool()>& done) { spin_until(request, done); };
}

// A request may be waited for after its team has closed, when the links' p2p transports are gone.
bool Team::drive() {
  if (closed_) return false;
  const bool collectives = collectives_.drive();
  return p2p_.drive() || collectives;
}

void Team::start(Request& request, tutti_stream_t stream) {
  // On a stream, a request may follow itself once the host is done with it.
  const bool has_stream = stream != TUTTI_NO_STREAM;  // NOLINT(*-int-to-ptr)
  if (request.running && has_stream && request.on_stream()) {
    spin_until(request, [&] { return request.in_queues == 0; });
  } else if (request.running && !test(request)) {
    fail(TUTTI_ERROR_ARGUMENT, "the request is still running; wait for it before the next start");
  }
  request.stream = stream;
  if (!has_stream) {
    submit(request, CallMode::request);
    drive();
    // A graph that is launched next has to find the call ahead of it.
    if (collectives_.has_graphs()) spin_until(request, [&] { return request.unissued == 0; });
    const auto on_gpu = [](const CollOp& coll) { return coll.buffers.memory > TUTTI_MEMORY_HOST; };
    if (!mixes_memory() || std::ranges::none_of(request.colls, on_gpu)) return;
    for (const auto until = Clock::now() + kVoteTime; request.unissued > 0 && Clock::now() < until;)
      drive();
    return;
  }
  GpuRuntime& runtime = context_.device.runtime();
  const std::shared_ptr<CUstream_st> fork = runtime.fork_default_stream(stream);
  if (fork) request.stream = fork.get();
  submit(request, runtime.is_capturing(request.stream) ? CallMode::captured : CallMode::stream);
  spin_until(request, [&] { return request.unissued == 0; });
  status().check();
  if (request.error) throw Error(request.error->status(), request.error->what());
}

void Team::run(Request& request) {
  submit(request, CallMode::blocking);
  wait(request);
}

// An address may have come to mean other memory, so that is asked each time.
bool Team::repeat(const tutti_call_t& call) {
  const OwnedRequest request{requests_.take_own(), GiveBack{this}};
  if (!request || request->colls.size() != 1) return false;
  CollOp& coll = request->colls.front();
  if (coll.repeatable_era == 0 || !was_read_from(coll.call, call) || status().failed())
    return false;
  const BufferAttrs buffers = find_buffers(call, coll.call, context_.device.runtime());
  if (buffers.memory != TUTTI_MEMORY_HOST || !collectives_.repeat(coll)) return false;
  request->wait_timer.reset();
  request->running = request->in_queues > 0;
  request->running ? wait(*request) : status().check();
  return true;
}

// The queues look after their own waits. This says which of them hold the caller up, and looks
// after the GPU.
void Team::supervise(Request& request) try {
  const uint64_t progress = context_.device.completion().progress();
  if (std::exchange(request.progress_seen, progress) != progress) request.wait_timer.reset();
  const auto waited = request.wait_timer.due();
  if (!waited || status().failed()) return;
  for (const P2pOp& op : request.group.ops()) status().note_caller_waits_for(op.peer);
  if (!collectives_.uses_gpu()) return;
  context_.device.gpu().idle();
  if (request.running && request.in_queues == 0)
    status().check_wait(request.label(), kOwnWork, *waited);
} catch (...) {
  status().fail(current_error());
}

// After a failure the caller may free its buffers, so the GPU gets time to let go of them.
bool Team::has_ended(Request& request) {
  if (request.in_queues > 0) return false;
  if (request.colls.empty() ? p2p_.has_left_gpu(request)
                            : context_.device.completion().device_reached(request.device_ticket))
    return true;
  if (!status().failed()) return false;
  if (!request.draining_since) request.draining_since = Clock::now();
  return Clock::now() - *request.draining_since > kDrainTime;
}

bool Team::test(Request& request) {
  if (request.running) {
    if (request.in_queues > 0 || request.mode != CallMode::blocking) drive();
    if (!has_ended(request)) {
      supervise(request);
      return false;
    }
    request.running = false;
    try {
      status().check();
    } catch (const Error& error) {
      request.error = error;
    }
  }
  if (request.error) throw Error(request.error->status(), request.error->what());
  return true;
}

template <class Done>
void Team::spin_until(Request& request, const Done& done) {
  constexpr int kPollsBeforeYield = 2000;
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
    } else if (crowded_.load(std::memory_order_relaxed) || polls == kPollsBeforeYield) {
      std::this_thread::yield();
    } else {
      relax();
    }
  }
  context_.recorder.note_wait(kOwnWork);
}

void Team::drive_until(const std::function<bool()>& done) {
  spin_until(*new_team_op(CollOp::Kind::close), done);
}

void Team::wait(Request& request) {
  const auto done = [&] { return !request.running || has_ended(request); };
  if (!done()) spin_until(request, done);
  test(request);
}

}  // namespace tutti
