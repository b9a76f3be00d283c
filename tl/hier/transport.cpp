// Two levels: within each node, and across nodes. It moves no bytes itself.
//
// A call is a pipeline. In turn t a node finishes chunk t - 2 and begins chunk t, while the rails
// carry chunk t - 1.
#include <optional>

#include "core/route/sub_team.h"
#include "core/transport/epilogue.h"
#include "core/transport/own_nics.h"
#include "tl/hier/plan.h"
#include "tl/list.h"

namespace tutti {
namespace hier {
namespace {

constexpr size_t kHostPiece = 512 * kKiB;
constexpr size_t kDevicePiece = 2 * kMiB;

// Those that two levels compute as one would, but for the order.
constexpr ReduceSet kHostReductions = ReduceSet::of([](tutti_type_t type) {
  const bool rounds_once = is_integer(type) || kTypeSizes[type] >= sizeof(float);
  return rounds_once ? ~set_of(TUTTI_AVG) : set_of(TUTTI_MIN, TUTTI_MAX);
});

// On a GPU, 16-bit floats are worth a second rounding.
constexpr ReduceSet kDeviceReductions = ReduceSet::of([](tutti_type_t type) {
  return is_integer(type) || kTypeSizes[type] == 1 ? kHostReductions.ops[type] : kAllOps;
});

class Levels final : public Channel {
 public:
  Levels(const TeamView& team, tutti_memory_t memory, std::span<const int> nics)
      : team_(team),
        on_host_(memory == TUTTI_MEMORY_HOST),
        plan_(team.info.facts, team.info.rank, on_host_ ? kHostPiece : kDevicePiece, nics),
        node_(team, plan_.node(), "node", memory) {
    if (!plan_.rail().empty()) rail_.emplace(team, plan_.rail(), "rail", memory);
    team.info.debug("its rail on {} memory is [{}]", name_of(memory), join(plan_.rail(), ", "));
  }

  // A sub-team that fails still lets its ranks set up their other one, for which others wait.
  Task open() {
    ReduceSet within = on_host_ ? kHostReductions : kDeviceReductions;
    ReduceSet across = within;
    OobMessage mine = attempt([&] { reserve(); });
    const std::string_view step = on_host_ ? "two levels on the host" : "two levels on GPUs";
    co_await team_.oob.agree(step, mine);
    co_await open_level(node_, plan_.node_collectives(), within, mine);
    if (rail_) {
      co_await open_level(*rail_, Plan::rail_collectives(), across, mine);
    }
    if (!mine.failed) mine = OobMessage::of(Plan::reductions_from(within, across));
    std::vector<OobMessage> all;
    co_await team_.oob.gather(step, mine, all);
    for (const OobMessage& each : all) reductions_ = reductions_ & each.as<ReduceSet>();
  }

  Task run(const Exchange& call) {
    plan_.begin(call, scratch());
    for (size_t turn = 0; turn < plan_.chunks() + 2; ++turn) {
      Task both = together(run_within(turn), run_phase(Phase::across, turn - 1));
      co_await both;
    }
  }

  // A graph gets one chain: its branches might share a hardware queue, in an order that differs
  // between ranks.
  void enqueue(const Exchange& call, const Launch& launch) {
    plan_.begin(call, scratch());
    const bool forks = rail_ && plan_.chunks() > 1 && launch.ticket != 0;
    Launch aside = launch;
    if (forks) aside.stream = rail_->gpu().stream();
    for (size_t turn = 0; turn < plan_.chunks() + 2; ++turn) {
      const bool aside_now = forks && turn - 1 < plan_.chunks();
      if (aside_now) order(launch.stream, aside.stream);
      team_.status.fail_on_error([&] {
        enqueue_phase(Phase::across, turn - 1, aside);
        enqueue_phase(Phase::outward, turn - 2, launch);
        enqueue_phase(Phase::inward, turn, launch);
      });
      if (aside_now) order(aside.stream, launch.stream);
      if (team_.status.failed()) break;
    }
    queue_epilogue(team_, launch.stream, call);
  }

  Urgency progress() override {
    return std::max(node_.progress(), rail_ ? rail_->progress() : Urgency::nothing);
  }

  void release_streams() override {
    node_.release_streams();
    if (rail_) rail_->release_streams();
  }

  Task close() override {
    co_await node_.close();
    if (rail_) {
      co_await rail_->close();
    }
  }

  ReduceSet reductions() const override { return reductions_; }
  std::string statistics() const override {
    return node_.statistics() + (rail_ ? rail_->statistics() : "");
  }

 private:
  static Task open_level(SubTeam& level, EnumSet collectives, ReduceSet& reductions,
                         OobMessage& outcome) {
    try {
      co_await level.open(collectives, reductions);
    } catch (const SetUpFailed& failure) {
      if (!outcome.failed) outcome = {.body = failure.what(), .failed = true};
    }
  }

  void reserve() {
    if (on_host_) {
      scratch_ = map_pages(kScratchBytes);
    } else {
      scratch_ = team_.device.allocate_scratch(kScratchBytes);
      event_ = team_.device.gpu().event();
    }
  }
  std::byte* scratch() const { return static_cast<std::byte*>(scratch_.get()); }

  SubTeam& level_of(Phase phase) { return phase == Phase::across ? *rail_ : node_; }
  Exchange& step_of(Phase phase) { return steps_[phase == Phase::across ? 1 : 0]; }
  // In the first turns, `chunk` has wrapped round.
  int steps(Phase phase, size_t chunk) const {
    return chunk < plan_.chunks() ? plan_.steps(phase) : 0;
  }

  Task run_phase(Phase phase, size_t chunk) {
    for (int i = 0; i < steps(phase, chunk); ++i) {
      if (!plan_.describe(phase, chunk, i, step_of(phase))) continue;
      co_await level_of(phase).run(step_of(phase));
    }
  }

  Task run_within(size_t turn) {
    co_await run_phase(Phase::outward, turn - 2);
    co_await run_phase(Phase::inward, turn);
  }

  void enqueue_phase(Phase phase, size_t chunk, const Launch& launch) {
    for (int i = 0; i < steps(phase, chunk); ++i) {
      if (plan_.describe(phase, chunk, i, step_of(phase)))
        level_of(phase).enqueue(step_of(phase), launch);
    }
  }

  void order(tutti_stream_t earlier, tutti_stream_t later) {
    event_->record(earlier);
    event_->make_wait(later);
  }

  const TeamView& team_;
  bool on_host_;
  Plan plan_;
  std::shared_ptr<void> scratch_;
  std::unique_ptr<Event> event_;
  SubTeam node_;
  std::optional<SubTeam> rail_;
  ReduceSet reductions_ = kAllReductions;
  Exchange steps_[2];
};

template <tutti_memory_t kMemory>
Task open_levels(const TeamView& team, std::unique_ptr<Channel>& channel) {
  std::vector<int> nics;
  if (kMemory != TUTTI_MEMORY_HOST) {
    const OobMessage mine = attempt([&] { return OobMessage::of(own_nics(team).place); });
    std::vector<OobMessage> all;
    co_await team.oob.gather("its NIC", mine, all);
    for (const OobMessage& each : all) nics.push_back(each.as<int>());
  }
  channel = std::make_unique<Levels>(team, kMemory, nics);
  co_await static_cast<Levels&>(*channel).open();
}

Task run_levels(Channel& channel, const Exchange& call) {
  return static_cast<Levels&>(channel).run(call);
}

void enqueue_levels(Channel& channel, const Exchange& call, const Launch& launch) {
  static_cast<Levels&>(channel).enqueue(call, launch);
}

std::string has_two_levels(const TeamFacts& facts) {
  if (facts.nodes == 1) return "the ranks are on one node";
  return facts.nodes == facts.size ? "each rank has a node to itself" : "";
}

// docs/reference/hier.md gives the reasons for the defaults.
constexpr Algorithm kHierAlgorithms[] = {
    {.traits = {.name = "rails",
                .collectives = kCollectives,
                .memories = kHostMemory,
                .tune =
                    "allreduce,barrier,bcast:40#allgather:256k-inf:40#reduce_scatter:32k-inf:40",
                .reproducible = false},
     .open = open_levels<TUTTI_MEMORY_HOST>,
     .run = run_levels,
     .reductions = kHostReductions},
    {.traits = {.name = "rails",
                .collectives = kCollectives,
                .memories = kDeviceMemory,
                .tune = "40#[33-inf]:allgather:0-256k:0#[33-inf]:reduce_scatter:0-32k:0",
                .needs = has_gpus,
                .reproducible = false},
     .open = open_levels<TUTTI_MEMORY_CUDA>,
     .enqueue = enqueue_levels,
     .reductions = kDeviceReductions},
};

}  // namespace
}  // namespace hier

Transport hier_transport() {
  return {.name = "hier",
          .numbered = "rails",
          .needs = hier::has_two_levels,
          .algorithms = hier::kHierAlgorithms};
}

}  // namespace tutti
