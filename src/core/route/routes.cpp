#include "core/route/routes.h"

#include "core/route/shared_map.h"
#include "core/transport/team_topology.h"
#include "report/explain.h"

namespace tutti {

void tell(const TeamInfo& team, const std::string& warning) {
  team.rank == 0 ? team.log.warn_once(warning) : team.log.write(LogLevel::info, warning);
}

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

Routes::Routes(TeamState& team) : team_(team), traits_(team.info.platform.traits()) {
  for (const Transport& transport : team.info.platform.transports) {
    std::vector<Route>& routes = routes_.emplace_back();
    for (const Algorithm& algorithm : transport.algorithms) {
      const AlgorithmId id{static_cast<int>(routes_.size() - 1), static_cast<int>(routes.size())};
      routes.push_back(
          {id, &algorithm, name_of(traits_, id), algorithm.reductions, transport.is_costly});
    }
  }
}

void Routes::adopt(std::unique_ptr<Channel> channel) {
  const std::scoped_lock lock(channels_mutex_);
  channels_.push_back(std::move(channel));
}

Task Routes::unshare(const Registration* shared) {
  for (const auto& channel : channels_) {
    co_await channel->unshare(shared);
  }
}

void Routes::unshare_locally(const Registration* shared) {
  for (const auto& channel : channels_) channel->unshare_locally(shared);
}

bool Routes::unmap_ended() { return std::ranges::count_if(channels_, &Channel::unmap_ended) > 0; }

void Routes::note_use(Route& route, tutti_collective_t call, uint64_t bytes, tutti_memory_t memory,
                      uint64_t number) {
  const bool message = contains(kMessages, call);
  // Collectives are issued under a lock, so they can do without an atomic addition.
  const auto add = [message](uint64_t& counter, uint64_t amount) {
    const std::atomic_ref word(counter);
    if (message) {
      word.fetch_add(amount, std::memory_order_relaxed);
    } else {
      word.store(word.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
    }
  };
  add(route.uses[call].calls, 1);
  add(route.uses[call].bytes, bytes);
  if (first_use_.load(std::memory_order_relaxed) == Clock::time_point{}) first_use_ = Clock::now();
  last_choice_.store(route.name.c_str(), std::memory_order_relaxed);
  if (!team_.info.settings.trace || team_.info.rank != 0) return;
  print_line(fmt::format("team \"{}\" {} {}: {} of {} on {} memory by {}", team_.info.name,
                         message ? "peer" : "call", number, name_of(call), format_bytes(bytes),
                         name_of(memory), route.name));
}

Urgency Routes::progress() {
  const std::shared_lock lock(channels_mutex_);
  Urgency most = Urgency::nothing;
  for (const auto& channel : channels_) most = std::max(most, channel->progress());
  return most;
}

void Routes::release_streams() {
  const std::shared_lock lock(channels_mutex_);
  for (const auto& channel : channels_) channel->release_streams();
}

Task Routes::close() {
  for (const auto& channel : channels_) {
    co_await channel->close();
  }
  std::vector<P2pTransport*> p2ps;
  for (const Route& route : all()) {
    if (route.p2p) p2ps.push_back(route.p2p.get());
  }
  for (P2pTransport* p2p : p2ps) {
    co_await p2p->close();
  }
}

void Routes::free_channels() {
  channels_.clear();
  half_open_.clear();
  for (Route& route : all()) route.p2p.reset();
}

std::vector<AlgorithmUse> Routes::uses() const {
  std::vector<AlgorithmUse> uses;
  const auto add = [&](std::string_view what, std::string_view by, auto& counters) {
    const uint64_t calls = std::atomic_ref(counters.calls).load(std::memory_order_relaxed);
    const uint64_t bytes = std::atomic_ref(counters.bytes).load(std::memory_order_relaxed);
    if (calls > 0) uses.push_back({std::string(what), std::string(by), calls, bytes});
  };
  for (size_t collective = 0; collective < kCallNames.size(); ++collective) {
    for (const Route& route : all())
      add(kCallNames[collective], route.name, route.uses[collective]);
  }
  add("graph replays", "cuda", team_.device.status().replays[0]);
  add("graph replays", "cuda/host_window", team_.device.status().replays[1]);
  return uses;
}

double Routes::seconds_in_use() const {
  const Clock::time_point first = first_use_;
  return first == Clock::time_point{} ? 0 : Seconds(Clock::now() - first).count();
}

std::string Routes::statistics() const {
  std::string text = fmt::format("team \"{}\", {} ranks, as rank {} saw it:", team_.info.name,
                                 team_.info.size, team_.info.rank);
  for (const auto& [collective, algorithm, calls, bytes] : uses()) {
    text += fmt::format("\n  {:<16} {:<18} {:>10} calls {:>16} bytes", collective, algorithm, calls,
                        bytes);
  }
  for (const auto& channel : channels_) text += channel->statistics();
  return text;
}

P2pTransport& Routes::p2p_of(Route& route) {
  const std::scoped_lock lock(p2p_mutex_);
  // A kernel that waits would hold up a second one behind it, so all ops have to go into one.
  for (const Route& other : all()) {
    if (!route.p2p && other.p2p && route.algorithm->is_kernel && other.algorithm->is_kernel)
      route.p2p = other.p2p;
  }
  if (!route.p2p) route.p2p = route.algorithm->make_p2p(team_.view);
  return *route.p2p;
}

Pair Routes::pair_with(int peer, tutti_memory_t memory) const {
  const TeamFacts& facts = team_.info.facts;
  const bool apart = facts.node_of(peer) != facts.node_of(team_.info.rank);
  return {team_.view, peer, name_of(memory), {team_.info.size, apart ? 2 : 1, facts.reproducible}};
}

Task Routes::try_route(Route& route, Pair& pair, PairRoute& made, std::string& why_not) {
  pair.algorithm = route.algorithm->traits.name;
  try {
    co_await p2p_of(route).connect(pair);
    made.route = &route;
    team_.info.debug("send/recv with rank {} on {} memory goes by {}", pair.peer, pair.route,
                     route.name);
    co_return;
  } catch (const SetUpFailed& failed) {
    why_not = fmt::format("set-up failed on {}", failed.what());
  }
  tell(team_.info, fmt::format("{} is disabled for send/recv: {}", route.name, why_not));
}

// A message's size is no part of the choice: a receive has to look for it in one place.
Task Routes::connect(int peer, tutti_memory_t memory, bool prepares, PairRoute& made) {
  Pair pair = pair_with(peer, memory);
  std::vector<Route*> candidates;
  std::string why;
  bool may_defer = false;
  if (peer == team_.info.rank) {
    for (Route& each : all()) {
      if (each.algorithm->to_self && contains(each.algorithm->traits.memories, memory))
        candidates.push_back(&each);
    }
  } else {
    if (memory != TUTTI_MEMORY_HOST) {
      co_await discover_gpus(pair);
    }
    const std::shared_ptr<const ScoreMap> map = shared_map(team_.info, pair.facts);
    const SizeRange& range = map->find(TUTTI_SEND, memory, 0);
    for (const Candidate& each : range.viable) candidates.push_back(&(*this)[each.id]);
    why = explain_rejections(traits_, range);
    may_defer = pair.facts.nodes == 1 && range.decided_by.empty();
  }
  for (size_t i = 0; i < candidates.size() && !made.route; ++i) {
    Route* const each = candidates[i];
    pair.may_put_off = i + 1 < candidates.size();
    if (each->is_costly && pair.may_put_off && std::exchange(may_defer, false)) {
      co_await made.vote.open(pair, prepares);
      if (made.vote.is_open()) {
        candidates.push_back(made.deferred = each);  // in case nothing else connects
        continue;
      }
    }
    if (each == made.deferred) made.deferred = nullptr;
    co_await try_route(*each, pair, made, why);
  }
  if (made.route) co_return;
  made.refusal.emplace(
      TUTTI_ERROR_UNSUPPORTED,
      fmt::format("nothing can carry messages on {} memory between ranks {} and {}: {}",
                  name_of(memory), team_.info.rank, peer, why));
}

// There is one round, since a route can change only while neither rank has used it.
Task Routes::reconnect(int peer, PairRoute& stand_in, double timeout, PairRoute& made) {
  const std::function<bool()> at_once = [] { return true; };
  StartVote::Outcome outcome{};
  co_await stand_in.vote.hold(at_once, timeout, outcome);
  if (outcome == StartVote::Outcome::carried) {
    Pair pair = pair_with(peer, TUTTI_MEMORY_CUDA);
    pair.may_put_off = true;
    std::string why;
    co_await try_route(*stand_in.deferred, pair, made, why);
  } else if (outcome == StartVote::Outcome::late) {
    tell(team_.info,
         fmt::format("ranks {} and {} came to their first message too far apart to start {}, and "
                     "go on with {}; TUTTI_TL_NCCL_TUNE=send:inf starts it in tutti_team_prepare",
                     team_.info.rank, peer, stand_in.deferred->name, stand_in.route->name));
  }
  if (!made.route) made.route = stand_in.route;
}

void Routes::note_use(Route& route, const P2pOp& op) {
  op.route = route.name;
  for (size_t i = 0; i < op.messages.size(); ++i) {
    const Message& message = op.messages[i];
    const bool sends = op.peer == team_.info.rank ? i % 2 == 0 : op.sends;
    note_use(route, sends ? TUTTI_SEND : TUTTI_RECV, message.extent.bytes,
             message.on_device ? TUTTI_MEMORY_CUDA : TUTTI_MEMORY_HOST, op.peer);
  }
}

}  // namespace tutti
