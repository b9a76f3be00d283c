// Connects the P2pBuffers of two ranks, and launches the send/recv kernel: on the caller's thread
// for ops on a stream, and from `flush` for the others.
#include <array>
#include <atomic>
#include <mutex>

#include "memory/cuda_sharing.h"
#include "tl/cuda/channel.h"
#include "tl/cuda/kernel_launcher.h"
#include "tl/cuda/kernels.h"
#include "tl/cuda/p2p/plan.h"
#include "tl/cuda/setup/probe.h"

namespace tutti::cuda_tl {
namespace {

using KernelOps = std::span<const P2pOp* const>;

class KernelP2p final : public P2pTransport {
 public:
  explicit KernelP2p(const TeamView& team) : team_(team), context_(gpu().ordinal()) {}
  ~KernelP2p() override {
    const auto scope = context_.enter();
    mappings_ = {};
    own_.reset();
  }

  // By descriptor alone: a receiver frees slots in the P2pBuffers of a sender that may have left.
  Task connect(const Pair& pair) override {
    const OobMessage mine = attempt([&] { return offer(*pair.facts.gpus); });
    co_await until(kOwnWork, [&] { return mine.failed || cleared_->reached(); });
    OobMessage theirs;
    co_await pair.swap(mine, theirs);
    const OobMessage mapped = attempt([&] {
      const auto scope = context_.enter();
      const auto [handle, stripes] = theirs.as<Terms>();
      mappings_[pair.peer] =
          map_offer(handle, theirs.received_descriptor(), context_.device(), false);
      plans_[pair.peer] =
          plan_op(team_.info.size, pair.peer, std::min(stripes, mine.as<Terms>().stripes),
                  static_cast<P2pBuffers*>(mappings_[pair.peer].get()));
    });
    co_await pair.swap(mapped, theirs);

    ProbeArgs links{.rank = team_.info.rank};
    links.probes[team_.info.rank] = &static_cast<P2pBuffers*>(own_.get())->probes;
    links.probes[pair.peer] = &plans_[pair.peer].theirs->probes;
    std::unique_ptr<Event> probed;
    for (const ProbeStep step : kProbeSteps) {
      const OobMessage outcome = attempt([&] {
        const auto scope = context_.enter();
        probe(step, gpu(), links);
        if (!probed) probed = gpu().event();
        probed->record(gpu().stream());
      });
      co_await until(kOwnWork, [&] { return outcome.failed || probed->reached(); });
      co_await pair.swap(outcome, theirs);
    }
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
  }

 private:
  struct Terms {
    IpcHandle handle;
    int stripes;
  };

  // For one peer and direction.
  struct ActiveOp {
    std::atomic<const P2pOp*> op = nullptr;
    std::atomic<uint64_t> moves = 0;
    WaitTimer wait_timer;
  };

  // Has an op pumped until it ends, or until a failure ends its task.
  struct Listed {
    Listed(KernelP2p& p2p, const P2pOp& op)
        : mutex(p2p.mutex_), active(p2p.active_[op_index(op.peer, op.sends)]) {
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

  void take_outcome(ActiveOp& active, DeviceStatus::Outcome& reported) const {
    const auto [moved, awaits_turn, awaits_peer] = std::exchange(reported, {});
    const P2pOp* const op = active.op;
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

  OobMessage offer(const GpuLayout& gpus) {
    const std::scoped_lock lock(mutex_);
    const auto scope = context_.enter();
    // The two know nothing of the other ranks' GPUs.
    const int blocks = launcher_.load(gpus, gpus.max_on_one_gpu > 1 ? team_.info.size : 1);
    if (!own_) {
      DeviceMemory buffers =
          allocate_shareable(Sharing::descriptor, context_.device(), sizeof(P2pBuffers));
      check(cudaMemsetAsync(buffers.get(), 0, offsetof(P2pBuffers, slots), gpu().stream()),
            "clear the buffers for send/recv");
      finished_ = gpu().event();
      cleared_ = gpu().event();
      cleared_->record(gpu().stream());
      own_ = std::move(buffers);
      std::atomic_ref(team_.device.status().failed_words[1]) =
          &static_cast<P2pBuffers*>(own_.get())->failed;
    }
    Descriptor descriptor;
    // A send and a receive on two streams then take what one collective does.
    OobMessage offered = OobMessage::of(
        Terms{offer_range(context_.device(), own_.get(), sizeof(P2pBuffers), descriptor),
              std::clamp(blocks / 2, 1, kMaxStripes)});
    offered.descriptor = std::move(descriptor);
    return offered;
  }

  template <size_t kIndex = 0>
  void start(KernelOps ops, const P2pLaunch& launch, P2pArgs args) const {
    if constexpr (kIndex + 1 < std::size(kP2pCapacities)) {
      size_t messages = 0;
      for (const P2pOp* op : ops) messages += op->messages.size();
      if (messages > kP2pCapacities[kIndex]) return start<kIndex + 1>(ops, launch, args);
    }
    args.own = static_cast<P2pBuffers*>(own_.get());
    args.device_status = team_.device.status_on_device();
    args.rank = team_.info.rank;
    const bool captured = ops.front()->ticket == 0;
    if (captured) team_.device.abort_polling().note_captured_kernel();
    args.polls_abort = team_.device.abort_polling().of_message(captured) || team_.status.failed();
    P2pParameter<kP2pCapacities[kIndex]> all{args};
    const int stripes = list_ops(ops, plans_, all.args, all.ops, all.messages);
    const int room =
        args.may_wait ? launcher_.lease(launch.end, launch.context, captured, stripes) : stripes;
    // A message must not wait behind another team's work, so it takes a block in any case.
    const int blocks = deal_stripes(all.args, stripes, std::max(room, 1));
    void* argument = &all;
    launcher_.launch(p2p_kernel(kIndex), {static_cast<uint32_t>(blocks), kMaxThreads}, &argument,
                     launch.stream);
  }

  const TeamView& team_;
  PrimaryContext context_;
  KernelLauncher launcher_{team_, context_};
  std::array<DeviceMemory, kMaxGpuRanks> mappings_;
  std::array<KernelOp, kMaxGpuRanks> plans_{};
  std::array<ActiveOp, kMaxP2pOps> active_;

  std::mutex mutex_;
  DeviceMemory own_;
  std::unique_ptr<Event> cleared_;
  std::unique_ptr<Event> finished_;
  std::vector<int> running_;  // the entries of `active_` in the latest kernel
  size_t launches_ = 0;
};

}  // namespace

std::unique_ptr<P2pTransport> make_p2p(const TeamView& team) {
  return std::make_unique<KernelP2p>(team);
}

}  // namespace tutti::cuda_tl
