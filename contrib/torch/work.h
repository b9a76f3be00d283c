// Calls that go on after their function has returned: on the host, or on a stream of their own.
#pragma once

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <thread>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "plan.h"

namespace tutti_torch {

using c10::ivalue::Future;
using WorkPointer = c10::intrusive_ptr<c10d::Work>;

inline c10::Stream current_stream(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

inline tutti_stream_t handle_of(c10::Stream stream) {
  return static_cast<tutti_stream_t>(stream.native_handle());
}

class PlanWork : public c10d::Work {
 public:
  PlanWork(std::shared_ptr<Team> team, Plan plan)
      : team_(std::move(team)), plan_(std::move(plan)) {}

  Tensors result() override { return plan_.results(); }

 protected:
  // The calls go on after a timeout here, until their own deadline.
  void wait_at_most(Timeout timeout) {
    const auto end = std::chrono::steady_clock::now() + timeout;
    while (!isCompleted()) {
      TORCH_CHECK_WITH(DistBackendError, std::chrono::steady_clock::now() < end,
                       "Tutti: wait() timed out after ", seconds_of(timeout), " s");
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }

  std::shared_ptr<Team> team_;
  Plan plan_;
};

class HostWork final : public PlanWork {
 public:
  // Whether this thread is one that completes futures.
  static inline thread_local bool on_finisher = false;

  HostWork(std::shared_ptr<Team> team, Plan plan) : PlanWork(std::move(team), std::move(plan)) {
    if (plan_.calls().empty()) {
      finish();
      future_->markCompleted(result());
      return;
    }
    plan_.copy_in();
    request_ = plan_.prepare(*team_);
    team_->check(tutti_start(request_.get(), TUTTI_NO_STREAM));
  }

  bool isCompleted() override {
    drive(std::unique_lock(driving_, std::try_to_lock), &tutti_test);
    return Work::isCompleted();
  }

  // Waits, and raises nothing.
  void end() { drive(std::unique_lock(driving_), &tutti_wait); }

  bool wait(Timeout timeout) override {
    if (timeout != kNoTimeout) wait_at_most(timeout);
    end();
    return Work::wait();
  }

  c10::intrusive_ptr<Future> getFuture() override {
    // A callback may wait for this future, as PowerSGD's do, and nobody else would complete it.
    if (on_finisher) end();
    return future_;
  }

 private:
  void drive(std::unique_lock<std::mutex> lock, tutti_status_t (*verb)(tutti_request_t*)) {
    if (!lock || !request_) return;
    const tutti_status_t status = verb(request_.get());
    if (status == TUTTI_IN_PROGRESS) return;
    std::exception_ptr error;
    try {
      team_->check(status);
      plan_.copy_back();
    } catch (...) {
      error = std::current_exception();
    }
    request_.reset();
    finish(error);
    lock.unlock();  // the rest may need the GIL, and runs the program's callbacks
    plan_.release([](const Tensor&) {});
    error ? future_->setError(error) : future_->markCompleted(result());
  }

  std::mutex driving_;
  Request request_{nullptr, &tutti_request_free};
  c10::intrusive_ptr<Future> future_ = c10::make_intrusive<Future>(c10::ListType::ofTensors());
};

// Runs on `stream`, after what the current stream holds.
class DeviceWork final : public PlanWork {
 public:
  DeviceWork(std::shared_ptr<Team> team, Plan plan, c10::Stream stream)
      : PlanWork(std::move(team), std::move(plan)),
        stream_(stream),
        origin_(current_stream(stream.device())),
        is_barrier_(plan_.calls().back().collective == TUTTI_BARRIER) {
    const c10::StreamGuard guard(stream_);
    event_.record(origin_);
    event_.block(stream_);
    plan_.run(*team_, handle_of(stream_));
    event_.record(stream_);
  }
  ~DeviceWork() override { release(false); }

  bool isCompleted() override { return event_.query(); }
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
    if (is_barrier_) event_.synchronize();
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
  bool is_barrier_;
  c10::Event event_{stream_.device_type()};
};

}  // namespace tutti_torch
