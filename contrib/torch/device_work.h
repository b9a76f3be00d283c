// Calls on CUDA tensors that run on a stream of the group's.
#pragma once

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "work.h"

namespace tutti_torch {

inline c10::Stream current_stream(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

// Runs on `stream`, after what the current stream holds. A barrier also ends only with the
// group's `earlier` CPU calls.
class DeviceWork final : public PlanWork {
 public:
  DeviceWork(std::shared_ptr<Team> team, Plan plan, c10::Stream stream,
             std::vector<WorkPointer> earlier)
      : PlanWork(std::move(team), std::move(plan)),
        stream_(stream),
        origin_(current_stream(stream.device())),
        earlier_(std::move(earlier)) {
    const c10::StreamGuard guard(stream_);
    event_.record(origin_);
    event_.block(stream_);
    try {
      plan_.queue(*team_, stream_);
    } catch (...) {
      release(false);  // copies and kernels may be on the stream all the same
      throw;
    }
    event_.record(stream_);
  }
  ~DeviceWork() override { release(false); }

  bool isCompleted() override {
    return event_.query() && std::ranges::all_of(earlier_, &c10d::Work::isCompleted);
  }
  bool isSuccess() const override { return team_->status() == TUTTI_OK; }
  void blockCurrentStream() override { synchronize(); }

  void synchronize() override {
    const c10::Stream waiter = current_stream(stream_.device());
    event_.block(waiter);
    release(waiter == origin_);
    Work::synchronize();
  }

  // As with the nccl backend, only a barrier or a timeout makes the host wait.
  bool wait(Timeout timeout) override {
    if (timeout != kNoTimeout) wait_at_most(timeout);
    if (plan_.is_barrier()) event_.synchronize();
    for (const WorkPointer& each : earlier_) each->wait();
    synchronize();
    team_->check(team_->status());
    return true;
  }

  // Complete at once: it is its users' streams that wait.
  c10::intrusive_ptr<Future> getFuture() override {
    const c10::StreamGuard guard(stream_);
    auto future =
        c10::make_intrusive<Future>(c10::ListType::ofTensors(), std::vector{stream_.device()});
    future->markCompleted(result());
    return future;
  }

 private:
  // The allocator hands freed memory straight to later work on the origin. Unless that has
  // `joined`, the allocator has to be told to wait for this stream.
  void release(bool joined) {
    const std::scoped_lock lock(mutex_);
    const c10::impl::VirtualGuardImpl gpu(stream_.device_type());
    plan_.release([&](const Tensor& each) {
      if (!joined) gpu.recordDataPtrOnStream(each.storage().data_ptr(), stream_);
    });
  }

  c10::Stream stream_;
  c10::Stream origin_;
  std::vector<WorkPointer> earlier_;
  c10::Event event_{stream_.device_type()};
};

}  // namespace tutti_torch
