#include "core/recv_queue.h"

#include <algorithm>
#include <mutex>

#include "core/request.h"

namespace tutti {

bool RecvQueue::can_post(const Leg& leg) {
  return !leg.sends && std::ranges::none_of(leg.messages, &Message::on_device);
}

void RecvQueue::post(const Leg& leg) { add(leg.messages, leg.request->in_lanes, &leg); }

// The deadline starts again whenever something comes.
Task RecvQueue::receive(std::span<const Message> messages) {
  struct Posting {
    RecvQueue& queue;
    std::atomic<int> pending = 0;
    ~Posting() {
      if (pending > 0) queue.cancel();
    }
  } posting{*this};
  add(messages, posting.pending, nullptr);
  while (posting.pending > 0) {
    const uint64_t seen = moves_;
    co_await until(peer_, [&] { return advance() || moves_ != seen || posting.pending == 0; });
  }
  health_.check();
}

void RecvQueue::add(std::span<const Message> messages, std::atomic<int>& pending, const Leg* leg) {
  const std::scoped_lock lock(mutex_);
  if (spares_.empty()) spares_.emplace_back();
  legs_.splice(legs_.end(), spares_, spares_.begin());
  PostedLeg& posted = legs_.back();
  posted.place = std::prev(legs_.end());
  posted.pending = &pending;
  posted.missing = messages.size();
  posted.label = leg ? &leg->label : nullptr;
  posted.seen_after.reset();
  ++pending;
  length_.store(legs_.size(), std::memory_order_release);
  try {
    if (leg) posted.range.emplace(ProfilerRange::Kind::on_host, std::span(&leg, 1));
    for (const Message& each : messages) posted.missing -= matcher_.post(each, posted) ? 1 : 0;
    if (posted.missing == 0) end(posted);
  } catch (...) {
    health_.fail_by_current();
    end_all();
  }
}

void RecvQueue::end(PostedLeg& leg) {
  leg.range.reset();
  spares_.splice(spares_.begin(), legs_, leg.place);
  length_.store(legs_.size(), std::memory_order_release);
  --*leg.pending;
}

// The wire's task goes first, as it may be filling a receive.
void RecvQueue::end_all() {
  runner_.cancel();
  matcher_.clear();
  while (!legs_.empty()) end(legs_.front());
}

void RecvQueue::cancel() {
  const std::scoped_lock lock(mutex_);
  end_all();
}

// With no receive posted, messages stay on the wire, which makes their sender wait.
bool RecvQueue::advance() {
  if (empty()) return false;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  bool moved = false;
  while (lock && !legs_.empty()) {
    try {
      if (!runner_.busy()) runner_.begin({}, [&] { return wire_.receive(matcher_); });
      const Task::Step step = runner_.step([&](double waited) { check_deadlines(waited); });
      if (step == Task::Step::waiting) break;
      moved = true;
      moves_.store(moves_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
      if (step == Task::Step::advanced) break;
      if (health_.failed()) {
        end_all();
      } else if (PostedLeg* leg = matcher_.finish(); leg && --leg->missing == 0) {
        end(*leg);
      }
    } catch (...) {
      health_.fail_by_current();
      end_all();
    }
  }
  return moved;
}

// Each leg has its own deadline, from when it was posted or something last came.
void RecvQueue::check_deadlines(double waited) {
  const auto deadline = [](const PostedLeg& leg) { return leg.seen_at + leg.label->timeout; };
  const PostedLeg* first = nullptr;
  for (PostedLeg& each : legs_) {
    if (!each.label) continue;
    if (std::exchange(each.seen_after, moves_.load()) != moves_.load()) each.seen_at = waited;
    if (!first || deadline(each) < deadline(*first)) first = &each;
  }
  if (first) health_.check_wait(*first->label, peer_, waited - first->seen_at);
}

}  // namespace tutti
