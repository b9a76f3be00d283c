// Calls that go on after their function has returned.
#pragma once

#include <thread>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "plan.h"

namespace tutti_torch {

using c10::ivalue::Future;
using WorkPointer = c10::intrusive_ptr<c10d::Work>;

class PlanWork : public c10d::Work {
 public:
  PlanWork(std::shared_ptr<Team> team, Plan plan)
      : Work(-1, plan.stamp.type), team_(std::move(team)), plan_(std::move(plan)) {}

  Tensors result() override { return plan_.results(); }
  const Plan& plan() const { return plan_; }
  uint64_t getSequencenumber() const override { return plan_.stamp.number; }

  // In milliseconds.
  float getDuration() const override {
    const Trace* const trace = plan_.stamp.trace.get();
    TORCH_CHECK(trace && trace->is_timed,
                "Tutti: the call was not timed; set TORCH_NCCL_ENABLE_TIMING=1, or call the "
                "group's _enable_collectives_timing() first");
    TORCH_CHECK(trace->ended.query(), "Tutti: a call has a duration only once it has completed");
    return trace->started.milliseconds_until(trace->ended);
  }

 protected:
  static void nap() { std::this_thread::sleep_for(std::chrono::microseconds(50)); }

  // The calls go on after a timeout here, until their own deadline.
  void wait_at_most(Timeout timeout) {
    const auto end = Clock::now() + timeout;
    while (!isCompleted()) {
      if (Clock::now() >= end)
        team_->raise(c10::str("wait() timed out after ", seconds_of(timeout), " s"));
      nap();
    }
  }

  std::shared_ptr<Team> team_;
  Plan plan_;
};

}  // namespace tutti_torch
