#include "select/score_map.h"

#include <algorithm>
#include <set>

#include "select/link_model.h"

namespace tutti {
namespace {

std::string why_not(SupportCheck unsupported, const TeamFacts& facts) {
  return unsupported != nullptr ? unsupported(facts) : "";
}

Layer read_defaults(const TransportTraits& transport, const AlgorithmTraits& algorithm) {
  const Variable variable{fmt::format("the default of {}/{}", transport.name, algorithm.name),
                          std::string(algorithm.tune)};
  std::vector<Term> terms;
  for (const TypedTerm& typed : parse_terms(variable, variable.text)) terms.push_back(typed.term);
  return {variable.name, std::move(terms)};
}

std::vector<TeamAlgorithm> team_algorithms(std::span<const TransportTraits> transports,
                                           const Tuning& tuning, const TeamFacts& facts,
                                           std::span<const Dropped> dropped) {
  std::vector<TeamAlgorithm> algorithms;
  for (int t = 0; t < std::ssize(transports); ++t) {
    const TransportTraits& transport = transports[t];
    const TransportTuning* user = tuning.transports.empty() ? nullptr : &tuning.transports[t];
    const std::string unsupported = user != nullptr && !user->left_out_by.empty()
                                        ? fmt::format("{} leaves it out", user->left_out_by)
                                        : why_not(transport.needs, facts);
    for (int a = 0; a < std::ssize(transport.algorithms); ++a) {
      const AlgorithmTraits& traits = transport.algorithms[a];
      TeamAlgorithm algorithm{.id = {t, a}, .traits = &traits, .defaults = {"", {}}};
      if (user != nullptr) algorithm.layers = user->layers;
      algorithm.ruled_out = unsupported.empty() ? why_not(traits.needs, facts) : unsupported;
      const auto drop = std::ranges::find(dropped, algorithm.id, &Dropped::id);
      if (algorithm.ruled_out.empty() && drop != dropped.end()) {
        algorithm.ruled_out = drop->reason.empty() ? "its set-up failed" : drop->reason;
      }
      // A team with no GPU rules out most, whose ranges would be most of the work of its map.
      if (algorithm.ruled_out.empty()) {
        algorithm.defaults = read_defaults(transport, traits);
        algorithm.avoided = why_not(traits.avoids, facts);
      }
      algorithm.may_reduce = traits.reproducible || !facts.reproducible;
      algorithms.push_back(std::move(algorithm));
    }
  }
  return algorithms;
}

// All that bears on one kind of call. Kinds with equal inputs have equal ranges.
struct Inputs {
  std::vector<const TeamAlgorithm*> algorithms;
  std::vector<const Term*> terms;
  std::vector<uint64_t> limits;
  bool bars_a_reduction = false;

  bool operator==(const Inputs&) const = default;
};

Inputs inputs_of(std::span<const TeamAlgorithm> algorithms, const CallKind& kind) {
  Inputs inputs;
  const auto add_terms = [&](const Layer& layer) {
    for (const Term& term : layer.terms()) {
      if (applies(term, kind)) inputs.terms.push_back(&term);
    }
  };
  for (const TeamAlgorithm& each : algorithms) {
    if (!each.serves(kind)) continue;
    if (inputs.algorithms.empty() || inputs.algorithms.back()->id.transport != each.id.transport) {
      for (const Layer& layer : each.layers) add_terms(layer);
    }
    add_terms(each.defaults);
    inputs.algorithms.push_back(&each);
    if (each.ruled_out.empty()) inputs.limits.push_back(each.max_bytes(kind));
    inputs.bars_a_reduction |= !each.may_reduce && contains(kReductions, kind.collective);
  }
  return inputs;
}

// The sizes at which the order may change, ascending.
std::set<uint64_t> turning_points(const Inputs& inputs) {
  std::set<uint64_t> points = {0};
  // An edge can go to either side, so it is a range of its own.
  const auto add_edge = [&](uint64_t edge) {
    if (edge != 0 && edge != kUnbounded) points.insert({edge, edge + 1});
  };
  for (const uint64_t limit : inputs.limits) {
    if (limit != kUnbounded) points.insert(limit + 1);
  }
  for (const Term* term : inputs.terms) {
    for (const Interval each : term->sizes) {
      add_edge(each.first);
      add_edge(each.last);
    }
  }
  return points;
}

std::vector<SizeRange> build_ranges(std::span<const TeamAlgorithm> algorithms, const CallKind& kind,
                                    const Inputs& inputs) {
  std::vector<SizeRange> ranges;
  for (const uint64_t point : turning_points(inputs)) {
    SizeRange range = rank_candidates(algorithms, kind, point);
    if (!ranges.empty()) {
      SizeRange& before = ranges.back();
      if (before.viable == range.viable && before.rejected == range.rejected &&
          before.decided_by == range.decided_by)
        continue;
      before.last = point - 1;
    }
    ranges.push_back(std::move(range));
  }
  ranges.back().last = kUnbounded;
  return ranges;
}

}  // namespace

ScoreMap::ScoreMap(std::span<const TransportTraits> transports, const Tuning& tuning,
                   const TeamFacts& facts, std::span<const Dropped> dropped) {
  std::vector<TeamAlgorithm> algorithms = team_algorithms(transports, tuning, facts, dropped);
  std::optional<Fabric> fabric = Fabric::of(facts);
  // Peer access over PCIe is often claimed and broken, and then of no use to NCCL either.
  const auto used_links = [&](const Dropped& each) {
    return transports[each.id.transport].algorithms[each.id.algorithm].uses_peer_access;
  };
  if (fabric && fabric->worst_link() == LinkKind::pcie && std::ranges::any_of(dropped, used_links))
    fabric = Fabric::of(facts, /*peer_access=*/false);
  if (fabric) {
    fabric_ = std::make_shared<const Fabric>(std::move(*fabric));
    set_defaults_by_model(*fabric_, algorithms);
  }
  std::vector<Inputs> built;
  for (size_t collective = 0; collective < kRoutedCalls; ++collective) {
    for (size_t memory = 0; memory < kMemoryNames.size(); ++memory) {
      const CallKind kind{static_cast<tutti_collective_t>(collective),
                          static_cast<tutti_memory_t>(memory), facts.size};
      Inputs inputs = inputs_of(algorithms, kind);
      const auto same = std::ranges::find(built, inputs);
      list_of_[collective][memory] = static_cast<uint8_t>(same - built.begin());
      if (same != built.end()) continue;
      lists_.push_back(build_ranges(algorithms, kind, inputs));
      built.push_back(std::move(inputs));
    }
  }
}

std::span<const SizeRange> ScoreMap::ranges(tutti_collective_t collective,
                                            tutti_memory_t memory) const {
  return lists_[list_of_[collective][memory]];
}

const SizeRange& ScoreMap::find(tutti_collective_t collective, tutti_memory_t memory,
                                uint64_t bytes) const {
  return *std::ranges::lower_bound(ranges(collective, memory), bytes, {}, &SizeRange::last);
}

}  // namespace tutti
