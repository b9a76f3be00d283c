#include "core/transport/host_staging.h"

#include "core/progress/own_stream.h"
#include "core/transport/host_stage.h"
#include "core/transport/shared_stage.h"
#include "support/arithmetic.h"

namespace tutti {
namespace {

// A call goes in rounds, each of which takes the next piece of every extent. So much is pinned for
// each direction.
constexpr size_t kRoundBytes = 4 * kMiB;
// From blocks of this size on, the copies that a SharedStage saves outweigh its second barrier.
constexpr size_t kSharedFrom = 16 * kKiB;

// Four of these are pinned. They grow with the team, so that a ring's pieces do not shrink.
size_t overlapped_round_bytes(int ranks) {
  return std::clamp(std::bit_ceil(ranks * 256 * kKiB), 2 * kMiB, 16 * kMiB);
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
  Staging(const TeamView& team, std::unique_ptr<Channel> inner, bool overlaps)
      : gpu_(team.device.gpu()),
        rank_(team.info.rank),
        inner_(std::move(inner)),
        overlaps_(overlaps),
        round_bytes_(overlaps ? overlapped_round_bytes(team.info.size) : kRoundBytes),
        block_piece_(round_down(round_bytes_ / team.info.size, kCacheLine)),
        stage_(team.status),
        down_(stage_.reserve(gpu_, (overlaps ? 4 : 2) * round_bytes_)),
        shared_(team, kRoundBytes) {
    stage_.pin(gpu_);
  }

  Task run(RunOnHost on_host, Channel& inner, const Exchange& exchange) {
    return draining(gpu_, run_rounds(on_host, inner, exchange));
  }

  void enqueue(RunOnHost on_host, const Exchange& exchange, const Launch& launch) {
    latest_.on_host = on_host;
    latest_.exchange = exchange;
    const bool captured = launch.ticket == 0;
    const uint64_t first = stage_.keep(latest_, launch.label, rounds(exchange), captured);
    proxy_thread().wake(Urgency::spin);
    const Copies copies{*this, launch.stream, exchange, enqueued_};
    for (size_t round = 0; round < copies.rounds; ++round) {
      copies.before(round);
      const StreamMemOp handoff[] = {stage_.post(captured, first + round), stage_.await(captured),
                                     stage_.clear(captured)};
      if (copies.overlap) gpu_.signal(launch.stream, std::span(handoff).first(1));
      copies.during(round);
      gpu_.signal(launch.stream, std::span(handoff).subspan(copies.overlap ? 1 : 0));
      copies.after(round);
    }
  }

  Urgency progress() override {
    const auto task_of = [&](const Kept& kept, size_t round) {
      pack_round(kept.exchange, round, serving_);
      return run_round(kept.on_host, *inner_, kept.exchange, serving_);
    };
    return stage_.progress(task_of, std::bind_front(&Staging::poison_round, this));
  }
  void release_streams() override { stage_.release(std::bind_front(&Staging::poison_round, this)); }

  Task share_stage() { return shared_.open(); }
  Channel& inner() const { return *inner_; }
  Task close() override { return inner_->close(); }
  std::string statistics() const override { return inner_->statistics(); }

 private:
  struct Kept {
    RunOnHost on_host = nullptr;
    Exchange exchange;
  };

  // What a stream does around each round on the host.
  struct Copies {
    Staging& staging;
    tutti_stream_t stream;
    const Exchange& whole;
    Exchange& part;
    size_t rounds = staging.rounds(whole);
    bool overlap = staging.overlaps_ && rounds > 1;

    void before(size_t round) const {
      if (!overlap || round == 0) staging.download(stream, whole, round, part);
    }
    void during(size_t round) const {
      if (overlap && round > 0) staging.upload(stream, whole, round - 1, part);
      if (overlap && round + 1 < rounds) staging.download(stream, whole, round + 1, part);
    }
    void after(size_t round) const {
      if (!overlap || round + 1 == rounds) staging.upload(stream, whole, round, part);
    }
  };

  // The stream keeps a round's download behind the upload before it, so one wait covers both.
  Task run_rounds(RunOnHost on_host, Channel& inner, const Exchange& exchange) {
    const Copies copies{*this, gpu_.stream(), exchange, running_};
    for (size_t round = 0; round < copies.rounds; ++round) {
      copies.before(round);
      co_await wait_for_stream(gpu_);
      copies.during(round);
      pack_round(exchange, round, running_);
      co_await run_round(on_host, inner, exchange, running_);
      copies.after(round);
    }
    co_await wait_for_stream(gpu_);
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
  size_t rounds(const Exchange& exchange) const {
    return std::max<size_t>(1, divide_up(exchange.longest(), piece(exchange)));
  }

  // The same on all ranks whose calls match.
  bool is_shared(const Exchange& exchange) const {
    return shared_.data() && exchange.longest() >= kSharedFrom &&
           contains(set_of(TUTTI_ALLGATHER, TUTTI_ALLGATHERV, TUTTI_BCAST),
                    exchange.signature.collective);
  }

  Task run_round(RunOnHost on_host, Channel& inner, const Exchange& whole, const Exchange& part) {
    return is_shared(whole) ? shared_.fill(static_cast<HostChannel&>(inner), part)
                            : on_host(inner, part);
  }

  // Packs a round's pieces into the stage. Peers that share an extent share its piece.
  void pack_round(const Exchange& exchange, size_t round, Exchange& part) const {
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
    std::byte* const down = down_ + (overlaps_ ? round % 2 * 2 * round_bytes_ : 0);
    pack(exchange.sends, part.sends, down);
    pack(exchange.receives, part.receives,
         is_shared(exchange) ? shared_.data() : down + round_bytes_);
  }

  // The stream uploads a failed round like any other.
  void poison_round(const Kept& kept, size_t round) {
    const Exchange& whole = kept.exchange;
    Exchange part;
    pack_round(whole, round, part);
    if (is_shared(whole)) return shared_.poison(part.receives);
    for (const Extent each : part.receives) poison(each);
    if (!whole.reduction && whole.receives[rank_] == whole.sends[rank_])
      copy(part.receives[rank_], part.sends[rank_].data);
  }

  void download(tutti_stream_t stream, const Exchange& whole, size_t round, Exchange& part) {
    pack_round(whole, round, part);
    for_each_run(
        whole.sends, round * piece(whole), piece(whole), part.sends, -1,
        [&](Extent user, std::byte* staged) { stage_.copy(gpu_, stream, true, user, staged); });
  }

  void upload(tutti_stream_t stream, const Exchange& whole, size_t round, Exchange& part) {
    pack_round(whole, round, part);
    // A root's input may be read-only, and a failed peer may poison a shared stage.
    const bool spreads =
        contains(set_of(TUTTI_BCAST, TUTTI_SCATTER, TUTTI_SCATTERV), whole.signature.collective);
    const bool keeps_own =
        whole.receives[rank_] == whole.sends[rank_] && (spreads || is_shared(whole));
    for_each_run(
        whole.receives, round * piece(whole), piece(whole), part.receives, keeps_own ? rank_ : -1,
        [&](Extent user, std::byte* staged) { stage_.copy(gpu_, stream, false, user, staged); });
    if (!is_shared(whole)) return;
    const StreamMemOp end = shared_.end_upload();
    gpu_.signal(stream, {&end, 1});
  }

  Gpu& gpu_;
  int rank_;
  std::unique_ptr<Channel> inner_;
  bool overlaps_;
  size_t round_bytes_;
  size_t block_piece_;
  HostStage<Kept> stage_;
  std::byte* down_;  // the uploads lie behind, and then both again for odd rounds that overlap
  SharedStage shared_;

  // The current round of each of the three threads that may be at work.
  Exchange running_;
  Exchange enqueued_;
  Exchange serving_;

  Kept latest_;
};

}  // namespace

Task open_staging_over(OpenChannel open_inner, const TeamView& team,
                       std::unique_ptr<Channel>& channel, bool overlaps) {
  std::unique_ptr<Channel> inner;
  co_await open_inner(team, inner);
  const OobMessage pinned =
      attempt([&] { channel = std::make_unique<Staging>(team, std::move(inner), overlaps); });
  co_await team.oob.agree("pinned memory", pinned);
  team.device.abort_polling().expect_steps();
}

Task open_staging(const TeamView& team, std::unique_ptr<Channel>& channel) {
  co_await open_staging_over(team.info.platform.open_host, team, channel, /*overlaps=*/false);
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
  return std::make_unique<Staging>(team, nullptr, /*overlaps=*/false);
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
