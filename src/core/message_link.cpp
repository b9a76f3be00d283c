#include "core/message_link.h"

#include "core/profiler_range.h"

namespace tutti {

Task Pair::swap(const Parcel& mine, Parcel& theirs) const {
  return team.control.swap(peer, route, mine, theirs);
}

Gather Pair::gather() const {
  return [this](std::string_view /*step*/, const Parcel& mine, std::vector<Parcel>& all) {
    const bool lower = team.rank < peer;
    all.resize(2);
    all[lower ? 0 : 1].body = mine.body;
    return swap(mine, all[lower ? 1 : 0]);
  };
}

MessageLink::MessageLink(TeamContext& team, Router& router, int peer, bool on_device,
                         const Label& label)
    : team_(team),
      router_(router),
      peer_(peer),
      on_device_(on_device),
      set_up_(team.health),
      out_(team.health),
      in_(team.health) {
  set_up_.begin(label, [&] { return set_up(); });
}

Task MessageLink::set_up() {
  co_await until(kOwnWork, [&] { return team_.formed.load(); });
  co_await router_.connect(peer_, on_device_ ? TUTTI_MEMORY_CUDA : TUTTI_MEMORY_HOST, route_,
                           refusal_);
  if (route_) receives_ = route_->carrier->recv_queue(peer_);
}

Task MessageLink::carry(const Leg& leg) {
  if (!route_) {
    leg.request->refuse(*refusal_);
    co_return;
  }
  router_.note_use(*route_, leg);
  const Leg* const only = &leg;
  std::optional<ProfilerRange> range;  // a posted leg's is the queue's
  if (!receives_ || !RecvQueue::can_post(leg))
    range.emplace(ProfilerRange::Kind::on_host, std::span(&only, 1));
  co_await route_->carrier->carry(leg);
}

bool MessageLink::advance() {
  bool moved = false;
  if (!settled()) {
    const std::unique_lock lock(set_up_mutex_, std::try_to_lock);
    if (!lock || !set_up_.busy()) return false;
    const Task::Step step = set_up_.step();
    moved = step != Task::Step::waiting;
    if (step != Task::Step::done) return moved;
    settled_.store(true, std::memory_order_release);
  }
  for (Way* each : {&out_, &in_}) {
    moved |= each->lane.advance([&](const Leg& leg) { return carry(leg); }, [](const Leg&) {});
  }
  return (receives_ && receives_->advance()) || moved;
}

}  // namespace tutti
