#include "core/transport/recv_queue.h"

#include <algorithm>
#include <mutex>

namespace tutti {

bool RecvQueue::can_post(const P2pOp& op) {
  return !op.sends && std::ranges::none_of(op.messages, &Message::on_device);
}

void RecvQueue::post(const P2pOp& op) { add(op.messages, *op.pending, &op); }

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
  status_.check();
}

bool RecvQueue::probe(const Label& label) {
  const std::scoped_lock lock(mutex_);
  if (matcher_.has_set_aside(label.tag)) return true;
  if (ops_.empty() && host_p2p_.has_message()) {
    probe_label_ = label;
    probe_ = &append(0, probes_, &probe_label_);
  }
  return false;
}

PostedRecv& RecvQueue::append(size_t missing, std::atomic<int>& pending, const Label* label) {
  if (spares_.empty()) spares_.emplace_back();
  ops_.splice(ops_.end(), spares_, spares_.begin());
  PostedRecv& posted = ops_.back();
  posted.place = std::prev(ops_.end());
  posted.pending = &pending;
  posted.missing = missing;
  posted.label = label;
  posted.seen_after.reset();
  ++pending;
  length_.store(ops_.size(), std::memory_order_release);
  return posted;
}

void RecvQueue::add(std::span<const Message> messages, std::atomic<int>& pending, const P2pOp* op) {
  const std::scoped_lock lock(mutex_);
  PostedRecv& posted = append(messages.size(), pending, op ? &op->label : nullptr);
  try {
    if (op) posted.range.emplace(NvtxRange::Kind::on_host, std::span(&op, 1));
    for (const Message& each : messages) posted.missing -= matcher_.post(each, posted) ? 1 : 0;
    if (posted.missing == 0) end(posted);
  } catch (...) {
    status_.fail_by_current();
    end_all();
  }
}

void RecvQueue::end(PostedRecv& op) {
  op.range.reset();
  spares_.splice(spares_.begin(), ops_, op.place);
  length_.store(ops_.size(), std::memory_order_release);
  --*op.pending;
}

// The task goes first, as it may be filling a receive.
void RecvQueue::end_all() {
  runner_.cancel();
  matcher_.clear();
  probe_ = nullptr;
  while (!ops_.empty()) end(ops_.front());
}

void RecvQueue::cancel() {
  const std::scoped_lock lock(mutex_);
  end_all();
}

// With no receive posted, messages stay in the transport, which makes their sender wait.
bool RecvQueue::advance() {
  if (empty()) return false;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  bool moved = false;
  while (lock && !ops_.empty()) {
    try {
      if (!runner_.busy()) {
        const bool is_awaited = !ops_.front().label;  // by `receive`
        runner_.begin({"recv"}, [&] { return host_p2p_.receive(matcher_); }, is_awaited);
      }
      const Task::Step step = runner_.step([&](double waited) { check_deadlines(waited); });
      if (step == Task::Step::waiting) break;
      moved = true;
      moves_.store(moves_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
      if (step == Task::Step::advanced) break;
      if (status_.failed()) {
        end_all();
      } else if (PostedRecv* op = matcher_.finish(); op && --op->missing == 0) {
        end(*op);
      }
      if (probe_) end(*std::exchange(probe_, nullptr));
    } catch (...) {
      status_.fail_by_current();
      end_all();
    }
  }
  return moved;
}

// Each op has its own deadline, from when it was posted or something last came.
void RecvQueue::check_deadlines(double waited) {
  const auto deadline = [](const PostedRecv& op) { return op.seen_at + op.label->timeout; };
  const PostedRecv* first = nullptr;
  for (PostedRecv& each : ops_) {
    if (!each.label) continue;
    if (std::exchange(each.seen_after, moves_.load()) != moves_.load()) each.seen_at = waited;
    if (!first || deadline(each) < deadline(*first)) first = &each;
  }
  if (first) status_.check_wait(*first->label, peer_, waited - first->seen_at);
}

}  // namespace tutti
