#include "core/route/shared_map.h"

#include <fmt/ranges.h>

#include <list>

#include "support/lock.h"

namespace tutti {
namespace {

constexpr size_t kMaxKeptMaps = 16;

struct KeptMap {
  std::string inputs;
  std::shared_ptr<const ScoreMap> map;
};

// A map's reasons name the settings, so those count too.
std::string spell_inputs(const TeamInfo& team, const TeamFacts& facts) {
  const auto& [size, nodes, reproducible, gpus, why_no_gpus, node_by_rank] = facts;
  std::string text = fmt::format("{} {} {} {} {}", size, nodes, reproducible, why_no_gpus,
                                 fmt::join(node_by_rank, ","));
  for (const Transport& each : team.platform.transports)
    text += fmt::format("\n{}", fmt::ptr(each.algorithms.data()));
  for (const TransportTuning& each : team.tuning.transports) {
    text += fmt::format("\n{}", each.left_out_by);
    for (const Layer& layer : each.layers) {
      text += fmt::format("\t{} {}", layer.source(), layer.canonical());
      for (const Term& term : layer.terms()) text += layer.source_of(term);
    }
  }
  return text;
}

}  // namespace

// It never waits for the lock, which in a forked child may be held for good.
std::shared_ptr<const ScoreMap> shared_map(const TeamInfo& team, const TeamFacts& facts,
                                           std::span<const Dropped> dropped) {
  const auto build = [&] {
    return std::make_shared<const ScoreMap>(team.platform.traits(), team.tuning, facts, dropped);
  };
  if (facts.gpus || !dropped.empty()) return build();
  static auto* const all = new Guarded<std::list<KeptMap>>;  // threads outlive statics
  std::string inputs = spell_inputs(team, facts);
  const auto latest_first = all->try_lock();
  if (!latest_first) return build();
  const auto found = std::ranges::find(*latest_first, inputs, &KeptMap::inputs);
  if (found != latest_first->end()) {
    latest_first->splice(latest_first->begin(), *latest_first, found);
  } else {
    std::shared_ptr<const ScoreMap> map = build();
    latest_first->push_front({std::move(inputs), std::move(map)});
  }
  if (latest_first->size() > kMaxKeptMaps) latest_first->pop_back();
  return latest_first->front().map;
}

}  // namespace tutti
