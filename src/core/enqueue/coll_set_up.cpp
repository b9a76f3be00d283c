#include "core/enqueue/coll_set_up.h"

#include <numeric>

#include "core/enqueue/arg_check.h"
#include "core/transport/team_topology.h"

namespace tutti {

template <class Done>
Task CollSetUp::behind_calls(Done done) {
  return behind_own_work(done, [this] { return team_.device.completion().count_ends(); });
}

Task CollSetUp::drain() {
  launcher_.announce();
  co_await behind_calls([&] { return launcher_.is_drained(); });
}

// In larger teams, few pairs ever exchange messages. GPUs on different nodes cost too much.
Task CollSetUp::connect_pairs(const CollOp& coll) {
  const TeamInfo& info = team_.info;
  if (info.size > kMaxGpuRanks || options_.connects_lazily) co_return;
  std::vector<int32_t> peers(info.size);
  std::iota(peers.begin(), peers.end(), 0);
  const std::function<bool()> on_host = p2p_.connect(peers, false, coll.label);
  if (coll.request->mode == CallMode::request) proxy_thread().wake(Urgency::poll);
  std::function<bool()> on_device = [] { return true; };
  if (coll.call.key.memory != TUTTI_MEMORY_HOST && !team_.info.mixes_memory) {
    launcher_.attach_for_p2p(*coll.request);
    on_device = p2p_.connect(info.facts.ranks_on_node_of(info.rank), true, coll.label);
  }
  co_await without_deadline([&] { return on_host() && on_device(); });
}

Task CollSetUp::run_team_op(CollOp& coll) {
  // CUDA may wait in set-up for kernels that are running, which no deadline could end.
  co_await drain();
  if (coll.kind == CollOp::Kind::form) {
    co_await options_.form(selector_);
  } else if (coll.kind == CollOp::Kind::prepare) {
    co_await selector_.prepare(coll.call.key.memory, coll.ordinal);
    if (selector_.find(coll.call.key)) {
      co_await connect_pairs(coll);
    } else {
      coll.request->error = selector_.why_not(coll.call.key);
    }
  } else if (coll.kind == CollOp::Kind::share) {
    co_await selector_.share(coll.to_share, coll.ordinal, coll.registration, coll.request->error);
  } else if (coll.kind == CollOp::Kind::unshare) {
    co_await routes_.unshare(coll.registration);
  } else {
    co_await routes_.close();
  }
  launcher_.note_gpu();
}

Task CollSetUp::find_on_host(SelectionKey key, Route*& route) {
  if (!selector_.find(key)) {
    co_await drain();
    co_await selector_.set_up(key, -1);
  }
  route = selector_.find(key);
}

// Settles the call's kind of memory. This rank's device buffers in a call on the host are seen to
// here.
Task CollSetUp::settle_memory(CollOp& coll, bool& has_run) {
  Call& call = coll.call;
  const bool needs_lengths = run_ahead_.needs_lengths(call.key);
  const bool due = memory_vote_.is_due(call.key, call.longest, coll.label.number);
  SelectionKey unasked = call.key;
  unasked.runs_ahead |= needs_lengths;
  unasked = MemoryTypeVote::on_host(unasked);
  Route* route = nullptr;
  if (!due || needs_lengths) {
    co_await find_on_host(unasked, route);
  }
  if (route && !due && (call.key.memory <= TUTTI_MEMORY_HOST || call.longest == 0)) {
    call.key = unasked;
    co_return;
  }
  const bool runs_ahead = route && unasked.runs_ahead && route->algorithm->run_ahead;
  if (runs_ahead || (route && !due)) {
    co_await drain();
    const NvtxRange range(NvtxRange::Kind::on_host, coll.label.what, call.bytes, route->name);
    has_run = true;
    Task alone = runs_ahead ? run_ahead_.settle(coll, *route, has_run)
                            : memory_vote_.run_unasked(coll.ordinal, route->algorithm->run,
                                                       *route->channel, call.exchange);
    co_await alone;
    if (call.key.memory > TUTTI_MEMORY_HOST) launcher_.note_gpu();
  }
  if (has_run) {
    routes_.note_use(*route, call.key.collective, call.bytes, call.key.memory, coll.label.number);
    co_return;
  }
  route = nullptr;
  if (call.takes_less && call.key.collective == TUTTI_ALLTOALLV && !call.key.device_counts) {
    co_await find_on_host(run_ahead_.key_of_ballots(), route);
  }
  co_await behind_calls([&] { return host_queue_.empty(); });
  Task vote = route ? vote_with_lengths(coll, *route, has_run) : memory_vote_.vote(coll);
  co_await vote;
}

Task CollSetUp::vote_with_lengths(CollOp& coll, Route& route, bool& has_run) {
  const Call& call = coll.call;
  co_await run_ahead_.vote_with_lengths(coll, route);
  if (!route.algorithm->run_uneven || selector_.find(MemoryTypeVote::on_host(call.key)) != &route)
    co_return;
  has_run = call.key.memory == TUTTI_MEMORY_HOST;
  std::optional<NvtxRange> range;
  if (has_run) {
    co_await drain();
    range.emplace(NvtxRange::Kind::on_host, coll.label.what, call.bytes, route.name);
    routes_.note_use(route, TUTTI_ALLTOALLV, call.bytes, TUTTI_MEMORY_HOST, coll.label.number);
  }
  co_await run_ahead_.run_behind_ballots(call, route);
}

Task CollSetUp::set_up_and_issue(CollOp& coll) {
  if (team_.info.settings.check && coll.label.number != 0) {
    co_await check_args_across_ranks(team_, coll);
  }
  bool has_run = false;
  if (team_.info.mixes_memory) {
    co_await settle_memory(coll, has_run);
  }
  if (has_run) co_return;
  if (selector_.vote_is_due(coll.call.key)) {
    launcher_.announce();
    const std::function<bool()> drained = [&] { return launcher_.is_drained(); };
    co_await selector_.vote_on(coll.call.key, drained, coll.label.timeout);
  }
  if (!selector_.find(coll.call.key)) {
    co_await drain();
    co_await selector_.set_up(coll.call.key, coll.ordinal);
    launcher_.note_gpu();
  }
  // A stream's handle may mean another stream on another thread.
  co_await behind_calls([&] {
    return !host_queue_.is_copying() &&
           (!coll.request->on_stream() || coll.request->thread == std::this_thread::get_id());
  });
  coll.route = selector_.find(coll.call.key);
  if (!coll.route) {
    coll.request->refuse(selector_.why_not(coll.call.key));
    co_return;
  }
  std::optional<LaunchTurn> turn;
  if (team_.info.mixes_memory && !coll.route->algorithm->run) {
    co_await memory_vote_.wait_for_turn(coll.call.exchange.signature, turn.emplace());
  }
  launcher_.issue(coll);
}

Task CollSetUp::run(CollOp& coll) {
  return coll.kind == CollOp::Kind::call ? set_up_and_issue(coll) : run_team_op(coll);
}

}  // namespace tutti
