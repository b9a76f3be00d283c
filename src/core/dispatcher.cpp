#include "core/dispatcher.h"

#include "core/capture.h"
#include "core/epilogue.h"
#include "core/roll_call.h"
#include "core/survey.h"

namespace tutti {
namespace {

// `owner` is the GPU of `thing`, and `device` the team's. Either is negative where there is none.
void check_gpu(const Label& label, std::string_view thing, int owner, int device) {
  if (owner < 0 || device < 0 || owner == device) return;
  refuse("{}: {} is on GPU {}, and the team uses GPU {}", label.what, thing, owner, device);
}

}  // namespace

Dispatcher::Dispatcher(TeamContext& team, Router& router, int device, bool votes,
                       std::function<Task()> form)
    : team_(team),
      router_(router),
      votes_(votes),
      form_(std::move(form)),
      set_up_lane_(team.health),
      device_(device),
      election_(team, router),
      host_lane_(team.health) {}

// Where `data` is, despite a hint; or else the GPU of the stream or the thread.
int Dispatcher::guess_gpu(const Request& request, const void* data) const {
  GpuRuntime& runtime = *team_.platform.runtime;
  int ordinal = runtime.locate(data).ordinal;
  if (ordinal < 0 && request.on_stream()) ordinal = request.context.ordinal;
  return ordinal >= 0 ? ordinal : runtime.current_ordinal();
}

void Dispatcher::check_stream(const Request& request, int device) const {
  if (!request.on_stream()) return;
  if (request.context.foreign) {
    refuse(
        "{}: the stream belongs to a context made by cuCtxCreate; Tutti runs in a GPU's primary "
        "context and its green contexts",
        request.label().what);
  }
  check_gpu(request.label(), "the stream", request.context.ordinal, device);
}

void Dispatcher::check_messages(const Request& request) const {
  const int device = team_.message_gpu->ordinal();
  check_gpu(request.label(), "a buffer", request.group.device(), device);
  check_stream(request, device);
}

void Dispatcher::lend_gpu(const Request& request) {
  if (lent_gpu_) return;
  const std::scoped_lock lock(set_up_lane_.mutex());
  attach_gpu(team_, device_ >= 0 ? device_ : guess_gpu(request, request.group.device_data()));
  note_gpu();
  if (!team_.message_gpu) team_.message_gpu = team_.platform.runtime->open(device_);
  lent_gpu_ = true;
}

void Dispatcher::find_gpu(Job& job) const {
  const void* const data = job.call.output ? job.call.output : job.call.input;
  if (job.ordinal < 0) job.ordinal = guess_gpu(*job.request, data);
}

// Settles what depends on how the job is started. `device` is the team's GPU if it is taken.
void Dispatcher::check(Job& job, int& device) {
  const Request& request = *job.request;
  const Whereabouts& buffers = job.buffers;
  const auto refuse = [&](std::string_view why) {
    fail(TUTTI_ERROR_ARGUMENT, "{}: {}", job.label.what, why);
  };
  if (votes_ && request.on_stream()) refuse("a team with TUTTI_TEAM_MIXED_MEMORY takes no stream");
  if (!votes_ && buffers.mixed) {
    refuse("one buffer is on the host and one on a GPU, which needs TUTTI_TEAM_MIXED_MEMORY");
  }
  check_gpu(job.label, "a buffer", buffers.device, device);

  const Call& call = job.call;
  // Field by field: g++ would build the whole on the stack, and stall in reading that back.
  job.demand.collective = call.collective;
  job.demand.memory = buffers.memory;
  job.demand.size = call.size;
  job.demand.fold = call.exchange.fold;
  job.demand.mixed = buffers.mixed;
  job.demand.device_counts = call.exchange.send_counts.counts != nullptr;
  if (buffers.memory == TUTTI_MEMORY_DETECT && !votes_) {
    const bool on_host = !request.on_stream() && router_.serves_host(call.collective);
    if (on_host && uses_gpu_ && contains(kOpenEnded, call.collective)) {
      refuse(
          "this rank has no data and no buffers, so it cannot tell whether the others use host or "
          "GPU memory; give a memory hint or a buffer's address");
    }
    job.demand.memory = on_host ? TUTTI_MEMORY_HOST : TUTTI_MEMORY_CUDA;
  }
  const bool needs_gpu = request.on_stream() || job.demand.memory > TUTTI_MEMORY_HOST;
  job.ordinal = std::max(device, buffers.device);
  if (needs_gpu) {
    find_gpu(job);
    device = job.ordinal;
  }

  job.route = job.kind == Job::Kind::call && !votes_ && set_up_lane_.empty()
                  ? router_.find(job.demand)
                  : nullptr;
  if (request.form != Form::captured) return;
  if (job.demand.memory == TUTTI_MEMORY_HOST) refuse("a call on host memory cannot be captured");
  if (!job.route) {
    refuse(
        "the team is not set up for this call, and set-up cannot be captured; call "
        "tutti_team_prepare(team, TUTTI_MEMORY_CUDA) before the capture");
  }
  job.request->capture = capture_of(team_, request.stream);
  check_capture(request, *job.route);
}

void Dispatcher::submit(Request& request) {
  const std::scoped_lock lock(set_up_lane_.mutex());
  int device = device_;
  for (Job& job : request.jobs) check(job, device);
  check_stream(request, device);
  // A call on device memory gets the GPU in set-up, where a failure reaches all ranks.
  const auto on_host = [](const Job& job) { return job.demand.memory == TUTTI_MEMORY_HOST; };
  if (request.on_stream() && !uses_gpu_ && std::ranges::any_of(request.jobs, on_host)) {
    attach_gpu(team_, device);
    note_gpu();
  }
  device_ = device;

  request.thread = std::this_thread::get_id();
  for (Job& job : request.jobs) {
    const bool counts = job.kind == Job::Kind::call && request.form != Form::captured;
    job.label.number = counts ? ++calls_ : 0;
    if (job.kind == Job::Kind::call) counts ? note(job) : team_.journal.note_capture();
    if (counts && team_.settings.check) {
      job.route = nullptr;
    } else if (votes_ && counts && set_up_lane_.empty() && job.demand.memory <= TUTTI_MEMORY_HOST &&
               !election_.is_due(job)) {
      job.route = router_.find(Election::on_host(job));
      if (job.route) job.demand.memory = TUTTI_MEMORY_HOST;
    }
    if (job.route && set_up_lane_.empty() && (copying_ == 0 || request.form == Form::captured)) {
      const bool may_repeat = request.form == Form::blocking &&
                              job.buffers.memory == TUTTI_MEMORY_HOST &&
                              !job.route->algorithm->enqueue;
      job.repeatable_era = may_repeat ? era_ : 0;
      issue(job);
    } else {
      if (votes_) find_gpu(job);
      ++request.unissued;
      set_up_lane_.push(job);
    }
  }
  if (request.form == Form::request && !set_up_lane_.empty()) set_up_service().wake(Need::poll);
}

bool Dispatcher::repeat(Job& job) {
  const std::scoped_lock lock(set_up_lane_.mutex());
  job.label.number = calls_ + 1;
  if (job.repeatable_era != era_ || !set_up_lane_.empty() || copying_ > 0) return false;
  if (votes_ && election_.is_due(job)) return false;
  team_.journal.note_call(++calls_, job.noted);
  issue(job);
  return true;
}

void Dispatcher::note(Job& job) {
  Signature noted = job.call.exchange.signature;
  noted.protocol = votes_ ? TUTTI_MEMORY_DETECT : std::min(job.demand.memory, TUTTI_MEMORY_CUDA);
  team_.journal.note_call(job.label.number, noted);
  job.noted = noted;
}

void Dispatcher::note_gpu() {
  if (!team_.gpu) return;
  device_ = team_.gpu->ordinal();
  uses_gpu_ = true;
  call_service().wake(Need::watch);
  watchdog_service().wake(Need::watch);
}

// The peers count on this call now, so an error here fails the team.
void Dispatcher::issue(Job& job) try {
  Route& route = *job.route;
  router_.note_use(route, job.call.collective, job.call.bytes, job.demand.memory, job.label.number);
  // The host is quicker at a call that it can run itself, but nothing can be queued behind that.
  const bool host_may = job.request->form == Form::blocking || votes_;
  if (!route.algorithm->enqueue || (route.algorithm->run && host_may)) {
    issue_on_host(job);
  } else {
    issue_on_stream(job);
  }
} catch (...) {
  team_.health.fail(current_error());
}

void Dispatcher::enqueue(Job& job, const Launch& launch) {
  const Algorithm& algorithm = *job.route->algorithm;
  algorithm.enqueue(*job.route->channel, job.call.exchange, launch);
  const bool is_step = algorithm.run != nullptr;
  team_.doubts.note_collective(launch.capture, launch.ticket, is_step);
  if (is_step && team_.doubts.steps_need_epilogue()) queue_epilogue(team_, launch.stream);
}

void Dispatcher::issue_captured(Job& job) {
  const Request& request = *job.request;
  GraphOrder& order = team_.timeline.order();
  const bool had_graphs = order.has_graphs();
  order.begin_captured(request.stream, request.capture);
  if (!had_graphs && !team_.timeline.host_is_done()) show_host_jobs(team_.gpu->stream());
  if (!job.route->algorithm->run) team_.doubts.note_captured_kernel();
  const bool doubtful = team_.doubts.of_collective(request.capture.id) || team_.health.failed();
  enqueue(job,
          {request.stream, 0, request.capture.id, false, doubtful, job.label, request.context});
  order.end_captured(request.stream, request.capture);
}

void Dispatcher::issue_eager(Job& job) {
  Request& request = *job.request;
  Timeline& timeline = team_.timeline;
  const bool is_kernel = job.route->algorithm->is_kernel;
  // Now and then a stream call announces too, so that the host can tell a backlog from a hang.
  const bool announces =
      request.form != Form::stream || request.team || job.label.number % 256 == 0 ||
      (!is_kernel &&
       job.call.bytes >= team_.platform.transports[job.route->id.transport].announced_from);
  tutti_stream_t stream = request.on_stream() ? request.stream : team_.gpu->stream();
  const WorkEnd::Issuing issuing(*timeline.order().eager_end());
  const uint64_t ticket = timeline.enter(stream);
  const bool doubtful = team_.doubts.of_collective(Doubts::kEager) || team_.health.failed();
  enqueue(job, {stream, ticket, Doubts::kEager, announces, doubtful, job.label, request.context});
  timeline.leave(stream, announces, announces && !is_kernel);
  request.device_ticket = ticket;
}

// One change of context serves all of its driver calls.
void Dispatcher::issue_on_stream(Job& job) {
  const ProfilerRange range(ProfilerRange::Kind::launch, job, *job.route);
  team_.gpu->with_current([this, &job] {
    job.request->form == Form::captured ? issue_captured(job) : issue_eager(job);
  });
}

// A graph waits for the GPU's side of the timeline alone, so that gets a piece which waits for the
// host's. A job that issues copies as it goes has a caller who is still waiting for it.
void Dispatcher::show_host_jobs(tutti_stream_t stream) {
  if (copying_ > 0) return;
  team_.timeline.enter(stream);
  if (team_.doubts.steps_need_epilogue()) queue_epilogue(team_, stream);
  team_.timeline.leave(stream, false, false);
}

// With a stream, the stream first says that it has come this far, and then waits for the host.
void Dispatcher::issue_on_host(Job& job) {
  Request& request = *job.request;
  Timeline& timeline = team_.timeline;
  if (request.on_stream()) {
    timeline.enter(request.stream);
    timeline.leave(request.stream, true, true);
  }
  timeline.announce();
  job.after_device = timeline.last_device_ticket();
  if (job.route->algorithm->enqueue) {
    ++copying_;
  } else if (!request.on_stream() && host_lane_.empty() &&
             timeline.device_reached(job.after_device) &&
             host_lane_.run_at_once(job, request.polls_at_once,
                                    [&] { return begin_on_host(job); })) {
    return host_range_.reset();
  }
  job.host_ticket = timeline.take_host_ticket();
  {
    const std::scoped_lock lock(host_lane_.mutex());
    host_lane_.push(job);
  }
  if (request.form == Form::blocking) return;
  call_service().wake(request.on_stream() ? Need::spin : Need::poll);
  if (timeline.has_graphs())
    show_host_jobs(request.on_stream() ? request.stream : team_.gpu->stream());
  if (request.on_stream()) timeline.wait_for_host(request.stream, job.host_ticket);
}

Task Dispatcher::begin_on_host(Job& job) {
  host_range_.emplace(ProfilerRange::Kind::on_host, job, *job.route);
  return job.route->algorithm->run(*job.route->channel, job.call.exchange);
}

template <class Done>
Task Dispatcher::behind_calls(Done done) {
  return behind_own_work(done, [this] { return team_.timeline.progress(); });
}

Task Dispatcher::run_on_host(Job& job) {
  co_await behind_calls([&] { return team_.timeline.device_reached(job.after_device); });
  co_await begin_on_host(job);
}

Task Dispatcher::drain() {
  Timeline& timeline = team_.timeline;
  timeline.announce();
  co_await behind_calls(
      [&] { return host_lane_.empty() && timeline.device_reached(timeline.last_device_ticket()); });
}

Task Dispatcher::do_chore(Job& job) {
  // CUDA may wait in set-up for kernels that are running, which no deadline could end.
  co_await drain();
  if (job.kind == Job::Kind::form) {
    co_await form_();
  } else if (job.kind == Job::Kind::prepare) {
    router_.restore_put_off();
    co_await router_.set_up_all(job.demand.memory, job.ordinal);
    if (!router_.find(job.demand)) job.request->error = router_.why_not(job.demand);
  } else if (job.kind == Job::Kind::share) {
    co_await router_.share(job.to_share, job.ordinal, job.registration, job.request->error);
  } else if (job.kind == Job::Kind::unshare) {
    co_await router_.unshare(job.registration);
  } else {
    co_await router_.close();
  }
  note_gpu();
}

// Settles the job's kind of memory. This rank's device buffers in a call on the host are seen to
// here.
Task Dispatcher::elect(Job& job, bool& has_run) {
  const Demand unasked = Election::on_host(job);
  const bool due = election_.is_due(job);
  if (!due && !router_.find(unasked)) {
    co_await drain();
    co_await router_.set_up(unasked, -1);
  }
  Route* const route = due ? nullptr : router_.find(unasked);
  if (route && (job.demand.memory <= TUTTI_MEMORY_HOST || job.call.exchange.longest() == 0)) {
    job.demand = unasked;
    co_return;
  }
  if (!route) {
    co_await behind_calls([&] { return host_lane_.empty(); });
    co_await election_.vote(job);
    co_return;
  }
  co_await drain();
  router_.note_use(*route, job.call.collective, job.call.bytes, job.demand.memory,
                   job.label.number);
  const ProfilerRange range(ProfilerRange::Kind::on_host, job, *route);
  co_await election_.run_unasked(job, *route);
  note_gpu();
  has_run = true;
}

Task Dispatcher::set_up_and_issue(Job& job) {
  if (team_.settings.check && job.label.number != 0) {
    co_await call_the_roll(team_, job);
  }
  bool has_run = false;
  if (votes_) {
    co_await elect(job, has_run);
  }
  if (has_run) co_return;
  if (!router_.find(job.demand)) {
    co_await drain();
    co_await router_.set_up(job.demand, job.ordinal);
    note_gpu();
  }
  // A stream's handle may mean another stream on another thread.
  co_await behind_calls([&] {
    return copying_ == 0 &&
           (!job.request->on_stream() || job.request->thread == std::this_thread::get_id());
  });
  job.route = router_.find(job.demand);
  if (job.route) {
    issue(job);
  } else {
    job.request->refuse(router_.why_not(job.demand));
  }
}

bool Dispatcher::advance_set_up() {
  return set_up_lane_.advance(
      [&](Job& job) { return job.kind == Job::Kind::call ? set_up_and_issue(job) : do_chore(job); },
      [&](Job& job) {
        ++era_;
        --job.request->unissued;
      });
}

// A job that ends by failure also gives up its ticket, so that the streams behind it drain.
bool Dispatcher::advance_host() {
  return host_lane_.advance([&](Job& job) { return run_on_host(job); },
                            [&](Job& job) {
                              host_range_.reset();
                              if (job.request->on_stream() && team_.health.failed()) {
                                job.call.exchange.for_each_output(
                                    team_.rank, [](Extent each) { poison(each); });
                              }
                              team_.timeline.finish_on_host(job.host_ticket);
                              if (job.route->algorithm->enqueue) --copying_;
                            });
}

bool Dispatcher::drive() {
  set_up_lane_.attend();
  host_lane_.attend();
  const bool set_up = advance_set_up();
  return advance_host() || set_up;
}

Need Dispatcher::serve_calls() {
  Need need = uses_gpu_ ? Need::watch : Need::nothing;
  if (!host_lane_.empty()) {
    need = !host_lane_.was_attended() && advance_host() ? Need::spin : Need::poll;
  }
  return std::max(need, router_.serve());
}

Need Dispatcher::serve_set_up() {
  if (set_up_lane_.empty()) return Need::nothing;
  return !set_up_lane_.was_attended() && advance_set_up() ? Need::spin : Need::poll;
}

uint64_t Dispatcher::announce() {
  const std::scoped_lock lock(set_up_lane_.mutex());
  try {
    team_.timeline.announce();
  } catch (...) {
    team_.health.fail(current_error());
  }
  return team_.timeline.last_device_ticket();
}

Situation Dispatcher::situation() {
  const std::scoped_lock lock(set_up_lane_.mutex());
  return router_.situation();
}

}  // namespace tutti
