// Turns tensors into Tutti calls, and holds what those need until they have ended.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <optional>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include "overlap.h"
#include "team.h"
#include "trace.h"

namespace tutti_torch {

using at::Tensor;
using Tensors = std::vector<Tensor>;
using Request = std::unique_ptr<tutti_request_t, decltype(&tutti_request_free)>;

// A complex number is two reals. What is not listed can be moved as bytes, but not reduced.
inline std::optional<tutti_type_t> type_of(at::ScalarType type) {
  switch (c10::toRealValueType(type)) {
    case at::kBool:
    case at::kByte: return TUTTI_UINT8;
    case at::kChar: return TUTTI_INT8;
    case at::kUInt16: return TUTTI_UINT16;
    case at::kShort: return TUTTI_INT16;
    case at::kUInt32: return TUTTI_UINT32;
    case at::kInt: return TUTTI_INT32;
    case at::kUInt64: return TUTTI_UINT64;
    case at::kLong: return TUTTI_INT64;
    case at::kHalf: return TUTTI_FLOAT16;
    case at::kBFloat16: return TUTTI_BFLOAT16;
    case at::kFloat: return TUTTI_FLOAT32;
    case at::kDouble: return TUTTI_FLOAT64;
    case at::kFloat8_e4m3fn: return TUTTI_FLOAT8_E4M3;
    case at::kFloat8_e5m2: return TUTTI_FLOAT8_E5M2;
    default: return std::nullopt;
  }
}

inline tutti_op_t op_of(const c10d::ReduceOp& given, at::ScalarType type) {
  // In the order of ReduceOp::RedOpType.
  constexpr tutti_op_t kOps[] = {TUTTI_SUM,  TUTTI_AVG, TUTTI_PROD, TUTTI_MIN,       TUTTI_MAX,
                                 TUTTI_BAND, TUTTI_BOR, TUTTI_BXOR, TUTTI_SCALED_SUM};
  TORCH_CHECK(given.op_ < std::size(kOps), "Tutti: unknown reduction ", int{given.op_});
  const tutti_op_t op = kOps[given.op_];
  const bool scales = op == TUTTI_AVG || op == TUTTI_SCALED_SUM;
  const bool possible = type == at::kBool          ? !scales
                        : c10::isComplexType(type) ? scales || op == TUTTI_SUM
                                                   : type_of(type).has_value();
  TORCH_CHECK(possible, "Tutti: ", type, " has no op ", tutti_op_name(op));
  return type == at::kBool && op == TUTTI_SUM ? TUTTI_LOR : op;
}

// A tensor with no data, for a trace.
inline Tensor shape_alone(at::IntArrayRef shape, at::ScalarType type) {
  return at::detail::empty_meta(shape, type);
}

// What a plan gets when it is launched.
struct Stamp {
  c10d::OpType type = c10d::OpType::UNKNOWN;
  uint64_t number = 0;  // among the group's collectives, or among its messages
  std::shared_ptr<Trace> trace;
};

// One or more calls. A tensor whose elements do not lie in a row takes part through a copy.
class Plan {
 public:
  explicit Plan(int ranks) : ranks_(ranks) {}

  Stamp stamp;

  at::Device device() const { return device_.value_or(at::kCPU); }
  const Tensors& results() const { return results_; }
  const auto& calls() const { return calls_; }
  bool has_messages() const { return !calls_.empty() && calls_[0].collective >= TUTTI_SEND; }
  bool is_barrier() const { return !calls_.empty() && calls_.back().collective == TUTTI_BARRIER; }
  bool sends() const {
    return std::ranges::find(calls_, TUTTI_SEND, &tutti_call_t::collective) != calls_.end();
  }

  bool lacks_source() const { return stamp.type == c10d::OpType::RECVANYSOURCE; }
  void name_source(int peer) { calls_[0].peer = peer; }

  // Begins the call that the functions below describe.
  tutti_call_t& add(tutti_collective_t collective, Timeout timeout) {
    factor_.reset();
    dtype_.reset();
    tutti_call_t& call = calls_.emplace_back(tutti_call_of(collective));
    call.timeout = seconds_of(timeout);
    return call;
  }

  void run_on(at::Device device) {
    TORCH_CHECK(device_.value_or(device) == device, "Tutti: one call has tensors on ", *device_,
                " and on ", device);
    device_ = device;
    calls_.back().input.memory = calls_.back().output.memory =
        device.is_cuda() ? TUTTI_MEMORY_CUDA : TUTTI_MEMORY_HOST;
  }

  // Comes before `read`.
  void reduce(const c10d::ReduceOp& op, const Tensor& like) {
    tutti_call_t& call = calls_.back();
    call.op = op_of(op, like.scalar_type());
    if (call.op != TUTTI_SCALED_SUM) return;
    const auto* factor = static_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
    TORCH_CHECK(factor, "Tutti: PREMUL_SUM needs a factor");
    call.scale = factor->double_factor;
    if (!factor->tensor_factor.defined()) return;
    factor_ = factor->tensor_factor;  // the host cannot read it without waiting for the GPU
    call.op = TUTTI_SUM;
  }

  void read(const Tensor& tensor) { point_at(source(tensor), calls_.back().input); }
  void write(const Tensor& tensor) { point_at(target(tensor), calls_.back().output); }
  // For a tensor that is the caller's result though this rank only reads it.
  void give(const Tensor& tensor) { results_.push_back(tensor); }

  // A list is one buffer with displacements. Programs often pass one of its tensors as the other
  // side too, so inputs that share memory with an output are copied: `write_apart` comes first.
  // So are outputs that share memory with each other, of which the last prevails.
  void write_apart(at::TensorList tensors) {
    c10::SmallVector<Tensor, 8> targets;
    Overlaps overlaps;
    for (const Tensor& each : tensors) {
      targets.push_back(target(each));
      overlaps.add(targets.back().const_data_ptr(), each.nbytes());
    }
    for (const size_t rank : overlaps.find()) targets[rank] = stand_in_for(tensors[rank]);
    spread(tensors.size(), calls_.back().output, [&](int rank) { return targets[rank]; });
  }
  void read_apart(at::TensorList tensors, at::TensorList outputs) {
    spread(tensors.size(), calls_.back().input,
           [&](int rank) { return source(tensors[rank], outputs); });
  }
  void read(const Tensor& tensor, at::TensorList outputs) {
    point_at(source(tensor, outputs), calls_.back().input);
  }

  // Deals the rows of `tensor`, which `buffer` holds, to the ranks: evenly where `rows` is empty.
  void deal(tutti_buffer_t& buffer, const Tensor& tensor, std::vector<int64_t> rows) {
    const int64_t all = tensor.dim() > 0 ? tensor.size(0) : 1;
    if (rows.empty()) rows.assign(ranks_, all / ranks_);
    TORCH_CHECK(std::ssize(rows) == ranks_ && std::reduce(rows.begin(), rows.end()) == all,
                "Tutti: ", all, " rows do not split into ", c10::IntArrayRef(rows), " for ", ranks_,
                " ranks");
    for (int64_t& each : rows) each *= all > 0 ? buffer.count / all : 0;
    buffer.counts = numbers_.emplace_back(std::move(rows)).data();
  }

  // The messages of a batch move together, so a receive that shares memory with another message
  // goes through a copy. PyTorch's pipelines post several into one tensor.
  void separate_messages() {
    const auto is_message = [](const tutti_call_t& call) { return call.collective >= TUTTI_SEND; };
    if (!std::ranges::all_of(calls_, is_message)) return;
    Overlaps overlaps;
    for (size_t i = 0; i < calls_.size(); ++i) {  // each has one result
      const tutti_call_t& call = calls_[i];
      overlaps.add(call.collective == TUTTI_SEND ? call.input.data : call.output.data,
                   results_[i].nbytes());
    }
    for (const size_t i : overlaps.find()) {
      if (calls_[i].collective == TUTTI_RECV) point_at(stand_in_for(results_[i]), calls_[i].output);
    }
  }

  Request prepare(Team& team) const {
    tutti_request_t* request = nullptr;
    team.use([&](tutti_team_t* handle) {
      return tutti_prepare(handle, calls_.data(), calls_.size(), &request);
    });
    return {request, &tutti_request_free};
  }

  // Waits for calls on the CPU.
  void run(Team& team) const {
    if (stamp.trace) stamp.trace->begin(std::nullopt);
    issue(team, TUTTI_NO_STREAM);
    if (stamp.trace) stamp.trace->end(std::nullopt);
  }

  // Queues CUDA calls on `stream`, which is current.
  void queue(Team& team, c10::Stream stream) const {
    auto* const handle = static_cast<tutti_stream_t>(stream.native_handle());
    team.watchdog().note_call(stream, handle);
    if (has_messages() && calls_.size() == 1) load_copy_kernel();
    if (stamp.trace) stamp.trace->begin(stream);
    issue(team, handle);
    team.note_queued_call();
    if (stamp.trace) stamp.trace->end(stream);
    // The watchdog may have found the stream idle between Tutti's check and its launch.
    if (team.watchdog().has_seen_failure()) team.check(team.status());
  }

  // Copies are PyTorch's work, so Tutti does not order them with the group's other calls.
  bool copies_in() const { return !input_copies_.empty(); }
  bool copies_back() const { return !copies_.empty(); }
  bool touches(const Tensor& tensor) const {
    return std::ranges::any_of(held_, [&](const Tensor& each) { return each.is_alias_of(tensor); });
  }

  void copy_in() const {
    if (input_copies_.empty()) return;
    const at::AutoDispatchBelowADInplaceOrView plain;
    for (const auto& [tensor, copy, factor] : input_copies_) {
      copy.copy_(tensor);
      if (factor.defined()) copy.mul_(factor.reshape({}));
    }
  }

  void copy_back() const {
    if (copies_.empty()) return;
    const at::AutoDispatchBelowADInplaceOrView plain;
    for (const auto& [tensor, copy] : copies_) tensor.copy_(copy);
  }

  // Gives up all but the results, and shows `last_look` every tensor that the calls touched.
  template <class Look>
  void release(Look last_look) {
    for (const Tensor& each : held_) last_look(each);
    held_.clear();
    input_copies_.clear();
    copies_.clear();
  }

 private:
  void issue(Team& team, tutti_stream_t stream) const {
    copy_in();
    if (calls_.size() == 1) {
      team.use([&](tutti_team_t* handle) { return tutti_call(handle, calls_.data(), stream); });
    } else {
      const Request request = prepare(team);
      team.check(tutti_start(request.get(), stream));
      if (device().is_cpu()) team.check(tutti_wait(request.get()));
    }
    copy_back();
  }

  // CUDA loads a kernel at its first launch, and may wait there for those that are running. Behind
  // a receive, that would keep the caller from making the send that the peer waits for.
  void load_copy_kernel() const {
    if (copies_.empty()) return;
    const at::AutoDispatchBelowADInplaceOrView plain;
    for (const auto& [tensor, copy] : copies_) copy.copy_(tensor);
  }

  static bool lies_in_a_row(const Tensor& tensor) {
    return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() &&
           reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % tensor.itemsize() == 0;
  }

  static void point_at(const Tensor& tensor, tutti_buffer_t& buffer) {
    buffer.type = type_of(tensor.scalar_type()).value_or(TUTTI_UINT8);
    buffer.count = static_cast<int64_t>(tensor.nbytes() / tutti_type_size(buffer.type));
    buffer.data = const_cast<void*>(tensor.const_data_ptr());
  }

  void admit(const Tensor& tensor) {
    TORCH_CHECK(tensor.layout() == at::kStrided, "Tutti: a tensor is ", tensor.layout(),
                ", and has to be dense");
    TORCH_CHECK(dtype_.value_or(tensor.scalar_type()) == tensor.scalar_type(),
                "Tutti: one call has tensors of ", *dtype_, " and of ", tensor.scalar_type());
    dtype_ = tensor.scalar_type();
    run_on(tensor.device());
    held_.push_back(tensor);
  }

  Tensor new_like(const Tensor& tensor) {
    return held_.emplace_back(at::empty(tensor.sizes(), tensor.options()));
  }

  Tensor source(const Tensor& tensor, at::TensorList outputs = {}) {
    admit(tensor);
    const auto shares = [&](const Tensor& output) { return tensor.is_alias_of(output); };
    if (lies_in_a_row(tensor) && !factor_.defined() && std::ranges::none_of(outputs, shares))
      return tensor;
    if (factor_.defined() && factor_.device() == tensor.device()) held_.push_back(factor_);
    input_copies_.push_back({tensor, new_like(tensor), factor_});
    return input_copies_.back().copy;
  }

  Tensor target(const Tensor& tensor) {
    admit(tensor);
    give(tensor);
    if (lies_in_a_row(tensor)) {
      tensor.mutable_data_ptr();  // ends a copy-on-write
      return tensor;
    }
    at::assert_no_internal_overlap(tensor);
    return stand_in_for(tensor);
  }

  Tensor stand_in_for(const Tensor& output) {
    return copies_.emplace_back(output, new_like(output)).second;
  }

  template <class Take>
  void spread(size_t tensors, tutti_buffer_t& buffer, Take take) {
    TORCH_CHECK(std::cmp_equal(tensors, ranks_), "Tutti: a list has ", tensors,
                " tensors, and the group has ", ranks_, " ranks");
    int64_t* const counts = numbers_.emplace_back(2 * ranks_).data();
    int64_t* const places = counts + ranks_;
    void* lowest = nullptr;
    for (int rank = 0; rank < ranks_; ++rank) {
      point_at(take(rank), buffer);
      counts[rank] = buffer.count;
      places[rank] = reinterpret_cast<intptr_t>(buffer.data);
      if (buffer.count > 0 && (!lowest || std::less{}(buffer.data, lowest))) lowest = buffer.data;
    }
    const auto size = static_cast<int64_t>(tutti_type_size(buffer.type));
    for (int rank = 0; rank < ranks_; ++rank)
      places[rank] = (places[rank] - reinterpret_cast<intptr_t>(lowest)) / size;
    buffer = {lowest, 0, counts, places, buffer.type, buffer.memory};
  }

  int ranks_;
  std::optional<at::Device> device_;
  c10::SmallVector<tutti_call_t, 1> calls_;
  std::vector<std::vector<int64_t>> numbers_;  // that the calls point to
  c10::SmallVector<Tensor, 2> held_;
  struct InputCopy {
    Tensor tensor, copy, factor;
  };
  std::vector<InputCopy> input_copies_;
  std::vector<std::pair<Tensor, Tensor>> copies_;  // of outputs
  Tensors results_;

  // Of the latest call.
  std::optional<at::ScalarType> dtype_;
  Tensor factor_;
};

}  // namespace tutti_torch
