#include "select/layer.h"

#include <algorithm>

namespace tutti {
namespace {

bool within(const Intervals& inner, const Intervals& outer) {
  return std::ranges::all_of(inner, [&](Interval each) {
    const Interval* around = interval_at(outer, each.first);
    return around != nullptr && each.last <= around->last;
  });
}

bool within(const Term& inner, const Term& outer) {
  return (inner.collectives & ~outer.collectives) == 0 && (inner.memories & ~outer.memories) == 0 &&
         within(inner.sizes, outer.sizes) && within(inner.teams, outer.teams);
}

// Whether two of the intervals have more than `slack` values in common.
bool overlap(const Intervals& a, const Intervals& b, uint64_t slack) {
  for (const Interval x : a) {
    for (const Interval y : b) {
      const uint64_t first = std::max(x.first, y.first);
      const uint64_t last = std::min(x.last, y.last);
      if (first <= last && last - first >= slack) return true;
    }
  }
  return false;
}

}  // namespace

bool applies(const Term& term, const CallKind& kind) {
  return contains(term.collectives, kind.collective) && contains(term.memories, kind.memory) &&
         interval_at(term.teams, kind.team_size) != nullptr;
}

bool loses_edge(const ScoredRange& scored, std::span<const ScoredRange> others, uint64_t bytes) {
  const bool ends = scored.range.last == bytes;
  if (!ends && scored.range.first != bytes) return false;
  return std::ranges::any_of(others, [&](const ScoredRange& other) {
    return ends ? other.range.first == bytes && other.score >= scored.score
                : other.range.last == bytes && other.score > scored.score;
  });
}

Layer::Layer(std::string source, std::vector<Term> terms)
    : source_(std::move(source)), terms_(std::move(terms)), inside_(terms_.size()) {
  for (size_t outer = 0; outer < terms_.size(); ++outer) {
    for (size_t inner = 0; inner < terms_.size(); ++inner) {
      inside_[outer][inner] =
          within(terms_[inner], terms_[outer]) && !within(terms_[outer], terms_[inner]);
    }
  }
}

Layer::Match Layer::decide(const CallKind& kind, uint64_t bytes, uint32_t kept_score) const {
  std::vector<size_t> covering;
  std::vector<ScoredRange> scored_ranges;
  for (size_t i = 0; i < terms_.size(); ++i) {
    if (!applies(terms_[i], kind)) continue;
    if (const Interval* range = interval_at(terms_[i].sizes, bytes)) {
      covering.push_back(i);
      scored_ranges.push_back({*range, terms_[i].score.value_or(kept_score)});
    }
  }
  TermSet scoring;
  TermSet naming;
  for (size_t i = 0; i < covering.size(); ++i) {
    if (loses_edge(scored_ranges[i], scored_ranges, bytes)) continue;
    scoring[covering[i]] = terms_[covering[i]].score.has_value();
    naming[covering[i]] = !terms_[covering[i]].algorithm.empty();
  }
  return {winner(scoring), winner(naming)};
}

std::string Layer::source_of(const Term& term) const {
  return term.line == 0 ? source_ : fmt::format("line {} of {}", term.line, source_);
}

const Term* Layer::winner(const TermSet& among) const {
  for (size_t i = 0; i < terms_.size(); ++i) {
    if (among[i] && (inside_[i] & among).none()) return &terms_[i];
  }
  return nullptr;
}

bool Layer::order_matters(size_t a, size_t b) const {
  const Term& x = terms_[a];
  const Term& y = terms_[b];
  const bool compete = (x.score && y.score) || (!x.algorithm.empty() && !y.algorithm.empty());
  return compete && !inside_[a][b] && !inside_[b][a] && (x.collectives & y.collectives) != 0 &&
         (x.memories & y.memories) != 0 && overlap(x.teams, y.teams, 0) &&
         overlap(x.sizes, y.sizes, 1);
}

std::string Layer::canonical() const {
  std::vector<std::string> spellings;
  std::vector<TermSet> must_follow(terms_.size());
  TermSet left;
  for (size_t i = 0; i < terms_.size(); ++i) {
    spellings.push_back(format_term(terms_[i]));
    left[i] = std::ranges::count(spellings, spellings[i]) == 1;
    for (size_t earlier = 0; earlier < i; ++earlier) {
      must_follow[i][earlier] = order_matters(earlier, i);
    }
  }
  std::vector<std::string> ordered;
  while (left.any()) {
    size_t next = terms_.size();
    for (size_t i = 0; i < terms_.size(); ++i) {
      if (!left[i] || (must_follow[i] & left).any()) continue;
      if (next == terms_.size() || spellings[i] < spellings[next]) next = i;
    }
    ordered.push_back(spellings[next]);
    left[next] = false;
  }
  return join(ordered, "#");
}

}  // namespace tutti
