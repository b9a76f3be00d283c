#include "core/route/selector.h"

#include <ranges>

#include "core/transport/team_topology.h"
#include "report/explain.h"

namespace tutti {
namespace {

// What a candidate that the map allows has to lack, if it cannot meet the key.
std::string lack_of(const SelectionKey& key) {
  if (key.device_counts) return "counts in device memory";
  if (key.mixed || !key.reduction) return "a mix of host and device memory";
  return fmt::format("{} of {}", name_of(key.reduction->op), name_of(key.reduction->type));
}

}  // namespace

std::vector<TransportTraits> Platform::traits() const {
  std::vector<TransportTraits> all;
  for (const Transport& each : transports) {
    all.push_back({each.name, each.ucc_name, each.numbered, each.needs});
    for (const Algorithm& algorithm : each.algorithms) {
      all.back().algorithms.push_back(algorithm.traits);
    }
  }
  return all;
}

Selector::Selector(TeamState& team)
    : team_(team),
      traits_(team.info.platform.traits()),
      gpus_sought_(team.info.facts.gpus.has_value()),
      map_(traits_, team.info.tuning, team.info.facts) {
  for (const Transport& transport : team.info.platform.transports) {
    std::vector<Route>& routes = routes_.emplace_back();
    for (const Algorithm& algorithm : transport.algorithms) {
      const AlgorithmId id{static_cast<int>(routes_.size() - 1), static_cast<int>(routes.size())};
      routes.push_back({id, &algorithm, name_of(traits_, id), algorithm.reductions});
    }
  }
  for (size_t each = 0; each < kCollectiveCount; ++each) {
    const auto collective = static_cast<tutti_collective_t>(each);
    if (first_candidate({collective, TUTTI_MEMORY_HOST})) on_host_ |= set_of(collective);
  }
}

void Selector::rebuild_map() {
  map_ = ScoreMap(traits_, team_.info.tuning, team_.info.facts, dropped_);
}

Route* Selector::first_candidate(const SelectionKey& key) {
  if (key.memory != TUTTI_MEMORY_HOST && !team_.info.facts.gpus) return nullptr;
  for (const Candidate& each : map_.find(key.collective, key.memory, key.size).viable) {
    Route& route = route_of(each.id);
    if (key.reduction && !route.reductions.has(*key.reduction)) continue;
    if (key.device_counts && !route.algorithm->reads_device_counts) return nullptr;
    if (!key.mixed || route.algorithm->mixes_memory) return &route;
  }
  return nullptr;
}

Route* Selector::find(const SelectionKey& key) {
  Route* route = first_candidate(key);
  return route && route->channel ? route : nullptr;
}

void Selector::adopt(std::unique_ptr<Channel> channel) {
  const std::scoped_lock lock(channels_mutex_);
  channels_.push_back(std::move(channel));
}

Task Selector::open(Route& route) {
  std::unique_ptr<Channel> channel;
  std::optional<std::string> failure;
  bool for_now = false;
  try {
    co_await route.algorithm->open(team_.view, channel);
  } catch (const PutOff& why) {
    failure = why.what();
    for_now = true;
  } catch (const SetUpFailed& failed) {
    failure = fmt::format("set-up failed on {}", failed.what());
  }
  const Transport& transport = team_.info.platform.transports[route.id.transport];
  const bool drops_all = failure && transport.fails_as_one;
  for (Route& each : routes_ | std::views::join) {
    const bool goes_too = drops_all && each.id.transport == route.id.transport && !each.channel;
    if (each.algorithm->open != route.algorithm->open && !goes_too) continue;
    if (failure) dropped_.push_back({each.id, *failure});
    if (for_now) put_off_.push_back(each.id);
    each.channel = failure ? nullptr : channel.get();
    if (each.channel) each.reductions = each.reductions & channel->reductions();
  }
  if (!failure) {
    adopt(std::move(channel));
    co_return;
  }
  if (team_.device.is_attached() && !CompletionEvent::gpu_is_quiet(team_.device.gpu().ordinal()))
    half_open_.push_back(std::move(channel));
  rebuild_map();
  if (team_.info.rank == 0) {
    team_.info.log.warn_once(fmt::format(
        "all ranks{} do without {}: {}",
        team_.info.whole == &team_.info ? "" : " of " + team_.info.name, route.name, *failure));
  }
}

Task Selector::set_up(SelectionKey key, int ordinal) {
  if (key.memory != TUTTI_MEMORY_HOST && !std::exchange(gpus_sought_, true)) {
    co_await discover_gpus(team_, ordinal);
    rebuild_map();
    if (team_.info.rank == 0) team_.info.log.write(LogLevel::info, describe(team_.info.facts));
    check_tune_file(team_, /*gpus_sought=*/true);
  }
  // Where nothing else can run it, what was put off is all that is left to try.
  for (const bool may_put_off : {true, false}) {
    team_.info.may_put_off = may_put_off;
    for (Route* route = first_candidate(key); route && !route->channel;
         route = first_candidate(key)) {
      co_await open(*route);
    }
    if (first_candidate(key) || !restore_put_off(&key)) break;
  }
}

bool Selector::restore_put_off(const SelectionKey* needed_for) {
  if (put_off_.empty()) return false;
  std::vector<Dropped> before = dropped_;
  std::erase_if(dropped_,
                [&](const Dropped& each) { return std::ranges::count(put_off_, each.id) > 0; });
  rebuild_map();
  if (needed_for && !first_candidate(*needed_for)) {
    dropped_ = std::move(before);
    rebuild_map();
    return false;
  }
  put_off_.clear();
  return true;
}

Task Selector::set_up_sizes(SelectionKey& key, int ordinal, bool& met) {
  met = true;
  // Set-up replaces the map, so each range is looked up afresh.
  SelectionKey each = key;
  each.size = 0;
  do {
    co_await set_up(each, ordinal);
    if (!find(each) && std::exchange(met, false)) key = each;
    each.size = map_.find(each.collective, each.memory, each.size).last + 1;
  } while (each.size != 0);
}

Task Selector::set_up_all(tutti_memory_t memory, int ordinal) {
  const std::vector<ReduceSpec> reductions = kAllReductions.list();
  for (size_t collective = 0; collective < kCollectiveCount; ++collective) {
    SelectionKey key{static_cast<tutti_collective_t>(collective), memory};
    const bool reduces = contains(kReductions, key.collective);
    for (size_t i = 0; i < (reduces ? reductions.size() : 1); ++i) {
      if (reduces) key.reduction = reductions[i];
      bool met = false;
      co_await set_up_sizes(key, ordinal, met);
    }
  }
}

Error Selector::why_not(const SelectionKey& key) const {
  std::string why = team_.info.facts.why_no_gpus;
  if (key.memory == TUTTI_MEMORY_HOST || team_.info.facts.gpus) {
    const SizeRange& range = map_.find(key.collective, key.memory, key.size);
    why = explain_rejections(traits_, range);
    for (const Candidate& each : range.viable) {
      why += fmt::format("{}{} lacks {}", why.empty() ? "" : "; ", name_of(traits_, each.id),
                         lack_of(key));
      if (key.device_counts) break;
    }
  } else if (!serves_host(key.collective)) {  // which sends an empty call to the GPU
    why += "; nor on host memory: " +
           explain_rejections(traits_, map_.find(key.collective, TUTTI_MEMORY_HOST, 0));
  }
  return {TUTTI_ERROR_UNSUPPORTED,
          fmt::format("nothing can run {} of {} on {} memory: {}", name_of(key.collective),
                      format_bytes(key.size), name_of(key.memory), why)};
}

// Registration pays for large calls, so it goes to whatever runs those.
Task Selector::share(Extent buffer, int ordinal, Registration*& shared,
                     std::optional<Error>& refusal) {
  std::string why;
  for (const tutti_collective_t collective : {TUTTI_ALLGATHER, TUTTI_ALLREDUCE}) {
    const SelectionKey large{collective, TUTTI_MEMORY_CUDA, UINT64_MAX};
    co_await set_up(large, ordinal);
    const Route* route = find(large);
    if (why.empty()) why = route ? route->name + " has no use for them" : why_not(large).what();
    try {
      if (route) {
        co_await route->channel->share(buffer, shared);
      }
    } catch (const SetUpFailed& failed) {
      why = failed.what();
      break;
    }
    if (shared) break;
  }
  if (!shared) refusal.emplace(TUTTI_ERROR_UNSUPPORTED, "the buffers stay unregistered: " + why);
}

Task Selector::unshare(const Registration* shared) {
  for (const auto& channel : channels_) {
    co_await channel->unshare(shared);
  }
}

void Selector::note_use(Route& route, tutti_collective_t call, uint64_t bytes,
                        tutti_memory_t memory, uint64_t number) {
  if (team_.info.settings.stats) {
    std::atomic_ref(route.uses[call].calls).fetch_add(1, std::memory_order_relaxed);
    std::atomic_ref(route.uses[call].bytes).fetch_add(bytes, std::memory_order_relaxed);
  }
  last_choice_.store(route.name.c_str(), std::memory_order_relaxed);
  if (!team_.info.settings.trace || team_.info.rank != 0) return;
  const bool message = contains(kMessages, call);
  print_line(fmt::format("team \"{}\" {} {}: {} of {} on {} memory by {}", team_.info.name,
                         message ? "peer" : "call", number, name_of(call), format_bytes(bytes),
                         name_of(memory), route.name));
}

Need Selector::serve() {
  const std::shared_lock lock(channels_mutex_);
  Need most = Need::nothing;
  for (const auto& channel : channels_) most = std::max(most, channel->serve());
  return most;
}

void Selector::release_streams() {
  const std::shared_lock lock(channels_mutex_);
  for (const auto& channel : channels_) channel->release_streams();
}

Task Selector::close() {
  for (const auto& channel : channels_) {
    co_await channel->close();
  }
  std::vector<P2pTransport*> p2ps;
  for (const Route& route : routes_ | std::views::join) {
    if (route.p2p) p2ps.push_back(route.p2p.get());
  }
  for (P2pTransport* p2p : p2ps) {
    co_await p2p->close();
  }
}

void Selector::free_channels() {
  channels_.clear();
  half_open_.clear();
  for (Route& route : routes_ | std::views::join) route.p2p.reset();
}

TeamDescription Selector::description() const {
  return {team_.info.facts, team_.info.settings, team_.info.tuning, team_.info.loaded_topology,
          dropped_,         gpus_sought_};
}

std::string Selector::statistics() const {
  std::string text = fmt::format("team \"{}\", {} ranks, as rank {} saw it:", team_.info.name,
                                 team_.info.size, team_.info.rank);
  for (size_t collective = 0; collective < kCallNames.size(); ++collective) {
    for (const Route& route : routes_ | std::views::join) {
      const auto [calls, bytes] = route.uses[collective];
      if (calls == 0) continue;
      text += fmt::format("\n  {:<16} {:<18} {:>10} calls {:>16} bytes", kCallNames[collective],
                          route.name, calls, bytes);
    }
  }
  for (const auto& channel : channels_) text += channel->statistics();
  return text;
}

P2pTransport& Selector::p2p_of(Route& route) {
  const std::scoped_lock lock(p2p_mutex_);
  if (!route.p2p) route.p2p = route.algorithm->make_p2p(team_.view);
  return *route.p2p;
}

// A message's size is no part of the choice: a receive has to look for it in one place.
Task Selector::connect(int peer, tutti_memory_t memory, Route*& route,
                       std::optional<Error>& refusal) {
  const bool apart = team_.info.facts.node_of(peer) != team_.info.facts.node_of(team_.info.rank);
  Pair pair{team_.view,
            peer,
            name_of(memory),
            {team_.info.size, apart ? 2 : 1, team_.info.facts.reproducible}};
  std::vector<Route*> candidates;
  std::string why;
  if (peer == team_.info.rank) {
    for (Route& each : routes_ | std::views::join) {
      if (each.algorithm->to_self && contains(each.algorithm->traits.memories, memory))
        candidates.push_back(&each);
    }
  } else {
    if (memory != TUTTI_MEMORY_HOST) {
      co_await discover_gpus(pair);
    }
    const ScoreMap map(traits_, team_.info.tuning, pair.facts);
    const SizeRange& range = map.find(TUTTI_SEND, memory, 0);
    for (const Candidate& each : range.viable) candidates.push_back(&route_of(each.id));
    why = explain_rejections(traits_, range);
  }
  for (size_t i = 0; i < candidates.size(); ++i) {
    Route* const each = candidates[i];
    pair.may_put_off = i + 1 < candidates.size();
    try {
      co_await p2p_of(*each).connect(pair);
      route = each;
      co_return;
    } catch (const SetUpFailed& failed) {
      why = fmt::format("set-up failed on {}", failed.what());
    }
    const std::string warning = fmt::format("messages do without {}: {}", each->name, why);
    team_.info.rank == 0 ? team_.info.log.warn_once(warning)
                         : team_.info.log.write(LogLevel::info, warning);
  }
  refusal.emplace(TUTTI_ERROR_UNSUPPORTED,
                  fmt::format("nothing can carry messages on {} memory between ranks {} and {}: {}",
                              name_of(memory), team_.info.rank, peer, why));
}

void Selector::note_use(Route& route, const P2pOp& op) {
  for (size_t i = 0; i < op.messages.size(); ++i) {
    const Message& message = op.messages[i];
    const bool sends = op.peer == team_.info.rank ? i % 2 == 0 : op.sends;
    note_use(route, sends ? TUTTI_SEND : TUTTI_RECV, message.extent.bytes,
             message.on_device ? TUTTI_MEMORY_CUDA : TUTTI_MEMORY_HOST, op.peer);
  }
}

}  // namespace tutti
