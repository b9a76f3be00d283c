// PyTorch's flight recorder. As under the nccl backend there is an instance of its class for this
// backend's calls, which all groups share. It has no thread: each call retires the earlier ones
// that have ended, and so does a dump.
#pragma once

#include <tutti/tutti.h>

#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <torch/csrc/distributed/c10d/FlightRecorderDetail.hpp>

#include "op.h"
#include "trace.h"

template <>  // NOLINTNEXTLINE(readability-identifier-naming)
inline float c10d::getDurationFromEvent(tutti_torch::Milestone& start,
                                        tutti_torch::Milestone& end) {
  return start.milliseconds_until(end);
}

namespace tutti_torch {

class Recorder {
 public:
  // A group's CPU calls or its CUDA calls, which the recorder takes for two groups.
  struct Sequence {
    const void* owner;  // what tells of its failure
    std::tuple<std::string, std::string> name;
    std::vector<uint64_t> global_ranks;
    int rank;

    size_t id = 0;  // from its first entry on
    size_t collectives = 0;
    size_t messages = 0;
    size_t entries = 0;
    std::shared_ptr<c10d::ProcessGroupStatus> status = std::make_shared<c10d::ProcessGroupStatus>();
  };

  // Never freed, as it holds Python's frames and CUDA's events.
  static Recorder& instance() {
    static auto* const only = new Recorder;
    return *only;
  }

  // An entry can double the cost of a small call, so it is off unless asked for.
  static bool is_wanted() {
    return c10d::getCvarInt({"TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"}, 0) > 0;
  }

  // One launch, with an entry for each op.
  void add(Sequence& sequence, const std::vector<Op>& ops, bool has_messages, Timeout timeout,
           const std::shared_ptr<Trace>& trace) {
    std::unique_lock lock(mutex_);
    if (sequence.id == 0) introduce(sequence);
    ++(has_messages ? sequence.messages : sequence.collectives);
    const size_t collectives = sequence.collectives;
    const size_t messages = sequence.messages;
    size_t op_id = std::exchange(sequence.entries, sequence.entries + ops.size());
    const int64_t number = has_messages ? -1 : static_cast<int64_t>(collectives);
    if (!has_messages) sequence.status->lastEnqueuedSeq = number;
    for (const Op& op : ops) {
      lock.unlock();  // the stack is taken under the GIL
      const Ring::TraceIdentifier id = Ring::get()->recordWithResetEnabled(
          sequence.id, sequence.name, collectives, messages, ++op_id, name_of(op, sequence.rank),
          op.inputs, op.outputs, &trace->started, &trace->ended, timeout, sequence.status,
          has_messages);
      lock.lock();
      open_.push_back({id, trace, sequence.owner, sequence.status, number});
    }
    const std::unique_lock not_dumping(dumping_, std::try_to_lock);
    // An entry that the ring has overwritten is no longer looked at.
    while (not_dumping && !open_.empty() &&
           (has_ended(open_.front()) || open_.size() > Ring::get()->max_entries_)) {
      retire(open_.front());
      open_.pop_front();
    }
  }

  // A pickle. Not under the GIL.
  std::string dump(bool with_stacks, bool only_active) {
    const std::scoped_lock lock(dumping_);
    retire_ended(nullptr);
    return Ring::get()->dump(std::nullopt, true, with_stacks, only_active);
  }

  // Writes the dump where PyTorch's settings say. Another thread does, because CUDA may not answer
  // and the GIL, which the stacks need, may not come.
  void on_failure(const void* owner) {
    if (global_rank_ < 0) return;
    std::packaged_task<void()> write([this, owner] {
      const std::scoped_lock lock(dumping_);
      retire_ended(owner);
      c10d::DebugInfoWriter& writer = c10d::DebugInfoWriter::getWriter(global_rank_);
      writer.write(Ring::get()->dump(std::nullopt, true, false, false));
      if (has_python_) writer.write(Ring::get()->dump(std::nullopt, true, true, false));
    });
    const std::future<void> written = write.get_future();
    std::thread(std::move(write)).detach();
    written.wait_for(std::chrono::seconds(3));
  }

  // Before Python ends, which a thread that then asks for the GIL does not survive.
  void leave_python() {
    has_python_ = false;
    if (dumping_.try_lock_for(std::chrono::seconds(3))) dumping_.unlock();
  }

 private:
  using Ring = c10d::FlightRecorder<Milestone>;

  struct Open {
    Ring::TraceIdentifier id;
    std::shared_ptr<Trace> trace;  // the entry points into it
    const void* owner;
    std::shared_ptr<c10d::ProcessGroupStatus> status;
    int64_t collective;
  };

  void introduce(Sequence& sequence) {
    sequence.id = ++sequences_;
    Ring::get()->record_pg_ranks(sequence.name, sequence.global_ranks);
    Ring::get()->record_accelerator_version(c10::str("Tutti ", tutti_version()));
    global_rank_ = static_cast<int>(sequence.global_ranks[sequence.rank]);
  }

  // torchfrtrace refuses a prefix that it does not know.
  static std::string name_of(const Op& op, int rank) {
    if (!op.is_message()) return c10::str("nccl:", op.kind->entry_name);
    const bool sends = op.kind == &ops::kSend;
    return c10::str(sends ? "nccl:send " : "nccl:recv ", rank, sends ? "->" : "<-", op.peer);
  }

  static bool has_ended(const Open& open) {
    return open.trace->ended.is_spoilt() || open.trace->ended.query();
  }

  static void retire(const Open& open) {
    Ring::get()->retire_id(open.id.id, open.id.reset_epoch, open.trace->is_timed);
    if (open.trace->ended.is_spoilt()) return;
    open.status->lastCompletedSeq = std::max(open.status->lastCompletedSeq, open.collective);
  }

  // Those of `failed` that have not ended never will.
  void retire_ended(const void* failed) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(open_, [&](const Open& each) {
      if (!has_ended(each)) {
        if (each.owner != failed) return false;
        each.trace->ended.spoil();
      }
      retire(each);
      return true;
    });
  }

  // A dump asks the milestones outside the ring's lock, so none is freed meanwhile.
  std::timed_mutex dumping_;
  std::mutex mutex_;  // for the next two, and the sequences
  std::deque<Open> open_;
  size_t sequences_ = 0;
  std::atomic<int> global_rank_ = -1;
  std::atomic<bool> has_python_ = true;
};

}  // namespace tutti_torch
