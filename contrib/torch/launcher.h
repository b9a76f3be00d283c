// Starts a group's plans: at once or as a batch, on the host or on the right stream.
#pragma once

#include <c10/core/DeviceGuard.h>

#include <map>

#include "any_source.h"
#include "device_work.h"
#include "finisher.h"
#include "host_order.h"
#include "observer.h"

namespace tutti_torch {

class Launcher {
 public:
  Launcher(Teams teams, const GroupOptions& options, int rank)
      : teams_(std::move(teams)),
        ranks_(static_cast<int>(options.global_ranks_in_group.size())),
        observer_(teams_, options, rank) {}

  Observer& observer() { return observer_; }
  uint64_t collectives() const { return collectives_; }
  bool is_batching() const { return batcher_ == std::this_thread::get_id(); }

  // Runs the calls that `describe` adds to a plan. Gives no work unless `async`, nor in a batch.
  template <class Describe>
  WorkPointer submit(const OpView& op, bool async, Describe describe) {
    if (!is_batching()) {
      Plan plan(ranks_);
      describe(plan);
      return launch(plan, op, async);
    }
    // An exception inside its block would leave PyTorch's side of the batch open for good.
    try {
      describe(*batch_);
      if (observer_.is_on()) batch_ops_.emplace_back(op);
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
    TORCH_CHECK(is_batching(), "Tutti: the group is not coalescing calls");
    Plan plan = *std::exchange(batch_, std::nullopt);
    const std::exception_ptr error = std::exchange(batch_error_, nullptr);
    std::vector<Op> parts = std::exchange(batch_ops_, {});
    batcher_ = std::thread::id();
    if (error) std::rethrow_exception(error);
    plan.separate_messages();
    return launch(plan, {ops::kBatch}, true, std::move(parts));
  }

  // Collective. Sets up for every size and pair, so that any later call can be captured.
  void prepare(at::Device gpu) {
    if (gpu_ >= 0) {
      TORCH_CHECK(gpu_ == gpu.index(), "Tutti: a tensor is on ", gpu,
                  ", and the group uses cuda:", gpu_.load());
      return;
    }
    const c10::DeviceGuard guard(gpu);  // Tutti takes the current GPU
    teams_.cuda->use(
        [](tutti_team_t* team) { return tutti_team_prepare(team, TUTTI_MEMORY_CUDA); });
    gpu_ = gpu.index();
  }

  // Tutti knows nothing yet of those that are held back.
  void end_host_collectives() {
    for (bool more = true; more;) {  // callbacks may make more
      const auto works = host_order_->unfinished();
      for (const auto& each : works) each->end();
      more = !works.empty();
    }
  }

  // Ranks all have one or all have none, since they prepare together.
  std::optional<at::Device> gpu() const {
    return gpu_ >= 0 ? std::optional(at::Device(at::kCUDA, gpu_)) : std::nullopt;
  }

 private:
  WorkPointer launch(Plan& plan, const OpView& op, bool async, std::vector<Op> parts = {}) {
    plan.stamp.type = op.kind.type;
    plan.stamp.number = ++(plan.has_messages() ? messages_ : collectives_);
    const auto start = [&] {
      return plan.device().is_cuda() ? launch_on_gpu(plan, async) : launch_on_host(plan, async);
    };
    if (!observer_.is_on()) return start();
    parts.emplace_back(op);
    return observer_.observe(plan, parts, start);
  }

  WorkPointer launch_on_gpu(Plan& plan, bool async) {
    if (!plan.has_messages()) prepare(plan.device());
    if (!async) {
      plan.queue(*teams_.cuda, current_stream(plan.device()));
      return nullptr;
    }
    std::vector<WorkPointer> earlier;
    if (plan.is_barrier())
      std::ranges::copy(host_order_->unfinished(), std::back_inserter(earlier));
    const c10::Stream stream = stream_for(plan);
    return c10::make_intrusive<DeviceWork>(teams_.cuda, std::move(plan), stream,
                                           std::move(earlier));
  }

  WorkPointer launch_on_host(Plan& plan, bool async) {
    // This call may carry what a failed CUDA call left, as a checkpoint's does.
    if (teams_.cuda->watchdog().has_seen_failure()) {
      teams_.cpu->abort();
      teams_.check();
    }
    const bool is_ordered = !plan.calls().empty() && !plan.has_messages();
    if (!async && is_ordered && host_order_->is_idle()) {
      plan.run(*teams_.cpu);
      return nullptr;
    }
    const WithoutGil without_gil;
    std::shared_ptr<HostWork::Order> order;
    if (is_ordered) order = host_order_;
    if (plan.lacks_source()) order = any_source_;
    auto work = c10::make_intrusive<HostWork>(teams_.cpu, std::move(plan), order);
    order ? order->add(work) : any_source_->start_named(*work);
    if (!async || work->plan().calls().empty()) {
      work->wait(kNoTimeout);
      return is_ordered ? nullptr : work;
    }
    Finisher::instance().add(work);
    work->raise_if_refused();
    return work;
  }

  // A lone message may wait long for its peer, so each peer and direction has its own stream.
  c10::Stream stream_for(const Plan& plan) {
    const tutti_call_t& call = plan.calls()[0];
    const bool lone_message = plan.has_messages() && plan.calls().size() == 1;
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

  Teams teams_;
  int ranks_;
  std::atomic<int> gpu_ = -1;
  std::atomic<uint64_t> collectives_ = 0;
  std::atomic<uint64_t> messages_ = 0;
  Observer observer_;

  std::shared_ptr<HostOrder> host_order_ = std::make_shared<HostOrder>();
  std::shared_ptr<AnySource> any_source_ = std::make_shared<AnySource>(teams_.cpu, ranks_);

  std::mutex mutex_;
  std::map<int, c10::Stream> streams_;

  std::atomic<std::thread::id> batcher_;  // who has the rest
  std::optional<Plan> batch_;
  std::vector<Op> batch_ops_;
  std::exception_ptr batch_error_;
};

}  // namespace tutti_torch
