// Connects the mailrooms of two ranks, and launches the kernel that moves their messages.
#include <array>
#include <atomic>
#include <mutex>

#include "core/request.h"
#include "memory/cuda_sharing.h"
#include "tl/cuda/channel.h"
#include "tl/cuda/kernels.h"
#include "tl/cuda/launcher.h"
#include "tl/cuda/plan.h"
#include "tl/cuda/probe.h"

namespace tutti::cuda_tl {
namespace {

using Legs = std::span<const Leg* const>;

class KernelCarrier final : public Carrier {
 public:
  explicit KernelCarrier(TeamContext& team) : team_(team), context_(gpu().ordinal()) {}
  ~KernelCarrier() override {
    const auto scope = context_.enter();
    mappings_ = {};
    own_.reset();
  }

  // By descriptor alone: a receiver frees slots in the mailroom of a sender that may have left.
  Task connect(const Pair& pair) override {
    const Parcel mine = attempt([&] { return offer(*pair.facts.gpus); });
    co_await until(kOwnWork, [&] { return mine.failed || cleared_->reached(); });
    Parcel theirs;
    co_await pair.swap(mine, theirs);
    const Parcel mapped = attempt([&] {
      const auto scope = context_.enter();
      const auto [room, stripes] = theirs.as<Terms>();
      mappings_[pair.peer] =
          map_offer(room, theirs.received_descriptor(), context_.device(), false);
      plans_[pair.peer] =
          plan_leg(team_.size, pair.peer, std::min(stripes, mine.as<Terms>().stripes),
                   static_cast<Mailroom*>(mappings_[pair.peer].get()));
    });
    co_await pair.swap(mapped, theirs);

    ProbeLinks links{.rank = team_.rank};
    links.probes[team_.rank] = &static_cast<Mailroom*>(own_.get())->probes;
    links.probes[pair.peer] = &plans_[pair.peer].theirs->probes;
    std::unique_ptr<Marker> probed;
    for (const ProbeStep step : kProbeSteps) {
      const Parcel outcome = attempt([&] {
        const auto scope = context_.enter();
        probe(step, gpu(), links);
        if (!probed) probed = gpu().marker();
        probed->set(gpu().stream());
      });
      co_await until(kOwnWork, [&] { return outcome.failed || probed->reached(); });
      co_await pair.swap(outcome, theirs);
    }
  }

  void launch(Legs legs, tutti_stream_t stream, bool may_wait) override {
    start(legs, stream, {.may_wait = may_wait});
  }

  // Only a kernel can tell whether the wait is for the peer, so `land` looks after that deadline.
  Task carry(const Leg& leg) override {
    const Listed listed(*this, leg);
    co_await behind_own_work([&] { return !listed.way.leg; },
                             [&]() -> uint64_t { return listed.way.moves; });
  }

  // Legs with no stream share one kernel at a time, which does not wait. So any number of them take
  // one grid, and none keeps the process's cudaFree waiting for a peer.
  void pump() override {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || (!flying_.empty() && !landed_->reached())) return;
    for (const int way : flying_) land(ways_[way], team_.timeline.signals().outcomes[way]);
    flying_.clear();

    std::array<const Leg*, kMostLegs> legs{};
    size_t messages = 0;
    ++turns_;  // where they do not all fit, each is first in turn
    for (int i = 0; i < kMostLegs; ++i) {
      const int way = static_cast<int>((turns_ + i) % kMostLegs);
      const Leg* leg = ways_[way].leg;
      if (!leg || messages + leg->messages.size() > kMostDeviceMessages) continue;
      messages += leg->messages.size();
      legs[flying_.size()] = leg;
      flying_.push_back(way);
    }
    if (flying_.empty()) return;
    start({legs.data(), flying_.size()}, gpu().stream(), {.tells_host = true});
    landed_->set(gpu().stream());
  }

 private:
  struct Terms {
    Offer room;
    int stripes;
  };

  // One peer and direction.
  struct Way {
    std::atomic<const Leg*> leg = nullptr;
    std::atomic<uint64_t> moves = 0;
    Patience patience;
  };

  // Has a leg pumped until it ends, or until a failure ends its task.
  struct Listed {
    Listed(KernelCarrier& carrier, const Leg& leg)
        : mutex(carrier.mutex_), way(carrier.ways_[way_index(leg.peer, leg.sends)]) {
      way.leg = &leg;
    }
    Listed(const Listed&) = delete;
    Listed& operator=(const Listed&) = delete;
    ~Listed() {
      if (!way.leg) return;
      const std::scoped_lock lock(mutex);
      way.leg = nullptr;
    }

    std::mutex& mutex;
    Way& way;
  };

  void land(Way& way, Signals::Outcome& reported) const {
    const auto [moved, awaits_turn, awaits_peer] = std::exchange(reported, {});
    const Leg* const leg = way.leg;
    if (!leg || awaits_turn + awaits_peer == 0) {
      way.patience.reset();
      way.leg = nullptr;
    } else if (moved + awaits_turn > 0) {
      way.patience.reset();
      way.moves += moved;
    } else if (const auto waited = way.patience.due()) {
      team_.health.check_wait(leg->label, leg->peer, *waited);
    }
  }

  Gpu& gpu() const { return *team_.message_gpu; }

  Parcel offer(const GpuLayout& gpus) {
    const std::scoped_lock lock(mutex_);
    const auto scope = context_.enter();
    // The two know nothing of the other ranks' GPUs.
    const int blocks = launcher_.load(gpus, gpus.most_on_one_gpu > 1 ? team_.size : 1);
    if (!own_) {
      DeviceMemory room =
          allocate_shareable(Sharing::descriptor, context_.device(), sizeof(Mailroom));
      check(cudaMemsetAsync(room.get(), 0, offsetof(Mailroom, slots), gpu().stream()),
            "clear the mailroom");
      landed_ = gpu().marker();
      cleared_ = gpu().marker();
      cleared_->set(gpu().stream());
      own_ = std::move(room);
      std::atomic_ref(team_.timeline.signals().failed_words[1]) =
          &static_cast<Mailroom*>(own_.get())->failed;
    }
    Descriptor descriptor;
    // A send and a receive on two streams then take what one collective does.
    Parcel parcel =
        Parcel::of(Terms{offer_range(context_.device(), own_.get(), sizeof(Mailroom), descriptor),
                         std::clamp(blocks / 2, 1, kMostStripes)});
    parcel.descriptor = std::move(descriptor);
    return parcel;
  }

  template <size_t kSize = 0>
  void start(Legs legs, tutti_stream_t stream, Round round) const {
    if constexpr (kSize + 1 < std::size(kRoundSizes)) {
      size_t messages = 0;
      for (const Leg* leg : legs) messages += leg->messages.size();
      if (messages > kRoundSizes[kSize]) return start<kSize + 1>(legs, stream, round);
    }
    round.own = static_cast<Mailroom*>(own_.get());
    round.signals = team_.timeline.signals_on_device();
    round.rank = team_.rank;
    const bool captured = legs.front()->ticket == 0;
    if (captured) team_.doubts.note_captured_kernel();
    round.doubtful = team_.doubts.of_message(captured) || team_.health.failed();
    RoundOf<kRoundSizes[kSize]> all{round};
    const int stripes = plan_round(legs, plans_, all.round, all.legs, all.messages);
    const Request& request = *legs.front()->request;
    const int room = round.may_wait
                         ? launcher_.lease(request.end, captured ? 0 : gpu().stream_id(stream),
                                           request.context, captured, stripes)
                         : stripes;
    // A message must not wait behind another team's work, so it takes a block in any case.
    const int blocks = deal_stripes(all.round, stripes, std::max(room, 1));
    void* argument = &all;
    launcher_.launch(message_kernel(kSize), {static_cast<uint32_t>(blocks), kMostThreads},
                     &argument, stream);
  }

  TeamContext& team_;
  PrimaryContext context_;
  Launcher launcher_{team_, context_};
  std::array<DeviceMemory, kMostGpuRanks> mappings_;
  std::array<KernelLeg, kMostGpuRanks> plans_{};
  std::array<Way, kMostLegs> ways_;

  std::mutex mutex_;
  DeviceMemory own_;
  std::unique_ptr<Marker> cleared_;
  std::unique_ptr<Marker> landed_;
  std::vector<int> flying_;  // the ways in the latest kernel
  size_t turns_ = 0;
};

}  // namespace

std::unique_ptr<Carrier> make_carrier(TeamContext& team) {
  return std::make_unique<KernelCarrier>(team);
}

}  // namespace tutti::cuda_tl
