// Deadlines for NCCL's collectives, which tell the host nothing. A marker behind each shows its
// end, as that costs the stream no time. Nothing as cheap shows when one begins.
//
// `look` is for the service thread, now and then. It throws if a wait is to be given up.
#pragma once

#include <deque>
#include <memory_resource>
#include <mutex>
#include <vector>

#include "core/transport.h"
#include "core/vigil.h"

namespace tutti::nccl {

// For calls outside graphs. A wait counts from the end of the team's work before it.
class Backlog {
 public:
  Backlog(Gpu& gpu, Timeline& timeline) : gpu_(gpu), timeline_(timeline) {}

  // Around each call. Its launch and the marker's may both block, which must not hold up a look.
  void begin(const Launch& launch) {
    const std::scoped_lock lock(mutex_);
    calls_.push_back({launch.ticket, launch.label});
  }
  void end(tutti_stream_t stream) {
    std::unique_ptr<Marker> marker = take_marker();
    marker->set(stream);
    const std::scoped_lock lock(mutex_);
    calls_.back().end = std::move(marker);
  }

  void look(Health& health) {
    std::unique_lock lock(mutex_);
    drop_ended();
    if (calls_.empty()) return;
    const Label label = calls_.front().label;
    const std::pair state(calls_.front().ticket, timeline_.progress());
    lock.unlock();
    if (std::exchange(seen_, state) != state) since_ = Clock::now();
    health.check_wait(label, kSomePeer, Seconds(Clock::now() - since_).count());
  }

 private:
  struct Queued {
    uint64_t ticket;
    Label label;
    std::unique_ptr<Marker> end;
  };

  std::unique_ptr<Marker> take_marker() {
    const std::scoped_lock lock(mutex_);
    if (spare_.empty()) drop_ended();
    if (spare_.empty()) return gpu_.marker();
    std::unique_ptr<Marker> marker = std::move(spare_.back());
    spare_.pop_back();
    return marker;
  }

  void drop_ended() {
    for (; !calls_.empty(); calls_.pop_front(), timeline_.note_end()) {
      Queued& call = calls_.front();
      if (!call.end || (!timeline_.device_reached(call.ticket) && !call.end->reached())) return;
      spare_.push_back(std::move(call.end));
    }
  }

  Gpu& gpu_;
  Timeline& timeline_;
  std::mutex mutex_;
  std::pmr::unsynchronized_pool_resource memory_;
  std::pmr::deque<Queued> calls_{&memory_};
  std::vector<std::unique_ptr<Marker>> spare_;
  std::pair<uint64_t, uint64_t> seen_;
  Clock::time_point since_;
};

// For calls in graphs. The marker shows only the latest launch, so a Vigil shows that earlier ones
// move on. A run of calls of one collective and timeout raises it once, and so shares a deadline.
class Replays {
 public:
  explicit Replays(Gpu& gpu) : gpu_(gpu), end_(gpu.marker()) {}

  // Around each captured call. `words` is at the GPU's address for them.
  void begin(Vigil::Words& words, const Launch& launch) {
    const std::tuple run(launch.capture, launch.label.what, launch.label.timeout);
    if (std::exchange(run_, run) != run)
      gpu_.signal(launch.stream, Vigil::raise(words, launch.label));
  }
  void end(tutti_stream_t stream) { end_->set_by_replays(stream); }

  void look(Vigil::Words& words, Health& health) {
    if (Vigil::lasts(words) && end_->reached()) return Vigil::dismiss(words);
    vigil_.look(words, health, kSomePeer);
  }

 private:
  Gpu& gpu_;
  std::unique_ptr<Marker> end_;
  std::tuple<uint64_t, std::string_view, double> run_;
  Vigil vigil_;
};

}  // namespace tutti::nccl
