#include "core/enqueue/run_ahead.h"

#include "core/ops/mismatch.h"

namespace tutti {
namespace {

// In a length that a scatterv's root sends: it has a long block for some rank, and so waits anyway.
constexpr uint64_t kRootWaits = uint64_t{1} << 63;

// What a lone stage takes in one round, whatever the collective.
size_t slice_bytes(int ranks) { return staged_at_once(ranks) - kCacheLine; }

// A request may be started again.
Call& cut(CollOp& coll) {
  if (!coll.as_given) coll.as_given = coll.call;
  return coll.call;
}

// Gives a bcast its root's count, or throws the current exception on where that would lose data.
void take_roots_count(CollOp& coll, const Mismatch& found) {
  Signature fewer = coll.call.exchange.signature;
  fewer.count = found.sent.signature.count;
  if (fewer != found.sent.signature || fewer.count >= coll.call.exchange.signature.count) throw;
  Call& call = cut(coll);
  call.exchange.signature = fewer;
  call.bytes = call.longest = call.key.size = fewer.count * kTypeSizes[fewer.type];
  Extent& output = call.exchange.receives[fewer.root];
  output = output.slice(0, call.bytes);
}

void take_senders_length(CollOp& coll, int rank, int peer, uint64_t sent) {
  const Signature& call = coll.call.exchange.signature;
  const Extent place = coll.call.exchange.receives[peer];
  if (sent > place.bytes) throw Mismatch(rank, {call, place.bytes}, peer, {call, sent});
  if (sent < place.bytes) cut(coll).exchange.receives[peer] = place.slice(0, sent);
}

Task receive_bcast(CollOp& coll) {
  for (;;) {
    try {
      co_await coll.route->algorithm->run_ahead(*coll.route->channel, coll.call.exchange);
      co_return;
    } catch (const Mismatch& found) {
      take_roots_count(coll, found);
    }
  }
}

}  // namespace

RunAhead::RunAhead(TeamState& team, MemoryTypeVote& vote)
    : rank_(team.info.rank),
      size_(team.info.size),
      vote_(vote),
      collectives_(team.info.runs_ahead ? kRooted : 0),
      takes_less_(team.info.takes_less()),
      longest_block_(team.info.mixes_memory ? std::min(kLongest, slice_bytes(size_)) : kLongest) {}

Task RunAhead::run(CollOp& coll) {
  const Call& call = coll.call;
  const bool may_get_less = call.takes_less && call.key.collective == TUTTI_BCAST &&
                            call.exchange.sends[call.exchange.signature.root].bytes == 0;
  return may_get_less ? receive_bcast(coll)
                      : coll.route->algorithm->run_ahead(*coll.route->channel, call.exchange);
}

Task RunAhead::run_on_any_memory(const CollOp& coll, const Route& route, const Exchange& exchange) {
  const bool stages = coll.buffers.memory > TUTTI_MEMORY_HOST && exchange.longest() > 0;
  return stages
             ? vote_.run_unasked(coll.ordinal, route.algorithm->run_ahead, *route.channel, exchange)
             : route.algorithm->run_ahead(*route.channel, exchange);
}

void RunAhead::begin_step(const Exchange& whole, bool continues) {
  step_.signature = whole.signature;
  step_.sends.assign(size_, {});
  step_.receives.assign(size_, {});
  step_.continues = continues;
}

// The root of a long one first sends its signature alone.
Task RunAhead::settle_bcast(CollOp& coll, const Route& route, bool& has_run) {
  for (;;) {
    has_run = suits(TUTTI_BCAST, coll.call.longest);
    begin_step(coll.call.exchange, false);
    try {
      co_await run_on_any_memory(coll, route, has_run ? coll.call.exchange : step_);
      co_return;
    } catch (const Mismatch& found) {
      take_roots_count(coll, found);
    }
  }
}

// Cuts each receive to its send. A gatherv's ranks with a long block then hear from the root
// whether all have one; the others have gone on.
Task RunAhead::swap_lengths(CollOp& coll, const Route& route, bool& all_wait) {
  const Exchange& whole = coll.call.exchange;
  const bool gathers = whole.signature.collective == TUTTI_GATHERV;
  const auto is_long = [&](const Extent& each) {
    return each.bytes > kLongest && &each != &whole.sends[rank_];
  };
  const uint64_t mark = !gathers && std::ranges::any_of(whole.sends, is_long) ? kRootWaits : 0;
  lengths_.assign(size_, 0);
  begin_step(whole, false);
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    if (whole.has_message(peer, rank_)) step_.receives[peer] = extent_of(lengths_[peer]);
    if (!whole.has_message(rank_, peer)) continue;
    lengths_[peer] = whole.sends[peer].bytes | mark;
    step_.sends[peer] = extent_of(lengths_[peer]);
  }
  co_await route.algorithm->run_ahead(*route.channel, step_);

  all_wait = true;
  for (int peer = 0; peer < size_; ++peer) {
    if (step_.sends[peer].bytes == 0 && step_.receives[peer].bytes == 0) continue;
    all_wait &= gathers ? lengths_[peer] > kLongest : lengths_[peer] >= kRootWaits;
    if (step_.receives[peer].bytes > 0)
      take_senders_length(coll, rank_, peer, lengths_[peer] & ~kRootWaits);
  }
  if (!gathers) co_return;

  begin_step(whole, true);
  std::vector<Extent>& verdicts = rank_ == whole.signature.root ? step_.sends : step_.receives;
  for (int peer = 0; peer < size_; ++peer) {
    if (lengths_[peer] > kLongest) verdicts[peer] = extent_of(all_wait);
  }
  co_await route.algorithm->run_ahead(*route.channel, step_);
}

Task RunAhead::vote_with_lengths(CollOp& coll, const Route& route) {
  const Exchange& whole = coll.call.exchange;
  uint8_t kinds = vote_.take_ballot(coll.call.key);
  ballots_.resize(2 * size_);
  begin_step(whole, false);
  step_.signature = step_of(whole.signature, TUTTI_ALLTOALL, 0, TUTTI_SUM);
  for (int peer = 0; peer < size_; ++peer) {
    ballots_[peer] = ballots_[size_ + peer] = {kinds, whole.sends[peer].bytes};
    step_.sends[peer] = extent_of(ballots_[size_ + peer]);
    step_.receives[peer] = extent_of(ballots_[peer]);
  }
  co_await route.algorithm->run(*route.channel, step_);
  for (int peer = 0; peer < size_; ++peer) {
    kinds |= ballots_[peer].kinds;
    take_senders_length(coll, rank_, peer, ballots_[peer].bytes);
  }
  vote_.settle(coll.call.key, coll.label.number, kinds);
}

Task RunAhead::run_behind_ballots(const Call& call, const Route& route) {
  const auto eager_bytes = [](LengthBallot ballot) -> size_t {
    const bool is_eager = MemoryTypeVote::is_all_on_host(ballot.kinds) &&
                          ballot.bytes <= LengthBallot::kMaxEagerBytes;
    return is_eager ? ballot.bytes : 0;
  };
  step_ = call.exchange;
  step_.continues = true;
  for (int peer = 0; peer < size_ && call.key.memory != TUTTI_MEMORY_HOST; ++peer) {
    dropped_.resize(LengthBallot::kMaxEagerBytes);
    const bool is_own = peer == rank_;
    step_.sends[peer].bytes = is_own ? 0 : eager_bytes(ballots_[size_ + peer]);
    step_.receives[peer] = {dropped_.data(), is_own ? 0 : eager_bytes(ballots_[peer])};
  }
  return route.algorithm->run(*route.channel, step_);
}

Task RunAhead::run_in_slices(const CollOp& coll, const Route& route) {
  const Exchange& whole = coll.call.exchange;
  const size_t most = slice_bytes(size_);
  begin_step(whole, true);
  for (size_t at = 0, longest = whole.longest(); at < longest; at += most) {
    for (int peer = 0; peer < size_; ++peer) {
      step_.sends[peer] = whole.sends[peer].slice(at, most);
      step_.receives[peer] = whole.receives[peer].slice(at, most);
    }
    co_await run_on_any_memory(coll, route, step_);
  }
}

Task RunAhead::settle(CollOp& coll, const Route& route, bool& has_run) {
  const tutti_collective_t collective = coll.call.key.collective;
  if (collective == TUTTI_BCAST) {
    co_await settle_bcast(coll, route, has_run);
  } else if (contains(kOpenEnded, collective)) {
    bool all_wait = false;
    co_await swap_lengths(coll, route, all_wait);
    has_run = !all_wait;
    if (all_wait) co_return;
    co_await run_in_slices(coll, route);
  } else {
    co_await run_on_any_memory(coll, route, coll.call.exchange);
  }
}

}  // namespace tutti
