// Advice on transports, tune strings and the tuning file. A setting has an effect if the score map
// without it has another winner for some call.
#include <algorithm>
#include <set>

#include "report/advice.h"
#include "report/explain.h"
#include "select/tune_file.h"

namespace tutti {
namespace {

std::optional<AlgorithmId> winner_in(const SizeRange& range) {
  return range.viable.empty() ? std::nullopt : std::optional(range.viable.front().id);
}

// A call that the two maps give to different algorithms.
std::optional<CallQuery> first_difference(const ScoreMap& a, const ScoreMap& b,
                                          const TeamFacts& facts) {
  for (const CallKind& kind : all_call_kinds()) {
    if (kind.memory != TUTTI_MEMORY_HOST && !facts.gpus) continue;
    for (const ScoreMap* map : {&a, &b}) {
      for (const SizeRange& range : used_ranges(*map, kind)) {
        if (winner_in(a.find(kind.collective, kind.memory, range.first)) !=
            winner_in(b.find(kind.collective, kind.memory, range.first)))
          return CallQuery{kind.collective, kind.memory, range.first};
      }
    }
  }
  return std::nullopt;
}

// The team and, where it spans nodes, one of each kind of the sub-teams that its calls are made of.
std::vector<TeamFacts> team_and_parts(const TeamFacts& facts) {
  if (facts.nodes == 1) return {facts};
  std::vector<int> within;
  std::vector<int> across;
  for (int rank = 0; rank < facts.size; ++rank) {
    if (facts.node_of(rank) == 0) within.push_back(rank);
    if (facts.node_of(rank) == std::ssize(across)) across.push_back(rank);
  }
  return {facts, facts.among(within), facts.among(across)};
}

class MapAdviser {
 public:
  MapAdviser(Transports transports, const TeamDescription& description)
      : transports_(transports),
        description_(description),
        teams_(team_and_parts(description.facts)) {
    for (size_t team = 0; team < teams_.size(); ++team)
      maps_.push_back(map_of(team, description.tuning));
  }

  std::vector<std::string> advise() {
    on_failed_set_up();
    on_transport_list();
    on_reproducibility();
    on_tune_file();
    on_tune_strings();
    return std::move(advice_);
  }

 private:
  ScoreMap map_of(size_t team, const Tuning& tuning) const {
    return {transports_, tuning, teams_[team],
            team == 0 ? description_.dropped : std::span<const Dropped>()};
  }

  bool chooses_alike(const Tuning& other) const {
    for (size_t team = 0; team < teams_.size(); ++team) {
      if (first_difference(maps_[team], map_of(team, other), teams_[team])) return false;
    }
    return true;
  }

  // As "cuda/packet would run allgather on cuda memory"; "" where `other` chooses alike.
  std::string lost_against(const ScoreMap& other) const {
    const auto call = first_difference(maps_.front(), other, description_.facts);
    if (!call) return "";
    const auto winner = winner_in(other.find(call->collective, call->memory, call->bytes));
    if (!winner) return "";
    return fmt::format(
        "{} would run {}{} on {} memory", name_of(transports_, *winner), name_of(call->collective),
        call->bytes == 0 ? "" : " of " + format_bytes(call->bytes), name_of(call->memory));
  }

  void on_failed_set_up() {
    std::set<std::string_view> said;
    for (const Dropped& each : description_.dropped) {
      if (!said.insert(each.reason).second) continue;
      advice_.push_back(
          fmt::format("{} is disabled on this team: {}. Remove that cause, or else leave the "
                      "transport out with "
                      "TUTTI_TLS.",
                      name_of(transports_, each.id), each.reason));
    }
  }

  void on_transport_list() {
    for (size_t t = 0; t < description_.tuning.transports.size(); ++t) {
      const std::string& list = description_.tuning.transports[t].left_out_by;
      if (list.empty()) continue;
      Tuning with = description_.tuning;
      with.transports[t].left_out_by.clear();
      const std::string lost = lost_against(map_of(0, with));
      if (lost.empty()) continue;
      advice_.push_back(fmt::format("{} leaves out {}, or else {}. Allow it, unless it fails here.",
                                    list, transports_[t].name, lost));
    }
  }

  void on_reproducibility() {
    if (!description_.facts.reproducible) return;
    TeamFacts free = description_.facts;
    free.reproducible = false;
    const std::string lost =
        lost_against({transports_, description_.tuning, free, description_.dropped});
    if (lost.empty()) return;
    advice_.push_back(fmt::format(
        "The team is reproducible, or else {}. Drop TUTTI_TEAM_REPRODUCIBLE if a result's bits may "
        "depend on its size.",
        lost));
  }

  // The ranges that the term touches, and in which its transport has a candidate.
  std::vector<const SizeRange*> ranges_under(const Term& term, int transport, size_t team) const {
    const auto is_its = [&](const Candidate& each) { return each.id.transport == transport; };
    std::vector<const SizeRange*> ranges;
    for (const CallKind& kind : all_call_kinds(teams_[team].size)) {
      if (!applies(term, kind)) continue;
      if (contains(kSizeless, kind.collective) && !interval_at(term.sizes, 0)) continue;
      for (const SizeRange& range : used_ranges(maps_[team], kind)) {
        const auto sizes = std::ranges::lower_bound(term.sizes, range.first, {}, &Interval::last);
        if (sizes == term.sizes.end() || sizes->first > range.last) continue;
        if (std::ranges::any_of(range.viable, is_its) ||
            std::ranges::any_of(range.rejected, is_its))
          ranges.push_back(&range);
      }
    }
    return ranges;
  }

  // Whether the term speaks for that algorithm.
  bool favours(const Term& term, int transport, AlgorithmId id) const {
    return id.transport == transport &&
           (term.algorithm.empty() || term.algorithm == "auto" ||
            transports_[transport].algorithms[id.algorithm].name == term.algorithm);
  }

  // As "cuda/ring cannot run there: ...", where that holds for all that the term favours.
  std::string why_unfit(const Term& term, int transport) const {
    const auto favoured = [&](const Candidate& each) { return favours(term, transport, each.id); };
    std::string why;
    for (size_t team = 0; team < teams_.size() && term.score != 0U; ++team) {
      for (const SizeRange* range : ranges_under(term, transport, team)) {
        if (std::ranges::any_of(range->viable, favoured)) return "";
        const auto loser = std::ranges::find_if(range->rejected, favoured);
        if (!why.empty() || loser == range->rejected.end()) continue;
        why =
            fmt::format("{} cannot run there: {}", name_of(transports_, loser->id), loser->reason);
      }
    }
    return why;
  }

  std::string why_idle(const Term& term, int transport) const {
    if (!interval_at(term.teams, description_.facts.size)) return "it is for teams of other sizes";
    const auto ranges = ranges_under(term, transport, 0);
    const std::string_view name = transports_[transport].name;
    if (ranges.empty()) return "such calls count as size 0";
    if (term.score == 0U) return fmt::format("{} would not be chosen there anyway", name);
    const SizeRange* lost = nullptr;
    for (const SizeRange* range : ranges) {
      const auto winner = winner_in(*range);
      if (winner && favours(term, transport, *winner)) {
        return fmt::format("{} would be chosen without it", name_of(transports_, *winner));
      }
      if (winner && !lost) lost = range;
    }
    if (!lost) return "nothing can run such a call";
    const std::string text = name_of(transports_, lost->viable.front().id) + " wins all the same";
    if (!lost->decided_by.empty()) return fmt::format("{}, set by {}", text, lost->decided_by);
    return fmt::format("{}; the score \"inf\" would put {} first", text, name);
  }

  // A measured file may well confirm the defaults here and there, so it is judged as a whole.
  void on_tune_file() {
    const TuneFile& file = description_.tuning.file;
    if (file.name.empty()) return;
    if (const std::string misfit = misfit_of(file, description_.profile()); !misfit.empty()) {
      advice_.push_back("The " + misfit + ".");
    }
    Tuning without = description_.tuning;
    std::set<std::string> said;
    bool has_terms_for_team = false;
    for (int t = 0; t < std::ssize(without.transports); ++t) {
      std::vector<Layer>& layers = without.transports[t].layers;
      if (layers.empty() || layers.front().source() != file.name) continue;
      for (const Term& term : layers.front().terms()) {
        has_terms_for_team |= interval_at(term.teams, description_.facts.size) != nullptr;
        // A program that uses no GPU may share its file with one that does.
        if (!description_.facts.gpus && !contains(term.memories, TUTTI_MEMORY_HOST)) continue;
        const std::string why = why_unfit(term, t);
        if (why.empty() || !said.insert(why).second) continue;
        advice_.push_back(fmt::format("At {}, {}. Measure again with tutti_perftest --tune.",
                                      layers.front().source_of(term), why));
      }
      layers.erase(layers.begin());
    }
    if (!chooses_alike(without)) return;
    advice_.push_back(fmt::format(
        "The {} changes nothing on this team: {}.", file.name,
        has_terms_for_team ? "the same would be chosen without it. It may stay or go"
                           : fmt::format("it has no term for {} ranks. Measure this team with "
                                         "tutti_perftest --tune",
                                         description_.facts.size)));
  }

  // An idle term stays out, so that of two that say the same only one is idle.
  void on_tune_strings() {
    Tuning rest = description_.tuning;
    for (int t = 0; t < std::ssize(rest.transports); ++t) {
      for (Layer& layer : rest.transports[t].layers) {
        if (layer.source() == rest.file.name) continue;
        const Layer whole = layer;
        size_t place = 0;
        for (const Term& term : whole.terms()) {
          const Layer with = layer;
          std::vector<Term> others(with.terms().begin(), with.terms().end());
          others.erase(others.begin() + static_cast<ptrdiff_t>(place));
          layer = Layer(whole.source(), std::move(others));
          // Each pair of ranks chooses for its own send/recv, by a map that is not known here.
          const bool for_p2p = term.collectives == set_of(TUTTI_SEND);
          const bool idle = !for_p2p && chooses_alike(rest);
          if (!idle) {
            layer = with;
            ++place;
          }
          if (!for_p2p) on_term(whole.source(), term, t, idle);
        }
      }
    }
  }

  void on_term(const std::string& source, const Term& term, int transport, bool idle) {
    const std::string unfit = why_unfit(term, transport);
    if (!idle && unfit.empty()) return;
    advice_.push_back(fmt::format("{}: \"{:.100}\" {} on this team, as {}. Remove or correct it.",
                                  source, term.typed, idle ? "changes nothing" : "misses its aim",
                                  unfit.empty() ? why_idle(term, transport) : unfit));
  }

  Transports transports_;
  const TeamDescription& description_;
  std::vector<TeamFacts> teams_;  // the whole one first
  std::vector<ScoreMap> maps_;    // by team
  std::vector<std::string> advice_;
};

}  // namespace

std::vector<std::string> advice_on_the_map(Transports transports,
                                           const TeamDescription& description) {
  return MapAdviser(transports, description).advise();
}

}  // namespace tutti
