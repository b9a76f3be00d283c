// The meaning of one tune string: which of its terms counts where several apply.
#pragma once

#include <bitset>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "select/term.h"

namespace tutti {

// For one transport, in a setting and in a tuning file.
inline constexpr size_t kMaxTerms = 256;
inline constexpr size_t kMaxStoredTerms = 1024;

// A kind of call, at any size.
struct CallKind {
  tutti_collective_t collective{};
  tutti_memory_t memory{};
  int team_size = 1;
};

bool applies(const Term& term, const CallKind& kind);

// A score over a range that holds the size in question.
struct ScoredRange {
  Interval range;
  uint32_t score = 0;
};

// Whether `scored` ends or begins at `bytes`, and another that begins or ends there takes that
// size.
bool loses_edge(const ScoredRange& scored, std::span<const ScoredRange> others, uint64_t bytes);

class Layer {
 public:
  // The terms that give the score and the algorithm; either may be null.
  struct Match {
    const Term* score = nullptr;
    const Term* algorithm = nullptr;
  };

  // At most kMaxStoredTerms terms.
  Layer(std::string source, std::vector<Term> terms);

  // At a shared edge, a term with no score counts with `kept_score`.
  Match decide(const CallKind& kind, uint64_t bytes, uint32_t kept_score) const;
  // The terms in one spelling, and in one order wherever the order does not matter.
  std::string canonical() const;

  const std::string& source() const { return source_; }
  // With the line, for a term of a file.
  std::string source_of(const Term& term) const;
  std::span<const Term> terms() const { return terms_; }

 private:
  using TermSet = std::bitset<kMaxStoredTerms>;

  const Term* winner(const TermSet& among) const;
  bool order_matters(size_t a, size_t b) const;

  std::string source_;
  std::vector<Term> terms_;
  std::vector<TermSet> inside_;  // for each term, the narrower ones that lie wholly inside it
};

}  // namespace tutti
