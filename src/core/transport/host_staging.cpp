#include "core/transport/host_staging.h"

#include "core/progress/own_stream.h"
#include "core/transport/host_stage.h"
#include "core/transport/pinned_slots.h"
#include "core/transport/shared_stage.h"
#include "support/arithmetic.h"

namespace tutti {
namespace {

// A call goes in rounds, each of which takes the next piece of every extent. So much is pinned for
// each direction.
constexpr size_t kRoundBytes = 4 * kMiB;
// From blocks of this size on, the copies that a SharedStage saves outweigh its second barrier.
constexpr size_t kSharedFrom = 16 * kKiB;

// They grow with the team as far as the slots allow, so that a ring's pieces do not shrink.
size_t network_round_bytes(int ranks) {
  return std::clamp(std::bit_ceil(ranks * 256 * kKiB), 2 * kMiB, PinnedSlots::kMaxSlotBytes);
}

// Calls `copy(user, staged)` once for each run of pieces that is contiguous on both sides.
template <class Copy>
void for_each_run(std::span<const Extent> user, size_t at, size_t most,
                  std::span<const Extent> staged, int left_out, Copy copy) {
  Extent run;
  std::byte* staged_run = nullptr;
  for (size_t peer = 0; peer < user.size(); ++peer) {
    if (staged[peer].bytes == 0 || (peer > 0 && staged[peer] == staged[peer - 1])) continue;
    if (std::cmp_equal(peer, left_out)) continue;
    if (run.bytes > 0 && (user[peer].data + at != run.data + run.bytes ||
                          staged[peer].data != staged_run + run.bytes)) {
      copy(std::exchange(run, {}), staged_run);
    }
    if (run.bytes == 0) {
      run.data = user[peer].data + at;
      staged_run = staged[peer].data;
    }
    run.bytes += user[peer].slice(at, most).bytes;
  }
  if (run.bytes > 0) copy(run, staged_run);
}

class Staging final : public Channel {
 public:
  enum class Use { on_one_host, for_network, alone };

  Staging(const TeamView& team, std::unique_ptr<Channel> inner, Use use)
      : gpu_(team.device.gpu()),
        status_(team.status),
        rank_(team.info.rank),
        inner_(std::move(inner)),
        overlaps_(use == Use::for_network),
        round_bytes_(overlaps_ ? network_round_bytes(team.info.size) : kRoundBytes),
        block_piece_(round_down(round_bytes_ / team.info.size, kCacheLine)),
        stage_(team.status),
        shared_(team, kRoundBytes) {
    stage_.pin(gpu_);
    if (use == Use::on_one_host) {
      own_ = {stage_.reserve(gpu_, 2 * round_bytes_), 2 * round_bytes_};
      return;
    }
    // After a failure, a copy or a peer may still be at the slots.
    own_ = slots_
               .emplace(team.device, round_bytes_, overlaps_ ? 4 : 2,
                        [this] {
                          const uint64_t ended = stage_.done() + takers_run_;
                          return status_.failed() ? 0 : ended;
                        })
               .reserve();
    pageable_ = map_pages(2 * round_bytes_);
  }

  Task run(RunOnHost on_host, Channel& inner, const Exchange& exchange) {
    return draining(gpu_, run_steps(on_host, inner, exchange));
  }

  // A graph keeps the slots that it has taken.
  void enqueue(RunOnHost on_host, const Exchange& exchange, const Launch& launch) {
    latest_.on_host = on_host;
    latest_.exchange = exchange;
    const Plan& plan = latest_.plan = plan_for(exchange, enqueued_);
    const bool captured = launch.ticket == 0;
    const uint64_t first = stage_.keep(latest_, launch.label, plan.steps(), captured);
    proxy_thread().wake(Urgency::spin);
    const Copies copies{*this, launch.stream, exchange, plan, enqueued_};
    for (size_t step = 0; step < plan.steps(); ++step) {
      copies.before(step);
      const StreamMemOp handoff[] = {stage_.post(captured, first + step), stage_.await(captured),
                                     stage_.clear(captured)};
      if (plan.overlaps()) gpu_.signal(launch.stream, std::span(handoff).first(1));
      copies.during(step);
      gpu_.signal(launch.stream, std::span(handoff).subspan(plan.overlaps() ? 1 : 0));
      copies.after(step);
    }
    if (!plan.has_taken || captured) return;
    const StreamMemOp end{StreamMemOp::write, stage_.done_on_device(), ++takers_enqueued_};
    gpu_.signal(launch.stream, {&end, 1});
  }

  Urgency progress() override {
    const auto task_of = [&](const Kept& kept, size_t step) {
      return run_step(kept.on_host, *inner_, kept.exchange, kept.plan, step, serving_);
    };
    return stage_.progress(task_of, std::bind_front(&Staging::poison_step, this));
  }
  void release_streams() override { stage_.release(std::bind_front(&Staging::poison_step, this)); }

  Task share_stage() { return shared_.open(); }
  Channel& inner() const { return *inner_; }
  Task close() override { return inner_->close(); }
  std::string statistics() const override { return inner_->statistics(); }

 private:
  // Where a call's rounds lie, which is this rank's own business: its peers see the same rounds.
  // A round is one step on the host, unless it lies in pageable memory. Then it passes through
  // `own_` in parts, a step for each, and the first step that uploads also runs the round.
  struct Plan {
    PinnedSlots::Slots slots{};  // down and up, and the same for odd rounds if they overlap
    bool has_taken = false;
    size_t rounds = 1;
    size_t parts_down = 0;
    size_t parts_up = 0;

    bool overlaps() const { return slots[3] != nullptr; }
    bool is_pageable() const { return parts_up > 0; }
    size_t steps_a_round() const { return std::max<size_t>(1, parts_down + parts_up); }
    size_t steps() const { return rounds * steps_a_round(); }
    size_t round_of(size_t step) const { return step / steps_a_round(); }
    bool runs_round(size_t step) const { return step % steps_a_round() == parts_down; }
    bool downloads(size_t step) const { return step % steps_a_round() < parts_down; }
    std::byte* slot(size_t round, bool down) const {
      return slots[(overlaps() ? round % 2 * 2 : 0) + (down ? 0 : 1)];
    }
  };

  struct Kept {
    RunOnHost on_host = nullptr;
    Exchange exchange;
    Plan plan;
  };

  // What a stream does around each step on the host.
  struct Copies {
    Staging& staging;
    tutti_stream_t stream;
    const Exchange& whole;
    const Plan& plan;
    Exchange& part;

    void before(size_t step) const {
      if (plan.is_pageable() ? plan.downloads(step) : !plan.overlaps() || step == 0)
        staging.download(*this, step);
    }
    void during(size_t step) const {
      if (plan.overlaps() && step > 0) staging.upload(*this, step - 1);
      if (plan.overlaps() && step + 1 < plan.rounds) staging.download(*this, step + 1);
    }
    void after(size_t step) const {
      if (plan.overlaps() ? step + 1 == plan.rounds : !plan.downloads(step))
        staging.upload(*this, step);
    }
  };

  // No round is longer than the first. `part` is scratch.
  Plan plan_for(const Exchange& exchange, Exchange& part) {
    const size_t rounds = std::max<size_t>(1, divide_up(exchange.longest(), piece(exchange)));
    const size_t half = own_.bytes / 2;
    const Plan in_own{.slots = {own_.data, own_.data + half}, .rounds = rounds};
    if (!slots_) return in_own;
    Plan paged{.slots = {pageable_.get(), pageable_.get() + round_bytes_}, .rounds = rounds};
    pack_round(exchange, paged, 0, part);
    const size_t down = bounds(part.sends).bytes;
    const size_t up = bounds(part.receives).bytes;
    if (std::max(down, up) <= half) return in_own;
    const PinnedSlots::Slots taken = slots_->take(overlaps_ && rounds > 1 ? 4 : 2);
    if (taken[0]) return {.slots = taken, .has_taken = true, .rounds = rounds};
    paged.parts_down = divide_up(down, own_.bytes);
    paged.parts_up = std::max<size_t>(1, divide_up(up, own_.bytes));
    return paged;
  }

  // The part of a pageable round that a step moves.
  Extent part_of(const Plan& plan, size_t step) const {
    const bool down = plan.downloads(step);
    const size_t index = step % plan.steps_a_round() - (down ? 0 : plan.parts_down);
    return {plan.slot(0, down) + index * own_.bytes, own_.bytes};
  }
  void move_part(const Plan& plan, size_t step) const {
    const Extent part = part_of(plan, step);
    plan.downloads(step) ? copy(part, own_.data) : copy(own_, part.data);
  }

  // The stream keeps a step's download behind the upload before it, so one wait covers both.
  Task run_steps(RunOnHost on_host, Channel& inner, const Exchange& exchange) {
    const Plan plan = plan_for(exchange, running_);
    const Copies copies{*this, gpu_.stream(), exchange, plan, running_};
    for (size_t step = 0; step < plan.steps(); ++step) {
      copies.before(step);
      co_await wait_for_stream(gpu_);
      copies.during(step);
      co_await run_step(on_host, inner, exchange, plan, step, running_);
      copies.after(step);
    }
    co_await wait_for_stream(gpu_);
    takers_run_ += plan.has_taken;
  }

  // In an open-ended call only a pair's headers compare its counts, and they have the piece's. So a
  // piece that has more behind it is padded to a size which no last one has.
  static size_t padding(const Exchange& exchange) {
    return contains(kOpenEnded, exchange.signature.collective) ? kCacheLine : 0;
  }
  size_t piece(const Exchange& exchange) const {
    if (contains(kOneVector, exchange.signature.collective)) return round_bytes_;
    return is_shared(exchange) ? shared_.block_bytes() : block_piece_ - padding(exchange);
  }

  // The same on all ranks whose calls match.
  bool is_shared(const Exchange& exchange) const {
    return shared_.data() && exchange.longest() >= kSharedFrom &&
           contains(set_of(TUTTI_ALLGATHER, TUTTI_ALLGATHERV, TUTTI_BCAST),
                    exchange.signature.collective);
  }

  Task run_step(RunOnHost on_host, Channel& inner, const Exchange& whole, const Plan& plan,
                size_t step, Exchange& part) {
    if (plan.runs_round(step)) {
      pack_round(whole, plan, plan.round_of(step), part);
      Task round = is_shared(whole) ? shared_.fill(static_cast<HostChannel&>(inner), part)
                                    : on_host(inner, part);
      co_await round;
    }
    if (!plan.is_pageable()) co_return;
    status_.check();  // the watchdog may have let a failed team's stream go on to other parts
    move_part(plan, step);
  }

  // Packs a round's pieces into its slots. Peers that share an extent share its piece.
  void pack_round(const Exchange& exchange, const Plan& plan, size_t round, Exchange& part) const {
    part = exchange;
    part.continues |= round > 0;
    const size_t most = piece(exchange);
    const auto pack = [&](std::span<const Extent> user, std::span<Extent> staged, std::byte* next) {
      for (size_t peer = 0; peer < user.size(); ++peer) {
        if (peer > 0 && user[peer] == user[peer - 1]) {
          staged[peer] = staged[peer - 1];
        } else {
          const size_t pad = user[peer].bytes > (round + 1) * most ? padding(exchange) : 0;
          staged[peer] = {next, user[peer].slice(round * most, most).bytes + pad};
          next += staged[peer].bytes;
        }
      }
    };
    pack(exchange.sends, part.sends, plan.slot(round, true));
    pack(exchange.receives, part.receives,
         is_shared(exchange) ? shared_.data() : plan.slot(round, false));
  }

  // The stream uploads a failed round like any other.
  void poison_step(const Kept& kept, size_t step) {
    const auto& [on_host, whole, plan] = kept;
    if (plan.runs_round(step)) {
      Exchange part;
      pack_round(whole, plan, plan.round_of(step), part);
      if (is_shared(whole)) return shared_.poison(part.receives);
      for (const Extent each : part.receives) poison(each);
      if (!whole.reduction && whole.receives[rank_] == whole.sends[rank_])
        copy(part.receives[rank_], part.sends[rank_].data);
    }
    if (plan.is_pageable()) move_part(plan, step);
  }

  // Queues a step's copies in one direction.
  void copy_runs(const Copies& copies, size_t step, bool down, int left_out) {
    const Exchange& whole = copies.whole;
    const Plan& plan = copies.plan;
    Exchange& part = copies.part;
    const size_t round = plan.round_of(step);
    pack_round(whole, plan, round, part);
    const auto copy_run = [&](Extent user, std::byte* staged) {
      if (plan.is_pageable()) {
        const Extent moved = part_of(plan, step);
        if (!overlap(moved, {staged, user.bytes})) return;
        std::byte* const first = std::max(staged, moved.data);
        user = user.slice(first - staged, moved.data + moved.bytes - first);
        staged = own_.data + (first - moved.data);
      }
      stage_.copy(gpu_, copies.stream, down, user, staged);
    };
    for_each_run(down ? whole.sends : whole.receives, round * piece(whole), piece(whole),
                 down ? part.sends : part.receives, left_out, copy_run);
  }

  void download(const Copies& copies, size_t step) { copy_runs(copies, step, true, -1); }

  void upload(const Copies& copies, size_t step) {
    const Exchange& whole = copies.whole;
    // A root's input may be read-only, and a failed peer may poison a shared stage.
    const bool spreads =
        contains(set_of(TUTTI_BCAST, TUTTI_SCATTER, TUTTI_SCATTERV), whole.signature.collective);
    const bool keeps_own =
        whole.receives[rank_] == whole.sends[rank_] && (spreads || is_shared(whole));
    copy_runs(copies, step, false, keeps_own ? rank_ : -1);
    if (!is_shared(whole)) return;
    const StreamMemOp end = shared_.end_upload();
    gpu_.signal(copies.stream, {&end, 1});
  }

  Gpu& gpu_;
  Status& status_;
  int rank_;
  std::unique_ptr<Channel> inner_;
  bool overlaps_;
  size_t round_bytes_;
  size_t block_piece_;
  HostStage<Kept> stage_;
  SharedStage shared_;
  Extent own_;        // pinned
  Mapping pageable_;  // untouched until a call finds no slots

  // Of the calls that have taken slots. A stream's end shows in `stage_.done()`.
  uint64_t takers_enqueued_ = 0;
  std::atomic<uint64_t> takers_run_ = 0;
  std::optional<PinnedSlots> slots_;

  // The current round of each of the three threads that may be at work.
  Exchange running_;
  Exchange enqueued_;
  Exchange serving_;

  Kept latest_;
};

Task open_over(OpenChannel open_inner, const TeamView& team, std::unique_ptr<Channel>& channel,
               Staging::Use use) {
  std::unique_ptr<Channel> inner;
  co_await open_inner(team, inner);
  const OobMessage pinned =
      attempt([&] { channel = std::make_unique<Staging>(team, std::move(inner), use); });
  co_await team.oob.agree("pinned memory", pinned);
  team.device.abort_polling().expect_steps();
}

}  // namespace

Task open_staging_for_network(OpenChannel open_inner, const TeamView& team,
                              std::unique_ptr<Channel>& channel) {
  return open_over(open_inner, team, channel, Staging::Use::for_network);
}

Task open_staging(const TeamView& team, std::unique_ptr<Channel>& channel) {
  co_await open_over(team.info.platform.open_host, team, channel, Staging::Use::on_one_host);
  // A SubTeam could pass its poison on to ranks that its alarm does not reach.
  if (team.info.whole != &team.info || team.info.facts.nodes > 1) co_return;
  co_await static_cast<Staging&>(*channel).share_stage();
}

Channel& staged_over(Channel& channel) { return static_cast<Staging&>(channel).inner(); }

Task run_any(Channel& inner, const Exchange& exchange) {
  return static_cast<HostChannel&>(inner).run(exchange);
}

Task run_staged_by(RunOnHost run, Channel& channel, const Exchange& exchange) {
  auto& staging = static_cast<Staging&>(channel);
  return staging.run(run, staging.inner(), exchange);
}

std::unique_ptr<Channel> make_lone_stage(const TeamView& team) {
  return std::make_unique<Staging>(team, nullptr, Staging::Use::alone);
}

Task run_on_lone_stage(Channel& stage, RunOnHost run, Channel& inner, const Exchange& exchange) {
  return static_cast<Staging&>(stage).run(run, inner, exchange);
}

size_t staged_at_once(int ranks) { return round_down(kRoundBytes / ranks, kCacheLine); }

void enqueue_staged_by(RunOnHost run, Channel& channel, const Exchange& exchange,
                       const Launch& launch) {
  static_cast<Staging&>(channel).enqueue(run, exchange, launch);
}

}  // namespace tutti
