// Launches the send/recv kernel: on the caller's thread for ops on a stream, and from `flush` for
// the others. One launch serves the FIFOs in device memory and those on the host.
#include <array>
#include <atomic>
#include <mutex>

#include "tl/cuda/channel.h"
#include "tl/cuda/kernel_launcher.h"
#include "tl/cuda/kernels.h"
#include "tl/cuda/p2p/fifos.h"
#include "tl/cuda/p2p/plan.h"

namespace tutti::cuda_tl {
namespace {

using KernelOps = std::span<const P2pOp* const>;

class KernelP2p final : public P2pTransport {
 public:
  explicit KernelP2p(const TeamView& team) : team_(team), context_(gpu().ordinal()) {}

  Task connect(const Pair& pair) override {
    return fifos_.connect(pair, pair.algorithm == "host_window");
  }

  void launch(KernelOps ops, const P2pLaunch& launch) override {
    start(ops, launch, {.may_wait = launch.may_wait});
  }

  // Only a kernel can tell whether the wait is for the peer, so `take_outcome` looks after that
  // deadline.
  Task run(const P2pOp& op) override {
    const Listed listed(*this, op);
    co_await behind_own_work([&] { return !listed.active.op; },
                             [&]() -> uint64_t { return listed.active.moves; });
  }

  // Ops with no stream share one kernel at a time, which does not wait. So any number of them take
  // one grid, and none keeps the process's cudaFree waiting for a peer.
  void flush() override {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || (!running_.empty() && !finished_->reached())) return;
    for (const int index : running_)
      take_outcome(active_[index], team_.device.status().outcomes[index]);
    running_.clear();

    std::array<const P2pOp*, kMaxP2pOps> ops{};
    size_t messages = 0;
    ++launches_;  // where they do not all fit, each is first in turn
    for (int i = 0; i < kMaxP2pOps; ++i) {
      const int index = static_cast<int>((launches_ + i) % kMaxP2pOps);
      const P2pOp* op = active_[index].op;
      if (!op || messages + op->messages.size() > kMaxDeviceMessages) continue;
      messages += op->messages.size();
      ops[running_.size()] = op;
      running_.push_back(index);
    }
    if (running_.empty()) return;
    start({ops.data(), running_.size()}, {gpu().stream(), {}, nullptr, false},
          {.tells_host = true});
    finished_->record(gpu().stream());
    launched_at_ = Clock::now();
  }

 private:
  // For one peer and direction.
  struct ActiveOp {
    std::atomic<const P2pOp*> op = nullptr;
    std::atomic<uint64_t> moves = 0;
    WaitTimer wait_timer;
    TimedWait idle;  // the launches in a row that found no sign of the peer
  };

  // Has an op pumped until it ends, or until a failure ends its task.
  struct Listed {
    Listed(KernelP2p& p2p, const P2pOp& op)
        : mutex(p2p.mutex_),
          active(p2p.active_[op_index(p2p.fifos_.plans()[op.peer].fifo, op.sends)]) {
      active.op = &op;
    }
    Listed(Listed&&) = delete;
    ~Listed() {
      if (!active.op) return;
      const std::scoped_lock lock(mutex);
      active.op = nullptr;
    }

    std::mutex& mutex;
    ActiveOp& active;
  };

  // As in an ArrivalTimer, the time counts only while a caller polls.
  void account_wait(ActiveOp& active, const P2pOp* op, bool is_idle) const {
    TimedWait& idle = active.idle;
    if (is_idle && !ProgressThread::runs_this()) {
      const Clock::time_point now = Clock::now();
      idle = {now, idle.length + (now - (idle.length.count() > 0 ? idle.ended : launched_at_))};
      return;
    }
    if (op && !is_idle && idle.length >= kShortestWait)
      team_.status.note_wait(op->label, op->peer, idle);
    idle = {};
  }

  void take_outcome(ActiveOp& active, DeviceStatus::Outcome& reported) const {
    const auto [moved, awaits_turn, awaits_peer] = std::exchange(reported, {});
    const P2pOp* const op = active.op;
    account_wait(active, op, op && awaits_peer > 0 && moved + awaits_turn == 0);
    if (!op || awaits_turn + awaits_peer == 0) {
      active.wait_timer.reset();
      active.op = nullptr;
    } else if (moved + awaits_turn > 0) {
      active.wait_timer.reset();
      active.moves += moved;
    } else if (const auto waited = active.wait_timer.due()) {
      team_.status.check_wait(op->label, op->peer, *waited);
    }
  }

  Gpu& gpu() const { return team_.device.p2p_gpu(); }

  template <size_t kIndex = 0>
  void start(KernelOps ops, const P2pLaunch& launch, P2pArgs args) const {
    if constexpr (kIndex + 1 < std::size(kP2pCapacities)) {
      size_t messages = 0;
      for (const P2pOp* op : ops) messages += op->messages.size();
      if (messages > kP2pCapacities[kIndex]) return start<kIndex + 1>(ops, launch, args);
    }
    args.state = fifos_.state();
    args.device_status = team_.device.status_on_device();
    const bool captured = ops.front()->ticket == 0;
    if (captured) team_.device.abort_polling().note_captured_kernel();
    args.polls_abort = team_.device.abort_polling().of_message(captured) || team_.status.failed();
    P2pParameter<kP2pCapacities[kIndex]> all{args};
    const int stripes = list_ops(ops, fifos_.plans(), all.args, all.ops, all.messages);
    const auto launch_in = [&](int room, bool is_gate) {
      const auto blocks = static_cast<uint32_t>(deal_stripes(all.args, stripes, room));
      all.args.is_gate = is_gate;
      void* argument = &all;
      launcher_.launch(p2p_kernel(kIndex), {blocks, kMaxThreads}, &argument, launch.stream);
    };
    if (!args.may_wait) return launch_in(stripes, false);
    // A message must not wait behind another team's work, so it takes a block in any case.
    const int wide = std::max(1, launcher_.lease(launch.end, launch.context, captured, stripes));
    const int narrow = launcher_.lease_ungated(launch.end, launch.context, captured, wide);
    const auto blocks_in = [&](int room) { return deal_stripes(all.args, stripes, room); };
    const bool has_gate = narrow < wide && repays_gate(ops, blocks_in(narrow), blocks_in(wide));
    launch_in(narrow, has_gate);
    if (has_gate) launch_in(wide, false);
  }

  const TeamView& team_;
  PrimaryContext context_;
  KernelLauncher launcher_{team_, context_};
  Fifos fifos_{team_, context_, launcher_};
  std::array<ActiveOp, kMaxP2pOps> active_;

  std::mutex mutex_;
  std::unique_ptr<Event> finished_ = gpu().event();
  std::vector<int> running_;  // the entries of `active_` in the latest kernel
  size_t launches_ = 0;
  Clock::time_point launched_at_;
};

}  // namespace

std::unique_ptr<P2pTransport> make_p2p(const TeamView& team) {
  return std::make_unique<KernelP2p>(team);
}

}  // namespace tutti::cuda_tl
