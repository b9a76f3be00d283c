#include "core/enqueue/coll_issuer.h"

#include "core/enqueue/stream_checks.h"

namespace tutti {

CollIssuer::CollIssuer(TeamState& team, Routes& routes, OpQueue<CollOp>& setup_queue,
                       HostQueue& host_queue, P2pIssuer& p2p, Options options)
    : team_(team),
      routes_(routes),
      setup_queue_(setup_queue),
      host_queue_(host_queue),
      options_(std::move(options)),
      set_up_(team, routes, selector_, launcher_, host_queue, p2p, memory_vote_, run_ahead_,
              options_) {}

void CollIssuer::release_gpu() {
  memory_vote_.free_stage();
  launcher_.release_gpu();
}

void CollIssuer::find_gpu(CollOp& coll) const {
  const void* const data = coll.call.output ? coll.call.output : coll.call.input;
  if (coll.ordinal < 0) coll.ordinal = launcher_.guess_gpu(*coll.request, data);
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
    if (on_host && launcher_.has_gpu() && contains(kOpenEnded, coll.call.key.collective)) {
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
  last_route_ = nullptr;
  int device = launcher_.gpu();
  for (CollOp& coll : request.colls) check(coll, device);
  check_stream(request, device);
  // A call on device memory gets the GPU in set-up, where a failure reaches all ranks.
  const auto on_host = [](const CollOp& coll) { return coll.call.key.memory == TUTTI_MEMORY_HOST; };
  if (request.on_stream() && !launcher_.has_gpu() && std::ranges::any_of(request.colls, on_host)) {
    team_.device.attach(device);
    launcher_.note_gpu();
  }
  launcher_.choose_gpu(device);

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
      launcher_.issue(coll);
    } else {
      if (options_.mixes_memory) find_gpu(coll);
      ++request.unissued;
      setup_queue_.push(coll);
    }
  }
  if (request.mode == CallMode::request && !setup_queue_.empty())
    setup_thread().wake(Urgency::poll);
}

inline bool CollIssuer::is_idle() {
  return !team_.info.settings.check && setup_queue_.empty() && launcher_.is_drained();
}

inline Route* CollIssuer::route_on_host(const SelectionKey& key) {
  if (key.reduction) return selector_.find(key);
  if (!last_route_ || key.collective != last_key_.collective || key.size != last_key_.size ||
      key.runs_ahead != last_key_.runs_ahead) [[unlikely]] {
    last_key_ = key;
    last_route_ = selector_.find(key);
  }
  return last_route_;
}

Route* CollIssuer::begin_on_idle_host(EvenCall& call) {
  if (!is_idle()) [[unlikely]]
    return nullptr;
  SelectionKey& key = call.key;
  key.memory = TUTTI_MEMORY_HOST;
  key.runs_ahead = run_ahead_.suits(key.collective, call.longest);
  if (options_.mixes_memory) {
    if (memory_vote_.is_due(key, call.longest, calls_ + 1)) [[unlikely]]
      return nullptr;
    key.size = MemoryTypeVote::on_host(key).size;
  }
  Route* const route = route_on_host(key);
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

bool CollIssuer::run_on_idle_host(UnevenCall& call, int polls) {
  if (team_.info.size == 1 || !run_ahead_.takes_two_steps(call.longest) || !is_idle()) return false;
  SelectionKey& key = call.key;
  key.memory = TUTTI_MEMORY_HOST;
  key.runs_ahead = true;
  Route* const route = route_on_host(key);
  if (!route || !route->algorithm->run_ahead || !route->algorithm->run_short) return false;
  const Signature unmarked = call.signature;
  call.signature.digest = run_ahead_.coming_mark();
  if (!route->algorithm->run_short(*route->channel, call, polls)) return false;
  record(++calls_, key, unmarked);
  run_ahead_.next_mark(key);
  routes_.note_use(*route, key.collective, call.bytes, TUTTI_MEMORY_HOST, calls_);
  return true;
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

bool CollIssuer::advance_set_up() {
  return setup_queue_.advance([&](CollOp& coll) { return set_up_.run(coll); },
                              [](CollOp& coll) { --coll.request->unissued; });
}

uint64_t CollIssuer::announce() {
  team_.status.fail_on_error([&] { launcher_.announce(); });
  return team_.device.completion().last_device_ticket();
}

}  // namespace tutti
