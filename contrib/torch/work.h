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
      : team_(std::move(team)), plan_(std::move(plan)) {}

  Tensors result() override { return plan_.results(); }
  const Plan& plan() const { return plan_; }

 protected:
  static void nap() { std::this_thread::sleep_for(std::chrono::microseconds(50)); }

  // The calls go on after a timeout here, until their own deadline.
  void wait_at_most(Timeout timeout) {
    const auto end = Clock::now() + timeout;
    while (!isCompleted()) {
      TORCH_CHECK_WITH(DistBackendError, Clock::now() < end, "Tutti: wait() timed out after ",
                       seconds_of(timeout), " s");
      nap();
    }
  }

  std::shared_ptr<Team> team_;
  Plan plan_;
};

}  // namespace tutti_torch
