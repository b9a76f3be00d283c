// How the router finds the route for a pair's messages.
#include <ranges>

#include "core/router.h"
#include "core/survey.h"
#include "select/explain.h"

namespace tutti {

Carrier& Router::carrier_of(Route& route) {
  const std::scoped_lock lock(carriers_mutex_);
  if (!route.carrier) route.carrier = route.algorithm->make_carrier(team_);
  return *route.carrier;
}

// A message's size is no part of the choice: a receive has to look for it in one place.
Task Router::connect(int peer, tutti_memory_t memory, Route*& route,
                     std::optional<Error>& refusal) {
  const bool apart = team_.facts.node_of(peer) != team_.facts.node_of(team_.rank);
  Pair pair{team_, peer, name_of(memory), {team_.size, apart ? 2 : 1, team_.facts.reproducible}};
  std::vector<Route*> candidates;
  std::string why;
  if (peer == team_.rank) {
    for (Route& each : routes_ | std::views::join) {
      if (each.algorithm->to_self && contains(each.algorithm->traits.memories, memory))
        candidates.push_back(&each);
    }
  } else {
    if (memory != TUTTI_MEMORY_HOST) {
      co_await survey_gpus(pair);
    }
    const ScoreMap map(traits_, team_.tuning, pair.facts);
    const SizeRange& range = map.find(TUTTI_SEND, memory, 0);
    for (const Candidate& each : range.viable) candidates.push_back(&route_of(each.id));
    why = explain_rejections(traits_, range);
  }
  for (size_t i = 0; i < candidates.size(); ++i) {
    Route* const each = candidates[i];
    pair.may_put_off = i + 1 < candidates.size();
    try {
      co_await carrier_of(*each).connect(pair);
      route = each;
      co_return;
    } catch (const SetUpFailed& failed) {
      why = fmt::format("set-up failed on {}", failed.what());
    }
    const std::string warning = fmt::format("messages do without {}: {}", each->name, why);
    team_.rank == 0 ? team_.log.warn_once(warning) : team_.log.write(LogLevel::info, warning);
  }
  refusal.emplace(TUTTI_ERROR_UNSUPPORTED,
                  fmt::format("nothing can carry messages on {} memory between ranks {} and {}: {}",
                              name_of(memory), team_.rank, peer, why));
}

void Router::note_use(Route& route, const Leg& leg) {
  for (size_t i = 0; i < leg.messages.size(); ++i) {
    const Message& message = leg.messages[i];
    const bool sends = leg.peer == team_.rank ? i % 2 == 0 : leg.sends;
    note_use(route, sends ? TUTTI_SEND : TUTTI_RECV, message.extent.bytes,
             message.on_device ? TUTTI_MEMORY_CUDA : TUTTI_MEMORY_HOST, leg.peer);
  }
}

}  // namespace tutti
