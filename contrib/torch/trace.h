// When a plan began and ended, for the profiler, the flight recorder and a work's duration. A plan
// has a trace only while one of these is on. Any thread may ask it.
#pragma once

#include <c10/core/Event.h>

#include <atomic>
#include <optional>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "timeout.h"

namespace tutti_torch {

// A point on a stream, or a moment on the host.
class Milestone {
 public:
  void set(std::optional<c10::Stream> stream, bool timed) {
    constexpr c10::EventFlag kTiming{1};  // BACKEND_DEFAULT, which later versions call TIMING
    if (stream) {
      event_.emplace(stream->device_type(), timed ? kTiming : c10::EventFlag::PYTORCH_DEFAULT);
      event_->record(*stream);
    }
    at_ = Clock::now();
    is_set_ = true;
  }

  // The stream of a failed call still goes on.
  void spoil() { is_spoilt_ = true; }
  bool is_spoilt() const { return is_spoilt_; }

  bool query() const { return is_set_ && !is_spoilt_ && (!event_ || event_->query()); }

  float milliseconds_until(const Milestone& end) const {
    if (event_ && end.event_) return static_cast<float>(event_->elapsedTime(*end.event_));
    return std::chrono::duration<float, std::milli>(end.at_ - at_).count();
  }

 private:
  std::optional<c10::Event> event_;
  Clock::time_point at_;
  std::atomic<bool> is_set_ = false;
  std::atomic<bool> is_spoilt_ = false;
};

// An event in the profiler that any thread may end, which is what PyTorch's Work knows how to make.
struct ProfilerRange : c10d::Work {
  using Work::finish;
  using Work::Work;
};

struct Trace {
  void begin(std::optional<c10::Stream> stream) {
    if (is_timed || (is_recorded && !stream)) started.set(stream, is_timed);
  }
  void end(std::optional<c10::Stream> stream) {
    if (is_timed || is_recorded) ended.set(stream, is_timed);
    if (range) range->finish();
  }
  void fail() {
    ended.spoil();
    if (range) range->finish();
  }

  bool is_timed = false;
  bool is_recorded = false;
  Milestone started;
  Milestone ended;
  c10::intrusive_ptr<ProfilerRange> range;
};

}  // namespace tutti_torch
