// Checks a user's terms against the transports' tables, and gathers those that have an effect.
#pragma once

#include <set>

#include "select/tuning.h"

namespace tutti {

class TermChecker {
 public:
  TermChecker(const TransportTraits& transport, std::vector<std::string>& warnings)
      : transport_(transport), warnings_(warnings) {}

  // `text` is a part of `variable.text`. A `line` marks the terms of a file, which outlives builds:
  // there, a term whose algorithm is unknown is left out. Throws TUTTI_ERROR_SETTING.
  void add(const Variable& variable, std::string_view text, int line = 0);
  // Puts the terms over those in `tuning`, or under them. Returns their canonical spelling.
  std::string finish(const std::string& source, TransportTuning& tuning, bool under = false);

 private:
  std::optional<std::string> resolve(const Variable& variable, const TypedTerm& typed);

  const TransportTraits& transport_;
  std::vector<std::string>& warnings_;
  std::vector<Term> terms_;
  size_t counted_ = 0;             // against the limit
  std::set<std::string> lacking_;  // algorithms already warned of
};

// One checker for each transport, for entries of the form "transport=terms".
class EntryChecker {
 public:
  EntryChecker(std::span<const TransportTraits> transports, std::vector<std::string>& warnings);

  // As TermChecker's. False for a transport that this build lacks.
  bool add(const Variable& variable, std::string_view entry, int line = 0);
  std::string finish(const std::string& source, Tuning& tuning, bool under = false);

 private:
  std::span<const TransportTraits> transports_;
  std::vector<TermChecker> checkers_;
};

}  // namespace tutti
