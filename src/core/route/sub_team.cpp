#include "core/route/sub_team.h"

#include <algorithm>

#include "core/ops/mismatch.h"
#include "core/transport/team_topology.h"

namespace tutti {
namespace {

Membership membership_among(const Membership& whole, std::span<const int> ranks,
                            std::string_view role) {
  Membership part{.rank = static_cast<int>(std::ranges::find(ranks, whole.rank) - ranks.begin()),
                  .size = static_cast<int>(ranks.size()),
                  .key = key_of(fmt::format("{} {} {}", whole.key, role, ranks.front()))};
  inherit_addresses(whole, ranks, part);
  return part;
}

// What the score map goes by. A sub-team's even calls have a block for every rank.
uint64_t size_of(const Exchange& exchange) {
  const int collective = exchange.signature.collective;
  if (contains(kOpenEnded, collective)) return 0;
  const bool scatters = collective == TUTTI_REDUCE_SCATTERV;
  if (!scatters && collective != TUTTI_ALLGATHERV) {
    return exchange.longest() *
           (contains(kSizedByAllBlocks, collective) ? exchange.sends.size() : 1);
  }
  uint64_t sum = 0;
  for (const Extent each : scatters ? exchange.sends : exchange.receives) sum += each.bytes;
  return sum;
}

}  // namespace

SubTeam::SubTeam(const TeamView& whole, std::vector<int> ranks, std::string_view role,
                 tutti_memory_t memory)
    : ranks_(std::move(ranks)),
      memory_(memory),
      ordinal_(memory == TUTTI_MEMORY_HOST ? -1 : whole.device.gpu().ordinal()),
      state_{.info = {.platform = whole.info.platform,
                      .name = fmt::format("{}/{}", whole.info.name, role),
                      .rank = static_cast<int>(std::ranges::find(ranks_, whole.info.rank) -
                                               ranks_.begin()),
                      .size = static_cast<int>(ranks_.size()),
                      .settings = whole.info.settings,
                      .tuning = whole.info.tuning,
                      .membership = membership_among(whole.info.membership, ranks_,
                                                     fmt::format("{} {}", role, name_of(memory))),
                      .facts = whole.info.facts.among(ranks_),
                      .whole = &whole.info},
             .device = {whole.info.platform, whole.info.settings.early_launch, &whole.device}} {
  state_.info.settings.trace = false;
  state_.oob.name_ranks(ranks_);
  state_.status.become_part_of(static_cast<TeamStatus&>(whole.status), ranks_);
}

Task SubTeam::follow(Branch& branch) const {
  while (!branch.done()) {
    Awaited awaited = branch.awaited();
    if (awaited.peer >= 0) awaited.peer = ranks_[awaited.peer];
    co_await until(awaited, [&] { return branch.advance(); });
  }
}

// Its waits and mismatches name the whole team's ranks.
Task SubTeam::in_whole(Task task) const {
  Branch branch(std::move(task));
  Task following = with_cleanup(follow(branch), [&] { return branch.cancel(); });
  co_await following;
  try {
    branch.rethrow();
  } catch (const Mismatch& mismatch) {
    throw mismatch.in_team(ranks_);
  }
}

Task SubTeam::open(EnumSet collectives, ReduceSet& reductions) {
  return in_whole(set_up(collectives, reductions));
}

Task SubTeam::set_up(EnumSet collectives, ReduceSet& reductions) {
  co_await state_.oob.open(state_.info.membership, state_.info.settings.interface);
  const OobMessage attached = attempt([&] {
    if (ordinal_ >= 0) state_.device.attach(ordinal_);
  });
  co_await state_.oob.agree("a sub-team", attached);

  const std::vector<ReduceSpec> wanted = reductions.list();
  for (size_t each = 0; each < kCollectiveCount; ++each) {
    SelectionKey key{static_cast<tutti_collective_t>(each), memory_};
    if (!contains(collectives, key.collective)) continue;
    bool met = false;
    co_await selector_.set_up_sizes(key, ordinal_, met);
    if (!met) {
      throw SetUpFailed(fmt::format("in {}, {}", state_.info.name, selector_.why_not(key).what()));
    }
    for (size_t i = 0; contains(kReductions, key.collective) && i < wanted.size(); ++i) {
      key.reduction = wanted[i];
      co_await selector_.set_up_sizes(key, ordinal_, met);
      if (!met) reductions.ops[wanted[i].type] &= ~set_of(wanted[i].op);
    }
  }
}

Route& SubTeam::route_for(const Exchange& exchange) {
  const auto collective = static_cast<tutti_collective_t>(exchange.signature.collective);
  const SelectionKey key{collective, memory_, size_of(exchange), exchange.reduction};
  Route* const route = selector_.find(key);
  if (!route) throw selector_.why_not(key);
  routes_.note_use(*route, collective, key.size, memory_, 0);
  return *route;
}

Task SubTeam::run(const Exchange& exchange) {
  const Route& route = route_for(exchange);
  return in_whole(route.algorithm->run(*route.channel, exchange));
}

// Its input may come from a step that has yet to succeed.
void SubTeam::enqueue(const Exchange& exchange, const Launch& launch) {
  const Route& route = route_for(exchange);
  Launch step = launch;
  step.announces = false;
  step.polls_abort = true;
  route.algorithm->enqueue(*route.channel, exchange, step);
}

}  // namespace tutti
