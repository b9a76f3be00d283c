// Deadlines for NCCL's collectives, which tell the host nothing. An event behind each shows its
// end, as that costs the stream no time. Nothing as cheap shows when one begins.
//
// `look` is for the proxy thread, now and then. It throws if a wait is to be given up.
#pragma once

#include <deque>
#include <memory_resource>
#include <mutex>
#include <vector>

#include "core/fault/stream_watch.h"
#include "core/transport/transport.h"

namespace tutti::nccl {

// For calls outside graphs. A wait counts from the end of the team's work before it.
class Backlog {
 public:
  Backlog(Gpu& gpu, CompletionFlags& completion) : gpu_(gpu), completion_(completion) {}

  // Around each call. Its launch and the event's may both block, which must not hold up a look.
  void begin(const Launch& launch) {
    const std::scoped_lock lock(mutex_);
    calls_.push_back({launch.ticket, launch.label});
  }
  void end(tutti_stream_t stream) {
    std::unique_ptr<Event> event = take_event();
    event->record(stream);
    const std::scoped_lock lock(mutex_);
    calls_.back().end = std::move(event);
  }

  void look(Status& status) {
    std::unique_lock lock(mutex_);
    drop_ended();
    if (calls_.empty()) return;
    const Label label = calls_.front().label;
    const uint64_t progress = calls_.front().ticket + completion_.count_ends();
    lock.unlock();
    if (const auto waited = timer_.due(progress)) status.check_wait(label, kSomePeer, *waited);
  }

 private:
  struct Queued {
    uint64_t ticket;
    Label label;
    std::unique_ptr<Event> end;
  };

  std::unique_ptr<Event> take_event() {
    const std::scoped_lock lock(mutex_);
    if (spare_.empty()) drop_ended();
    if (spare_.empty()) return gpu_.event();
    std::unique_ptr<Event> event = std::move(spare_.back());
    spare_.pop_back();
    return event;
  }

  void drop_ended() {
    for (; !calls_.empty(); calls_.pop_front(), completion_.note_end()) {
      Queued& call = calls_.front();
      if (!call.end || (!completion_.device_reached(call.ticket) && !call.end->reached())) return;
      spare_.push_back(std::move(call.end));
    }
  }

  Gpu& gpu_;
  CompletionFlags& completion_;
  std::mutex mutex_;
  std::pmr::unsynchronized_pool_resource memory_;
  std::pmr::deque<Queued> calls_{&memory_};
  std::vector<std::unique_ptr<Event>> spare_;
  WaitTimer timer_;
};

// For calls in graphs. The event shows only the latest launch, so a StreamWatch shows that earlier
// ones move on. A run of calls of one collective and timeout raises it once, and so shares a
// deadline.
class Replays {
 public:
  explicit Replays(Gpu& gpu) : gpu_(gpu), end_(gpu.event()) {}

  // Around each captured call. `words` is at the GPU's address for them.
  void begin(StreamWatch::Words& words, const Launch& launch) {
    const std::tuple run(launch.capture, launch.label.what, launch.label.timeout);
    if (std::exchange(run_, run) != run)
      gpu_.signal(launch.stream, StreamWatch::raise(words, launch.label));
  }
  void end(tutti_stream_t stream) { end_->record_in_replays(stream); }

  void look(StreamWatch::Words& words, Status& status) {
    if (StreamWatch::lasts(words) && end_->reached()) return StreamWatch::dismiss(words);
    stream_watch_.look(words, status, kSomePeer);
  }

 private:
  Gpu& gpu_;
  std::unique_ptr<Event> end_;
  std::tuple<uint64_t, std::string_view, double> run_;
  StreamWatch stream_watch_;
};

}  // namespace tutti::nccl
