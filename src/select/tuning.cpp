#include "select/tuning.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "select/transport_list.h"
#include "support/error.h"
#include "support/text.h"

namespace tutti {
namespace {

std::vector<std::string_view> names_of(const AlgorithmTraits& algorithm) {
  auto names = split(algorithm.aliases, ",");
  names.insert(names.begin(), algorithm.name);
  return names;
}

// Checks one variable's terms against one transport's table, and gathers those that have an effect.
class TermChecker {
 public:
  TermChecker(const TransportTraits& transport, const Variable& variable,
              std::vector<std::string>& warnings)
      : transport_(transport), variable_(variable), warnings_(warnings) {}

  void add(std::string_view text) {
    for (TypedTerm& typed : parse_terms(variable_, text)) {
      Term& term = typed.term;
      if (term.collectives == 0 || term.memories == 0) continue;  // only words of UCC's
      if (!term.algorithm.empty()) term.algorithm = resolve(typed);
      if (!term.score && term.algorithm.empty()) {
        warn(typed.text,
             fmt::format("changes nothing; add \":inf\" to prefer {} there", transport_.name));
      } else if (!served(term)) {
        if (term.score == 0U) continue;
        warn(typed.text, fmt::format("changes nothing, as {} runs no such call", transport_.name));
      } else if (terms_.size() == kMostTerms) {
        fail(TUTTI_ERROR_SETTING, "{}: {} is past the limit of {} terms", variable_.name,
             locate(variable_, typed.text), kMostTerms);
      } else {
        terms_.push_back(std::move(term));
      }
    }
  }

  Layer finish() { return {variable_.name, std::move(terms_)}; }

 private:
  void warn(std::string_view word, std::string_view text) {
    warnings_.push_back(fmt::format("{}: {} {}", variable_.name, locate(variable_, word), text));
  }

  bool served(const Term& term) const {
    return std::ranges::any_of(transport_.algorithms, [&](const AlgorithmTraits& each) {
      return (each.collectives & term.collectives) != 0 && (each.memories & term.memories) != 0;
    });
  }

  // The name in the table, or "auto".
  std::string resolve(const TypedTerm& typed) {
    std::string_view name = typed.term.algorithm;
    const auto numbered = split(transport_.numbered, ",");
    if (const auto number = parse_number<size_t>(name); number && *number < numbered.size()) {
      name = numbered[*number];
    }
    if (name == "auto") return "auto";

    std::vector<std::string_view> known = {"auto"};
    std::vector<std::string_view> fitting = {"auto"};
    const AlgorithmTraits* found = nullptr;
    for (const AlgorithmTraits& each : transport_.algorithms) {
      const auto names = names_of(each);
      const bool fits = (each.collectives & typed.term.collectives) != 0;
      if (std::ranges::find(names, name) != names.end()) {
        if (fits) return std::string(each.name);
        found = &each;
      }
      known.insert(known.end(), names.begin(), names.end());
      if (fits && std::ranges::count(fitting, each.name) == 0) fitting.push_back(each.name);
    }

    const std::string where = locate(variable_, typed.algorithm);
    const std::string cause =
        found != nullptr ? fmt::format("algorithm {} runs none of its term's collectives", where)
                         : fmt::format("unknown algorithm {}", where);
    if (!variable_.from_ucc()) {
      const std::string hint = found != nullptr ? "" : did_you_mean(name, known);
      fail(TUTTI_ERROR_SETTING, "{}: {}{}", variable_.name, cause,
           hint.empty() ? fmt::format("; the choices are {}", fmt::join(fitting, ", ")) : hint);
    }
    if (std::ranges::find(lacking_, name) == lacking_.end()) {
      lacking_.emplace_back(name);
      warnings_.push_back(fmt::format("{}: {}; using the default", variable_.name, cause));
    }
    return "auto";
  }

  const TransportTraits& transport_;
  const Variable& variable_;
  std::vector<std::string>& warnings_;
  std::vector<Term> terms_;
  std::vector<std::string> lacking_;  // algorithms already warned of
};

// Returns the layer's canonical spelling.
std::string add_layer(TransportTuning& tuning, Layer layer) {
  std::string spelling = layer.canonical();
  if (!layer.terms().empty()) tuning.layers.push_back(std::move(layer));
  return spelling;
}

std::string apply_list(std::span<const TransportTraits> transports, const Variable& list,
                       Tuning& tuning) {
  const std::vector<bool> allowed = read_transport_list(transports, list, tuning.warnings);
  std::vector<std::string_view> left_out;
  for (size_t i = 0; i < transports.size(); ++i) {
    if (allowed[i]) continue;
    tuning.transports[i].left_out_by = list.name;
    left_out.push_back(transports[i].name);
  }
  return left_out.empty() ? "all" : fmt::format("^{}", fmt::join(left_out, ","));
}

// Reads "transport=tune" entries, parted by ";" or line ends.
std::string apply_entries(std::span<const TransportTraits> transports, const Variable& entries,
                          Tuning& tuning) {
  check_length(entries);
  std::vector<TermChecker> checkers;
  checkers.reserve(transports.size());
  for (const TransportTraits& each : transports) {
    checkers.emplace_back(each, entries, tuning.warnings);
  }
  for (const std::string_view entry : split(entries.text, ";\r\n")) {
    const size_t equals = entry.find('=');
    if (equals == std::string_view::npos || equals == 0) {
      fail(TUTTI_ERROR_SETTING, R"({}: {} must begin with a transport, as in "cuda=allgather:inf")",
           entries.name, locate(entries, entry));
    }
    const std::string_view terms = entry.substr(equals + 1);
    if (const auto index = find_transport(transports, entries, trim(entry.substr(0, equals)))) {
      checkers[*index].add(terms);
    } else {
      parse_terms(entries, terms);  // a string that is bad in one build is bad in all
    }
  }
  std::vector<std::string> spellings;
  for (size_t i = 0; i < transports.size(); ++i) {
    const std::string spelling = add_layer(tuning.transports[i], checkers[i].finish());
    if (!spelling.empty()) spellings.push_back(fmt::format("{}={}", transports[i].name, spelling));
  }
  return fmt::format("{}", fmt::join(spellings, "; "));
}

}  // namespace

Tuning read_tuning(std::span<const TransportTraits> transports,
                   const std::optional<Variable>& allowed, const std::optional<Variable>& team_tune,
                   std::string_view ucc_prefix) {
  Tuning tuning;
  tuning.transports.resize(transports.size());
  const std::string list = allowed ? apply_list(transports, *allowed, tuning) : "all";
  tuning.canonical.push_back({"TUTTI_TLS", list});
  for (size_t i = 0; i < transports.size(); ++i) {
    const TransportTraits& transport = transports[i];
    Variable canonical{fmt::format("TUTTI_TL_{}_TUNE", upper(transport.name)), ""};
    if (const auto variable = read_tune_variable(transport.name, transport.ucc_name, ucc_prefix)) {
      check_length(*variable);
      TermChecker checker(transport, *variable, tuning.warnings);
      checker.add(variable->text);
      canonical.text = add_layer(tuning.transports[i], checker.finish());
    }
    tuning.canonical.push_back(std::move(canonical));
  }
  const std::string option = team_tune ? apply_entries(transports, *team_tune, tuning) : "";
  tuning.canonical.push_back({"the team's tune option", option});
  return tuning;
}

}  // namespace tutti
