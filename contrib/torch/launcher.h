// Starts a group's plans: at once or as a batch, on the host or on the right stream.
#pragma once

#include <c10/core/DeviceGuard.h>

#include <map>

#include "finisher.h"
#include "host_order.h"

namespace tutti_torch {

class Launcher {
 public:
  Launcher(std::shared_ptr<Team> team, int ranks) : team_(std::move(team)), ranks_(ranks) {}

  uint64_t launched() const { return launched_; }

  // Runs the calls that `describe` adds to a plan. Gives no work unless `async`, nor in a batch.
  template <class Describe>
  WorkPointer submit(bool async, Describe describe) {
    if (batcher_ != std::this_thread::get_id()) {
      Plan plan(ranks_);
      describe(plan);
      return launch(plan, async);
    }
    // An exception inside its block would leave PyTorch's side of the batch open for good.
    try {
      describe(*batch_);
    } catch (...) {
      if (!batch_error_) batch_error_ = std::current_exception();
    }
    return nullptr;
  }

  void open_batch() {
    std::thread::id nobody;
    TORCH_CHECK(batcher_.compare_exchange_strong(nobody, std::this_thread::get_id()),
                "Tutti: the group is already coalescing calls");
    batch_.emplace(ranks_);
  }

  WorkPointer close_batch() {
    TORCH_CHECK(batcher_ == std::this_thread::get_id(), "Tutti: the group is not coalescing calls");
    Plan plan = *std::exchange(batch_, std::nullopt);
    const std::exception_ptr error = std::exchange(batch_error_, nullptr);
    batcher_ = std::thread::id();
    if (error) std::rethrow_exception(error);
    plan.separate_messages();
    return launch(plan, true);
  }

  // Collective. Sets up for every size and pair, so that any later call can be captured.
  void prepare(at::Device gpu) {
    if (gpu_ >= 0) {
      TORCH_CHECK(gpu_ == gpu.index(), "Tutti: a tensor is on ", gpu,
                  ", and the group uses cuda:", gpu_.load());
      return;
    }
    const c10::DeviceGuard guard(gpu);  // Tutti takes the current GPU
    team_->use([](tutti_team_t* team) { return tutti_team_prepare(team, TUTTI_MEMORY_CUDA); });
    gpu_ = gpu.index();
  }

  // Ranks all have one or all have none, since they prepare together.
  std::optional<at::Device> gpu() const {
    return gpu_ >= 0 ? std::optional(at::Device(at::kCUDA, gpu_)) : std::nullopt;
  }

 private:
  WorkPointer launch(Plan& plan, bool async) {
    const at::Device device = plan.device();
    const bool messages = !plan.calls().empty() && plan.calls()[0].collective >= TUTTI_SEND;
    if (!messages) {
      ++launched_;
      host_order_.make_way_for(plan);
    }
    if (device.is_cuda() && !messages) prepare(device);
    if (!async && !plan.calls().empty()) {
      plan.run(*team_, device.is_cuda() ? handle_of(current_stream(device)) : TUTTI_NO_STREAM);
      return nullptr;
    }
    if (device.is_cuda()) {
      const c10::Stream stream = stream_for(plan, messages && plan.calls().size() == 1);
      return c10::make_intrusive<DeviceWork>(team_, std::move(plan), stream);
    }
    const bool copies_back = plan.copies_back();
    auto work = c10::make_intrusive<HostWork>(team_, std::move(plan));
    if (!messages) host_order_.add(work, copies_back);
    Finisher::instance().add(work);
    return work;
  }

  // A lone message may wait long for its peer, so each peer and direction has its own stream.
  c10::Stream stream_for(const Plan& plan, bool lone_message) {
    const tutti_call_t& call = plan.calls()[0];
    const int way = lone_message ? 2 * call.peer + (call.collective == TUTTI_RECV) : -1;
    const std::scoped_lock lock(mutex_);
    auto found = streams_.find(way);
    if (found == streams_.end()) {
      // Of high priority, as programs seldom draw from that pool, and peers wait for this kernel.
      const c10::impl::VirtualGuardImpl gpu(at::kCUDA);
      found = streams_.emplace(way, gpu.getStreamFromGlobalPool(plan.device(), true)).first;
    }
    TORCH_CHECK(found->second.device() == plan.device(), "Tutti: a tensor is on ", plan.device(),
                ", and the group uses ", found->second.device());
    return found->second;
  }

  std::shared_ptr<Team> team_;
  int ranks_;
  std::atomic<int> gpu_ = -1;
  std::atomic<uint64_t> launched_ = 0;

  HostOrder host_order_;

  std::mutex mutex_;
  std::map<int, c10::Stream> streams_;

  std::atomic<std::thread::id> batcher_;  // who has the rest
  std::optional<Plan> batch_;
  std::exception_ptr batch_error_;
};

}  // namespace tutti_torch
