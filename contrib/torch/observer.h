// Shows a group's calls to PyTorch's profiler and flight recorder, and times them on request.
#pragma once

#include <torch/csrc/distributed/c10d/ParamCommsUtils.hpp>

#include "device_work.h"
#include "recorder.h"

namespace tutti_torch {

class Observer {
 public:
  Observer(const Teams& teams, const GroupOptions& options, int rank)
      : cuda_{&teams.cuda->watchdog(),
              {options.group_name, options.group_desc},
              options.global_ranks_in_group,
              rank},
        cpu_{&teams.cpu->watchdog(),
             {options.group_name + ":cpu", options.group_desc},
             options.global_ranks_in_group,
             rank} {}

  void enable_timing() { is_timing_ = true; }
  bool is_on() const { return is_recording_ || is_timing_ || is_profiling(); }

  // Calls `start`, which launches the plan. The last op stands for the whole, and any before it are
  // a batch's.
  template <class Start>
  WorkPointer observe(Plan& plan, const std::vector<Op>& ops, Start start) {
    const auto trace = plan.stamp.trace = std::make_shared<Trace>();
    const bool is_cuda = plan.device().is_cuda();
    // A graph's launches are not seen here.
    const bool runs_now =
        !is_cuda ||
        !is_capturing(static_cast<tutti_stream_t>(current_stream(plan.device()).native_handle()));
    trace->is_timed = is_timing_ && runs_now;
    trace->is_recorded = is_recording_ && runs_now && !plan.calls().empty();
    if (trace->is_recorded) {
      std::vector<Op> entries;
      std::ranges::transform(ops, std::back_inserter(entries), &as_all_ranks_see);
      const std::chrono::duration<double> timeout(std::max(plan.calls()[0].timeout, 0.0));
      Recorder::instance().add(is_cuda ? cuda_ : cpu_, entries, plan.has_messages(),
                               std::chrono::round<Timeout>(timeout), trace);
    }
    try {
      if (!is_profiling()) return start();
      for (size_t i = 0; i + 1 < ops.size(); ++i)
        profile(ops[i], plan, [&] { range_for(ops[i])->finish(); });
      return profile(ops.back(), plan, [&] {
        trace->range = range_for(ops.back());
        return start();
      });
    } catch (...) {
      trace->fail();
      throw;
    }
  }

 private:
  static bool is_profiling() {
    return at::getStepCallbacksUnlessEmpty(at::RecordScope::USER_SCOPE).has_value();
  }

  static int64_t count_of(const Tensors& tensors) {
    int64_t count = 0;
    for (const Tensor& each : tensors) count += each.numel();
    return count;
  }

  // torchfrtrace compares sizes across ranks. It expects a list as one tensor, and uneven parts as
  // a batch with a call for each rank's.
  static Op as_all_ranks_see(Op op) {
    static constexpr OpKind kUnevenScatter{"REDUCE_SCATTER_coalesced", "", c10d::OpType::COALESCED};
    const bool gathers = op.kind == &ops::kAllgatherList;
    if (!gathers && op.kind != &ops::kReduceScatterList) return op;
    Tensors& list = gathers ? op.outputs : op.inputs;
    Tensors& own = gathers ? op.inputs : op.outputs;
    const auto is_like_first = [&](const Tensor& each) { return each.is_same_size(list[0]); };
    if (!std::ranges::all_of(list, is_like_first)) {
      op.kind = gathers ? &ops::kAllgatherLists : &kUnevenScatter;
      own = list;
      return op;
    }
    std::vector<int64_t> shape = list[0].sizes().vec();
    shape.insert(shape.begin(), std::ssize(list));
    list = {shape_alone(shape, list[0].scalar_type())};
    return op;
  }

  c10::intrusive_ptr<ProfilerRange> range_for(const Op& op) const {
    const std::string title = c10::str("tutti:", op.kind->title);
    return c10::make_intrusive<ProfilerRange>(cpu_.rank, op.kind->type, title.c_str(),
                                              op.inputs.empty() ? op.outputs : op.inputs);
  }

  // The profiler copies this event's fields to the kernels that `run` launches.
  template <class Run>
  auto profile(const Op& op, const Plan& plan, Run run) const {
    const std::vector<uint64_t>& ranks = cuda_.global_ranks;
    const auto step_at = [&](size_t i) { return static_cast<int>(ranks[i] - ranks[i - 1]); };
    int stride = ranks.size() > 1 ? step_at(1) : 1;
    for (size_t i = 2; i < ranks.size(); ++i) stride = step_at(i) == stride ? stride : -1;
    const int first = stride > 0 ? static_cast<int>(ranks[0]) : -1;
    const Tensors& some = op.inputs.empty() ? op.outputs : op.inputs;
    const auto number = std::tuple(static_cast<int64_t>(plan.stamp.number), plan.has_messages());
    const int rank = op.peer >= 0 || op.is_message() ? static_cast<int>(op.peer) : cuda_.rank;
    RECORD_PARAM_COMMS_DATA(number, cuda_.name, op.inputs, op.outputs, rank, op.kind->comms_name,
                            count_of(op.inputs), count_of(op.outputs),
                            some.empty() ? at::kByte : some[0].scalar_type(), op.input_rows,
                            op.output_rows, first, stride, static_cast<int>(ranks.size()));
    return run();
  }

  Recorder::Sequence cuda_;
  Recorder::Sequence cpu_;
  const bool is_recording_ = Recorder::is_wanted();
  std::atomic<bool> is_timing_ = c10d::getCvarBool({"TORCH_NCCL_ENABLE_TIMING"}, false);
};

}  // namespace tutti_torch
