#include "core/courier.h"

#include <algorithm>

#include "core/capture.h"
#include "core/profiler_range.h"

namespace tutti {
namespace {

MessageLink::Way& way_of(const Leg& leg) { return leg.link->way(leg.sends); }

// Null until its link is set up, and where that came to nothing.
Carrier* carrier_of(const Leg& leg) {
  return leg.link->route() ? leg.link->route()->carrier.get() : nullptr;
}

// Keeps other threads from issuing on a request's ways. All take them in the same order.
class Issuing {
 public:
  explicit Issuing(std::span<Leg> legs) : legs_(legs) {
    for (const Leg& leg : legs_) way_of(leg).issuing.lock();
  }
  Issuing(const Issuing&) = delete;
  Issuing& operator=(const Issuing&) = delete;
  ~Issuing() {
    for (const Leg& leg : legs_) way_of(leg).issuing.unlock();
  }

 private:
  std::span<Leg> legs_;
};

}  // namespace

Courier::Courier(TeamContext& team, Router& router, bool mixes_memory)
    : team_(team), router_(router), mixes_memory_(mixes_memory), links_(2 * team.size) {}

// With `to_set_up`, makes the link if there is none.
MessageLink* Courier::find(int peer, bool on_device, const Label* to_set_up) {
  const std::scoped_lock lock(mutex_);
  MessageLink*& link = by_peer_[{peer, on_device}];
  if (link || !to_set_up) return link;
  links_[count_] = std::make_unique<MessageLink>(team_, router_, peer, on_device, *to_set_up);
  link = links_[count_++].get();
  return link;
}

void Courier::submit(Request& request, const Wait& wait) {
  const bool captured = request.form == Form::captured;
  if (captured) request.capture = capture_of(team_, request.stream);
  bool on_stream = request.on_stream();
  for (Leg& leg : request.group.legs()) {
    leg.link = find(leg.peer, leg.on_device, captured ? nullptr : &leg.label);
    if (captured && (!leg.link || !leg.link->settled())) {
      fail(
          TUTTI_ERROR_ARGUMENT,
          "{}: the link to rank {} is not set up, and set-up cannot be captured; run the call once "
          "before the capture or, on one node, call tutti_team_prepare(team, TUTTI_MEMORY_CUDA)",
          leg.label.what, leg.peer);
    }
    const MessageLink::Way& way = way_of(leg);
    if (captured && leg.link->route()) check_capture(request, *leg.link->route());
    if (captured && !way.lane.empty()) {
      refuse(
          "{}: a request with no stream is still running with rank {}; wait for it before the "
          "capture",
          leg.label.what, leg.peer);
    }
    if (way.has_graphs && !std::exchange(on_stream, true)) request.stream = way.hold->stream();
  }
  // Later legs count on these legs' tickets, so an error here fails the team.
  try {
    on_stream ? enqueue(request, wait) : push(request);
  } catch (...) {
    team_.health.fail(current_error());
  }
}

void Courier::push(Request& request) {
  for (Leg& leg : request.group.legs()) {
    {
      const std::scoped_lock lock(way_of(leg).lane.mutex());
      leg.ticket = ++way_of(leg).tickets;
      way_of(leg).lane.push(leg);
    }
    if (request.form == Form::blocking) continue;
    (calls_cuda(*leg.link) ? set_up_service() : call_service()).wake(Need::poll);
  }
}

// Moves the legs whose links have settled from `unbegun` to `begun`.
void Courier::begin_ready(Request& request) {
  std::erase_if(request.unbegun, [&](const Leg* leg) {
    if (!leg->link->settled()) return false;
    team_.health.check();
    if (!carrier_of(*leg)) {
      request.refuse(*leg->link->refusal());
      return true;
    }
    MessageLink::Way& way = way_of(*leg);
    if (request.form == Form::captured) {
      way.order->begin_captured(request.stream, request.capture);
    } else if (way.order) {
      way.order->follow_replays(request.stream);
    }
    way.lane.for_each([&](const Leg& earlier) {
      if (earlier.ticket < leg->ticket) carrier_of(*leg)->hasten(earlier);
    });
    router_.note_use(*leg->link->route(), *leg);
    carrier_of(*leg)->begin(*leg, request.stream);
    request.begun.push_back(leg);
    return true;
  });
}

void Courier::launch(Request& request, bool may_wait) {
  std::ranges::sort(request.begun, {}, [](const Leg* leg) { return carrier_of(*leg); });
  for (auto first = request.begun.begin(); first != request.begun.end();) {
    Carrier* const carrier = carrier_of(**first);
    const auto end = std::find_if(first, request.begun.end(),
                                  [&](const Leg* leg) { return carrier_of(*leg) != carrier; });
    const ProfilerRange range(ProfilerRange::Kind::launch, {first, end});
    carrier->launch({first, end}, request.stream, may_wait);
    first = end;
  }
}

// Graphs will wait for the way's own marker, which so far no leg has set.
void Courier::prepare_for_graphs(MessageLink::Way& way) {
  if (way.order) return;
  way.hold = team_.platform.runtime->open(team_.message_gpu->ordinal());
  way.order.emplace(*way.hold, &team_);
  if (way.last_end) way.last_end->marker().hold(way.hold->stream());
  way.order->eager_end()->marker().set(way.hold->stream());
  way.has_graphs = true;
}

// All legs of a request share one marker. It is used again once nothing asks about it any more.
std::shared_ptr<WorkEnd> Courier::take_end() {
  const std::scoped_lock lock(ends_mutex_);
  for (const std::shared_ptr<WorkEnd>& each : ends_) {
    if (each.use_count() == 1) return each;
  }
  return ends_.emplace_back(WorkEnd::make(*team_.message_gpu, &team_));
}

void Courier::enqueue(Request& request, const Wait& wait) {
  const std::span<Leg> legs = request.group.legs();
  const Issuing issuing(legs);
  if (request.form == Form::captured) {
    for (const Leg& leg : legs) prepare_for_graphs(way_of(leg));
    request.end = way_of(legs.front()).order->eager_end();
    begin_legs(request, wait);
    end_legs(request);
    for (const Leg* leg : request.begun)
      way_of(*leg).order->end_captured(request.stream, request.capture);
    return request.end.reset();
  }
  for (const Leg& leg : legs) way_of(leg).last_end.reset();
  request.end = take_end();
  begin_legs(request, wait);
  {
    const WorkEnd::Issuing unset(*request.end);
    end_legs(request);
    request.end->marker().set(request.stream);
  }
  for (const Leg* leg : request.begun) {
    MessageLink::Way& way = way_of(*leg);
    way.last_end = request.end;
    if (way.order) way.order->eager_end()->marker().set(request.stream);
  }
  if (request.on_stream() && !request.team) request.end.reset();
}

// A peer may come to set-up only after it has had another peer's message of this same request, so
// the legs that can go do so meanwhile.
void Courier::begin_legs(Request& request, const Wait& wait) {
  request.begun.clear();
  request.unbegun.clear();
  for (Leg& leg : request.group.legs()) {
    const std::scoped_lock lock(way_of(leg).lane.mutex());
    leg.ticket = request.form == Form::captured ? 0 : ++way_of(leg).tickets;
    request.unbegun.push_back(&leg);
  }
  begin_ready(request);
  if (!request.unbegun.empty()) {
    Patience interval;
    wait([&] {
      begin_ready(request);
      if (!request.unbegun.empty() && interval.due()) launch(request, false);
      return request.unbegun.empty();
    });
  }
  // The caller would take a refusal to mean that nothing uses its buffers.
  if (request.error && !request.begun.empty()) throw Error(*request.error);
}

// From here on the stream waits for peers.
void Courier::end_legs(Request& request) {
  launch(request, true);
  for (const Leg* leg : request.begun) carrier_of(*leg)->end(*leg, request.stream);
}

void Courier::connect_all(bool on_device, const Label& label, const Wait& wait) {
  std::vector<MessageLink*> all;
  all.reserve(team_.size);
  for (int peer = 0; peer < team_.size; ++peer) {
    const bool near = team_.facts.node_of(peer) == team_.facts.node_of(team_.rank);
    if (near || !on_device) all.push_back(find(peer, on_device, &label));
  }
  wait([&] { return std::ranges::all_of(all, &MessageLink::settled); });
}

bool Courier::advance(bool cuda) {
  bool moved = false;
  for (const auto& link : links()) {
    if (calls_cuda(*link) == cuda) moved |= link->advance();
  }
  try {
    const Route* pumped = nullptr;
    for (const auto& link : links()) {
      const Route* route = link->route();
      if (calls_cuda(*link) != cuda || !route || !link->busy() || team_.health.failed()) continue;
      if (std::exchange(pumped, route) != route) route->carrier->pump();
    }
  } catch (...) {
    team_.health.fail(current_error());
  }
  return moved;
}

bool Courier::drive() {
  if (idle()) return false;
  for (std::atomic<bool>& each : attended_) each.store(true, std::memory_order_relaxed);
  const bool on_host = advance(false);
  return advance(true) || on_host;
}

Need Courier::serve(bool cuda) {
  const auto has_work = [&](const auto& link) { return calls_cuda(*link) == cuda && link->busy(); };
  if (std::ranges::none_of(links(), has_work)) return Need::nothing;
  const bool attended = attended_[cuda ? 1 : 0].exchange(false, std::memory_order_relaxed);
  return !attended && advance(cuda) ? Need::spin : Need::poll;
}

Need Courier::serve_calls() {
  Need need = serve(false);
  for (const auto& link : links()) {
    if (link->route()) need = std::max(need, link->route()->carrier->serve(link->peer()));
  }
  return need;
}

void Courier::release_streams() {
  for (const auto& link : links()) {
    if (link->route()) link->route()->carrier->release_streams(link->peer());
  }
}

void Courier::let_go_of_gpu() {
  ends_.clear();
  for (const auto& link : links()) {
    for (const bool sends : {true, false}) {
      MessageLink::Way& way = link->way(sends);
      way.last_end.reset();
      way.order.reset();
      way.hold.reset();
    }
  }
}

Need Courier::serve_set_up() { return serve(true); }

bool Courier::idle() const { return std::ranges::none_of(links(), &MessageLink::busy); }

// A leg that ends well has waited for its own work on the GPU.
bool Courier::has_left_gpu(Request& request) try {
  if (request.end) return request.end->marker().reached();
  if (!team_.health.failed() || !request.group.device_data() || !team_.message_gpu) return true;
  return team_.message_gpu->idle() && std::ranges::all_of(request.group.legs(), [](const Leg& leg) {
           return !leg.link || !carrier_of(leg) || carrier_of(leg)->has_let_go(leg);
         });
} catch (...) {
  team_.health.fail(current_error());
  return true;
}

}  // namespace tutti
