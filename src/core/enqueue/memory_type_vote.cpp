#include "core/enqueue/memory_type_vote.h"

#include "core/enqueue/op_queue.h"
#include "core/ops/mismatch.h"
#include "core/transport/host_staging.h"

namespace tutti {
namespace {

constexpr size_t kLongestUnasked = 64 * kKiB;
// Beside the kinds of memory.
constexpr EnumSet kHasStaged = 1 << kMemoryNames.size();

}  // namespace

MemoryTypeVote::MemoryTypeVote(TeamState& team, Routes& routes, Selector& selector)
    : team_(team),
      routes_(routes),
      selector_(selector),
      longest_unasked_(std::min(kLongestUnasked, staged_at_once(team.info.size))) {}

// By the host's own allreduce, where a rank whose call differs and has no vote meets the others.
Task MemoryTypeVote::swap_ballots(const Signature& call, Extent ballot, ReduceSpec merge) {
  ballots_.signature = step_of(call, TUTTI_ALLREDUCE, 0, merge.op);
  ballots_.sends.assign(team_.info.size, ballot);
  ballots_.receives.assign(team_.info.size, ballot);
  ballots_.reduction = merge;
  const SelectionKey key{TUTTI_ALLREDUCE, TUTTI_MEMORY_HOST, ballot.bytes, merge};
  co_await selector_.set_up(key, -1);
  if (const Route* route = selector_.find(key)) {
    co_await route->algorithm->run(*route->channel, ballots_);
    co_return;
  }
  if (!own_channel_) {
    std::unique_ptr<Channel> channel;
    co_await team_.info.platform.open_host(team_.view, channel);
    own_channel_ = static_cast<HostChannel*>(channel.get());
    routes_.adopt(std::move(channel));
  }
  co_await own_channel_->run(ballots_);
}

Task MemoryTypeVote::vote(CollOp& coll) {
  uint8_t kinds = take_ballot(coll.call.key);
  co_await swap_ballots(coll.call.exchange.signature, extent_of(kinds), {TUTTI_UINT8, TUTTI_BOR});
  settle(coll.call.key, coll.label.number, kinds);
}

Task MemoryTypeVote::wait_for_turn(const Signature& call, LaunchTurn& turn) {
  LaunchTurn::Place place = turn.proposal();
  co_await swap_ballots(call, extent_of(place), {TUTTI_UINT64, TUTTI_MAX});
  turn.settle(place);
  co_await without_deadline([&] { return turn.has_come(); });
}

// A rank with no data votes for `detect`, which counts for nothing.
uint8_t MemoryTypeVote::take_ballot(const SelectionKey& key) {
  return set_of(key.memory) | (key.mixed ? kHostMemory : 0) |
         (std::exchange(has_staged_, false) ? kHasStaged : 0);
}

void MemoryTypeVote::settle(SelectionKey& key, uint64_t number, uint8_t kinds) {
  const bool on_device = !is_all_on_host(kinds);
  key.memory = on_device ? TUTTI_MEMORY_CUDA : TUTTI_MEMORY_HOST;
  key.runs_ahead = false;
  key.mixed = on_device && (kinds & kHostMemory) != 0;
  last_vote_ = number;
  votes_owed_ = on_device || (kinds & kHasStaged) != 0 ? kVotesAfterDeviceMemory
                                                       : std::max(0, votes_owed_ - 1);
  // Ranks that take turns on a GPU go through the host anyway.
  if (team_.info.facts.gpus && team_.info.facts.gpus->time_sliced) votes_owed_ = 0;
}

Task MemoryTypeVote::run_unasked(int ordinal, RunOnHost run, Channel& channel,
                                 const Exchange& exchange) {
  team_.device.attach(ordinal);
  if (!stage_) stage_ = make_lone_stage(team_.view);
  has_staged_ = true;
  co_await run_on_lone_stage(*stage_, run, channel, exchange);
}

}  // namespace tutti
