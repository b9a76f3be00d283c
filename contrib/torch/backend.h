// PyTorch's collectives, each as a plan of Tutti's calls.
#pragma once

#include <ATen/Context.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "launcher.h"
#include "registry.h"

namespace tutti_torch {

class Backend final : public c10d::Backend {
 public:
  // `team` is for CPU calls.
  Backend(std::shared_ptr<Team> team, int rank, const GroupOptions& options)
      : c10d::Backend(rank, static_cast<int>(options.global_ranks_in_group.size())),
        options_(options),
        teams_(std::move(team), options),
        launcher_(teams_, options, rank),
        registry_(teams_.cuda, size_),
        timeout_(options.timeout) {
    init();
  }
  ~Backend() override { close(); }

  void check() const { teams_.check(); }
  // As JSON.
  std::string stragglers(bool on_gpu) const {
    const char* text = nullptr;
    (on_gpu ? teams_.cuda : teams_.cpu)->use([&](tutti_team_t* handle) {
      tutti_query_t query = tutti_query_of(TUTTI_TOPIC_STRAGGLERS_JSON);
      query.team = handle;
      return tutti_report(&query, &text);
    });
    return text;
  }

  const std::string getBackendName() const override { return "tutti"; }
  bool supportsCoalescing() const override { return true; }
  bool supportsSplitting() const override { return true; }
  bool supportsShrinking() const override { return true; }
  void enableCollectivesTiming() override { launcher_.observer().enable_timing(); }
  void setTimeout(Timeout timeout) override { timeout_ = timeout; }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return launcher_.collectives(); }
  void startCoalescing() override { launcher_.open_batch(); }
  WorkPointer endCoalescing() override { return launcher_.close_batch(); }
  void abort() override { teams_.abort(); }

  void shutdown() override {
    teams_.cuda->watchdog().disarm();  // this waits for the calls, and raises their error
    teams_.cuda->check(close());
  }

  void eagerConnectSingleDevice(at::Device device) override {
    if (device.is_cuda()) launcher_.prepare(device);
  }

  c10d::ErrorType getError() override {
    switch (teams_.status()) {
      case TUTTI_OK: return c10d::ErrorType::SUCCESS;
      case TUTTI_ERROR_TIMEOUT: return c10d::ErrorType::TIMEOUT;
      case TUTTI_ERROR_PEER: return c10d::ErrorType::REMOTE_ERROR;
      default: return c10d::ErrorType::COMM_ERROR;
    }
  }

  c10::intrusive_ptr<Options> getBackendOptions() override {
    return c10::make_intrusive<GroupOptions>(options_for(nullptr));
  }

  c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                                          const std::vector<int>& ranks,
                                          const c10::intrusive_ptr<Options>& opts) override {
    if (std::ranges::count(ranks, rank_) == 0) return nullptr;
    GroupOptions options = options_for(opts.get());
    options.group_name = opts->group_name;
    options.group_desc = opts->group_desc;
    options.timeout = opts->timeout;
    return among(ranks, options);
  }

  // The excluded ranks take no part, and this group may have failed. PyTorch destroys it next.
  c10::intrusive_ptr<c10d::Backend> shrink(const std::vector<int64_t>& excluded, int flags,
                                           const c10::intrusive_ptr<Options>& opts) override {
    constexpr int kAbort = 1;  // torch.distributed's SHRINK_ABORT
    const WithoutGil without_gil;
    std::vector<int> members;
    for (int rank = 0; rank < size_; ++rank) {
      if (std::ranges::count(excluded, rank) == 0) members.push_back(rank);
    }
    GroupOptions options = options_for(opts.get());
    options.group_name += ":shrunk";
    // Once the new group has formed, all of its ranks expect the abort.
    if (flags & kAbort) teams_.cuda->watchdog().disarm();
    auto rest = among(members, options);
    if (flags & kAbort) teams_.abort();
    return rest;
  }

  WorkPointer allreduce(Tensors& tensors, const c10d::AllreduceOptions& opts) override {
    return reduce_each(TUTTI_ALLREDUCE, {ops::kAllreduce, only(tensors), only(tensors)}, opts);
  }

  WorkPointer allreduce_coalesced(Tensors& tensors,
                                  const c10d::AllreduceCoalescedOptions& opts) override {
    return reduce_each(TUTTI_ALLREDUCE, {ops::kAllreduceEach, tensors, tensors}, opts);
  }

  WorkPointer _reduce_scatter_base(Tensor& output, Tensor& input,
                                   const c10d::ReduceScatterOptions& opts) override {
    return reduce_each(TUTTI_REDUCE_SCATTER, {ops::kReduceScatter, output, input}, opts);
  }

  WorkPointer reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::ReduceScatterOptions& opts) override {
    return reduce_each(TUTTI_REDUCE_SCATTER, {ops::kReduceScatterEach, outputs, inputs}, opts);
  }

  WorkPointer reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                             const c10d::ReduceScatterOptions& opts) override {
    const OpView op{ops::kReduceScatterList, outputs, first(inputs)};
    return one(TUTTI_REDUCE_SCATTERV, op, opts, [&](Plan& plan, tutti_call_t&) {
      plan.reduce(opts.reduceOp, only(outputs));
      plan.write(only(outputs));
      plan.read_apart(only(inputs), outputs);
    });
  }

  WorkPointer reduce(Tensors& tensors, const c10d::ReduceOptions& opts) override {
    const OpView op{ops::kReduce, tensors, tensors, opts.rootRank};
    return one(TUTTI_REDUCE, op, opts, [&](Plan& plan, tutti_call_t&) {
      plan.reduce(opts.reduceOp, only(tensors));
      opts.rootRank == rank_ ? plan.write(tensors[0]) : plan.give(tensors[0]);
      plan.read(tensors[0]);
    });
  }

  WorkPointer broadcast(Tensors& tensors, const c10d::BroadcastOptions& opts) override {
    const OpView op{ops::kBroadcast, tensors, tensors, opts.rootRank};
    return one(TUTTI_BCAST, op, opts, [&](Plan& plan, tutti_call_t& call) {
      if (opts.rootRank != rank_) return plan.write(only(tensors));
      plan.read(only(tensors));
      plan.give(tensors[0]);
      call.output = call.input;
    });
  }

  WorkPointer _allgather_base(Tensor& output, Tensor& input,
                              const c10d::AllgatherOptions& opts) override {
    return allgather_each({ops::kAllgather, output, input}, opts);
  }

  WorkPointer allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::AllgatherOptions& opts) override {
    return allgather_each({ops::kAllgatherEach, outputs, inputs}, opts);
  }

  WorkPointer allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                        const c10d::AllgatherOptions& opts) override {
    const OpView op{ops::kAllgatherList, first(outputs), inputs};
    return one(TUTTI_ALLGATHERV, op, opts, [&](Plan& plan, tutti_call_t&) {
      plan.write_apart(only(outputs));
      plan.read(only(inputs), outputs[0]);
    });
  }

  // There is a list for each rank, with a tensor for each input.
  WorkPointer allgather_coalesced(std::vector<Tensors>& outputs, Tensors& inputs,
                                  const c10d::AllgatherOptions& opts) override {
    Tensors all;
    for (const Tensors& list : outputs) all.insert(all.end(), list.begin(), list.end());
    return launcher_.submit({ops::kAllgatherLists, all, inputs}, opts.asyncOp, [&](Plan& plan) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        Tensors column;
        for (const Tensors& list : outputs) {
          check_pairs(list, inputs);
          column.push_back(list[i]);
        }
        add(plan, TUTTI_ALLGATHERV, opts);
        plan.write_apart(column);
        plan.read(inputs[i], column);
      }
    });
  }

  WorkPointer gather(std::vector<Tensors>& outputs, Tensors& inputs,
                     const c10d::GatherOptions& opts) override {
    const OpView op{ops::kGather, first(outputs), inputs, opts.rootRank};
    return one(TUTTI_GATHERV, op, opts, [&](Plan& plan, tutti_call_t&) {
      if (opts.rootRank != rank_) return plan.read(only(inputs));
      plan.write_apart(only(outputs));
      plan.read(only(inputs), outputs[0]);
    });
  }

  // NOLINTNEXTLINE(modernize-use-override): only later versions of PyTorch have it.
  WorkPointer gather_into_tensor(Tensor& output, Tensor& input, const c10d::GatherOptions& opts) {
    const OpView op{ops::kGather,
                    opts.rootRank == rank_ ? at::TensorList(output) : at::TensorList(), input,
                    opts.rootRank};
    return one(TUTTI_GATHER, op, opts, [&](Plan& plan, tutti_call_t&) {
      if (opts.rootRank == rank_) plan.write(output);
      plan.read(input);
    });
  }

  WorkPointer scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                      const c10d::ScatterOptions& opts) override {
    const OpView op{ops::kScatter, outputs, first(inputs), opts.rootRank};
    return one(TUTTI_SCATTERV, op, opts, [&](Plan& plan, tutti_call_t&) {
      plan.write(only(outputs));
      if (opts.rootRank == rank_) plan.read_apart(only(inputs), outputs);
    });
  }

  WorkPointer alltoall_base(Tensor& output, Tensor& input, std::vector<int64_t>& output_rows,
                            std::vector<int64_t>& input_rows,
                            const c10d::AllToAllOptions& opts) override {
    const bool even = output_rows.empty() && input_rows.empty();
    const OpView op{ops::kAlltoall, output, input, -1, output_rows, input_rows};
    return one(even ? TUTTI_ALLTOALL : TUTTI_ALLTOALLV, op, opts,
               [&](Plan& plan, tutti_call_t& call) {
                 plan.write(output);
                 plan.read(input);
                 if (even) return;
                 plan.deal(call.output, output, output_rows);
                 plan.deal(call.input, input, input_rows);
               });
  }

  WorkPointer alltoall(Tensors& outputs, Tensors& inputs,
                       const c10d::AllToAllOptions& opts) override {
    const OpView op{ops::kAlltoallList, outputs, inputs};
    return one(TUTTI_ALLTOALLV, op, opts, [&](Plan& plan, tutti_call_t&) {
      plan.write_apart(outputs);
      plan.read_apart(inputs, outputs);
    });
  }

  // Once the group has a GPU this is a CUDA call, and waits for the current stream as the nccl
  // backend's does. Not so in async_save, whose calls have no order with the program's CUDA calls.
  WorkPointer barrier(const c10d::BarrierOptions& opts) override {
    std::optional<at::Device> gpu = launcher_.gpu();
    if (!gpu && bound_device_id_ && bound_device_id_->is_cuda()) gpu = bound_device_id_;
    if (!gpu && !opts.device_ids.empty() && at::hasCUDA())
      gpu.emplace(at::kCUDA, opts.device_ids[0]);
    if (gpu && is_checkpoint_thread()) gpu.reset();
    return launcher_.submit({ops::kBarrier}, opts.asyncOp || gpu, [&](Plan& plan) {
      add(plan, TUTTI_BARRIER, opts);
      plan.run_on(gpu.value_or(at::kCPU));
    });
  }

  WorkPointer send(Tensors& tensors, int peer, int tag) override {
    return message({ops::kSend, tensors, tensors, peer}, tag);
  }

  WorkPointer recv(Tensors& tensors, int peer, int tag) override {
    return message({ops::kRecv, tensors, tensors, peer}, tag);
  }

  WorkPointer recvAnysource(Tensors& tensors, int tag) override {
    TORCH_CHECK_NOT_IMPLEMENTED(only(tensors).is_cpu() && !launcher_.is_batching(),
                                "Tutti: a receive on the GPU or in a batch has to name its source");
    return message({ops::kRecvAny, tensors, tensors}, tag);
  }

  // Runs a call that is described already, on the current stream or else to its end.
  void run_described(const tutti_call_t& described, const OpKind& kind, at::Device device) {
    TORCH_CHECK(!launcher_.is_batching(), "Tutti: this call cannot be coalesced");
    Tensors shapes;
    if (launcher_.observer().is_on()) {
      const at::ScalarType type = scalar_type_of(described.input.type);  // torchfrtrace wants one
      shapes = {shape_alone(described.output.count, type),
                shape_alone(described.input.count, type)};
    }
    const at::TensorList both = shapes;
    const size_t each = both.size() / 2;
    launcher_.submit({kind, both.slice(0, each), both.slice(each)}, false, [&](Plan& plan) {
      tutti_call_t& call = plan.add(described.collective, timeout_);
      call.flags = described.flags;
      call.input = described.input;
      call.output = described.output;
      call.norm = described.norm;
      plan.run_on(device);
    });
  }

  // Collective, unless the group has this GPU already.
  Registry& registry(int gpu) {
    launcher_.prepare(at::Device(at::kCUDA, static_cast<c10::DeviceIndex>(gpu)));
    return registry_;
  }

 private:
  // For another group, which inherits what is not `given`.
  GroupOptions options_for(const Options* given) const {
    GroupOptions options = options_;
    options.timeout = timeout_;
    if (const auto* own = dynamic_cast<const GroupOptions*>(given)) options.max_sms = own->max_sms;
    return options;
  }

  c10::intrusive_ptr<Backend> among(const std::vector<int>& members, const GroupOptions& all) {
    const GroupOptions options = all.among(members);
    const auto rank = static_cast<int>(std::ranges::find(members, rank_) - members.begin());
    return c10::make_intrusive<Backend>(std::make_shared<Team>(*teams_.cpu, members, options), rank,
                                        options);
  }

  // Gives the failure of CUDA calls that has still to be raised.
  tutti_status_t close() {
    if (teams_.cpu->is_inherited()) return TUTTI_OK;
    const WithoutGil without_gil;
    if (Team::abandoned) teams_.abort();
    launcher_.end_host_collectives();
    teams_.cpu->close();
    return teams_.cuda->close();
  }

  template <class List>
  static const typename List::value_type& only(const List& list) {
    TORCH_CHECK(list.size() == 1, "Tutti: a rank passes one tensor or list, not ", list.size());
    return list[0];
  }

  // For an OpView, whose arguments have yet to be checked.
  static at::TensorList first(const std::vector<Tensors>& lists) {
    return lists.empty() ? at::TensorList() : lists[0];
  }

  // For a described call's input.
  static at::ScalarType scalar_type_of(tutti_type_t type) {
    for (const auto each : {at::kFloat, at::kHalf, at::kBFloat16}) {
      if (type_of(each) == type) return each;
    }
    return at::kByte;
  }

  static void check_pairs(at::TensorList outputs, at::TensorList inputs) {
    TORCH_CHECK(outputs.size() == inputs.size(), "Tutti: there are ", inputs.size(), " inputs and ",
                outputs.size(), " outputs");
  }

  template <class Opts>
  tutti_call_t& add(Plan& plan, tutti_collective_t collective, const Opts& opts) const {
    const bool own = opts.timeout != c10d::kUnsetTimeout;
    tutti_call_t& call = plan.add(collective, own ? opts.timeout : timeout_.load());
    if constexpr (requires { opts.rootRank; })
      call.root = c10::checked_convert<int32_t>(opts.rootRank, "a rank");
    return call;
  }

  template <class Opts, class Describe>
  WorkPointer one(tutti_collective_t collective, const OpView& op, const Opts& opts,
                  Describe describe) {
    return launcher_.submit(op, opts.asyncOp,
                            [&](Plan& plan) { describe(plan, add(plan, collective, opts)); });
  }

  template <class Opts>
  WorkPointer reduce_each(tutti_collective_t collective, const OpView& op, const Opts& opts) {
    return launcher_.submit(op, opts.asyncOp, [&](Plan& plan) {
      check_pairs(op.outputs, op.inputs);
      for (size_t i = 0; i < op.inputs.size(); ++i) {
        add(plan, collective, opts);
        plan.reduce(opts.reduceOp, op.inputs[i]);
        plan.write(op.outputs[i]);
        plan.read(op.inputs[i]);
      }
    });
  }

  WorkPointer allgather_each(const OpView& op, const c10d::AllgatherOptions& opts) {
    return launcher_.submit(op, opts.asyncOp, [&](Plan& plan) {
      check_pairs(op.outputs, op.inputs);
      for (size_t i = 0; i < op.inputs.size(); ++i) {
        add(plan, TUTTI_ALLGATHER, opts);
        plan.write(op.outputs[i]);
        plan.read(op.inputs[i]);
      }
    });
  }

  WorkPointer message(const OpView& op, int tag) {
    return launcher_.submit(op, true, [&](Plan& plan) {
      const bool sends = &op.kind == &ops::kSend;
      tutti_call_t& call = plan.add(sends ? TUTTI_SEND : TUTTI_RECV, timeout_);
      call.peer = static_cast<int32_t>(op.peer);
      call.tag = tag;
      if (!sends) return plan.write(only(op.outputs));
      plan.read(only(op.inputs));
      plan.give(op.inputs[0]);
    });
  }

  const GroupOptions options_;
  Teams teams_;
  Launcher launcher_;
  Registry registry_;
  std::atomic<Timeout> timeout_;
};

}  // namespace tutti_torch
