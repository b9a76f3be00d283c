#include "select/term_checker.h"

#include <algorithm>

#include "select/transport_list.h"

namespace tutti {

void TermChecker::add(const Variable& variable, std::string_view text, int line) {
  for (TypedTerm& typed : parse_terms(variable, text)) {
    const auto warn = [&](std::string_view cause) {
      warnings_.push_back(
          fmt::format("{}: {} {}", variable.name, locate(variable, typed.text), cause));
    };
    Term& term = typed.term;
    term.line = line;
    if (term.collectives == 0 || term.memories == 0) continue;  // only words of UCC's
    if (!term.algorithm.empty()) {
      const auto name = resolve(variable, typed);
      if (!name) continue;
      term.algorithm = *name;
    }
    const auto serves = [&](const AlgorithmTraits& each) {
      return (each.collectives & term.collectives) != 0 && (each.memories & term.memories) != 0;
    };
    if (!term.score && term.algorithm.empty()) {
      warn(fmt::format("changes nothing; add \":inf\" to prefer {} there", transport_.name));
    } else if (std::ranges::none_of(transport_.algorithms, serves)) {
      if (term.score != 0U)
        warn(fmt::format("changes nothing, as {} runs no such call", transport_.name));
    } else {
      // A setting's length bounds its ranges, on which the time to build a map depends.
      counted_ += line == 0 ? 1 : std::max(term.sizes.size(), term.teams.size());
      if (const size_t most = line == 0 ? kMaxTerms : kMaxStoredTerms; counted_ > most) {
        variable.refuse("{} is past the limit of {} terms", locate(variable, typed.text), most);
      }
      terms_.push_back(std::move(term));
    }
  }
}

std::string TermChecker::finish(const std::string& source, TransportTuning& tuning, bool under) {
  if (terms_.empty()) return "";
  std::vector<Layer>& layers = tuning.layers;
  return layers.emplace(under ? layers.begin() : layers.end(), source, std::move(terms_))
      ->canonical();
}

// The name in the table, or "auto"; nothing where the term is to be left out.
std::optional<std::string> TermChecker::resolve(const Variable& variable, const TypedTerm& typed) {
  std::string_view name = typed.term.algorithm;
  const auto numbered = split(transport_.numbered, ",");
  if (const auto number = parse_number<size_t>(name); number && *number < numbered.size()) {
    name = numbered[*number];
  }
  if (name == "auto") return "auto";

  std::vector<std::string_view> known = {"auto"};
  std::vector<std::string_view> fitting = {"auto"};
  bool found = false;
  for (const AlgorithmTraits& each : transport_.algorithms) {
    auto names = split(each.aliases, ",");
    names.insert(names.begin(), each.name);
    const bool fits = (each.collectives & typed.term.collectives) != 0;
    if (std::ranges::find(names, name) != names.end()) {
      if (fits) return std::string(each.name);
      found = true;
    }
    known.insert(known.end(), names.begin(), names.end());
    if (fits && std::ranges::count(fitting, each.name) == 0) fitting.push_back(each.name);
  }

  const std::string where = locate(variable, typed.algorithm);
  const std::string cause =
      found ? fmt::format("algorithm {} runs none of its term's collectives", where)
            : fmt::format("unknown algorithm {}", where);
  std::string hint = found ? "" : did_you_mean(name, known);
  if (hint.empty()) hint = fmt::format("; the choices are {}", join(fitting, ", "));
  const bool stored = typed.term.line != 0;
  // What cannot be another build's name is a typo, such as a missing ":".
  const bool is_name = name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == name.npos;
  if (stored ? !is_name : !variable.from_ucc()) {
    variable.refuse("{}{}", cause, hint);
  }
  if (lacking_.emplace(name).second) {
    warnings_.push_back(
        stored ? fmt::format("{}: {}, so such terms are ignored{}", variable.name, cause, hint)
               : fmt::format("{}: {}; using the default", variable.name, cause));
  }
  // A stored score was measured for that algorithm, and says nothing of the transport's others.
  return stored ? std::nullopt : std::optional<std::string>("auto");
}

EntryChecker::EntryChecker(std::span<const TransportTraits> transports,
                           std::vector<std::string>& warnings)
    : transports_(transports) {
  checkers_.reserve(transports.size());
  for (const TransportTraits& each : transports) checkers_.emplace_back(each, warnings);
}

bool EntryChecker::add(const Variable& variable, std::string_view entry, int line) {
  const size_t equals = entry.find('=');
  if (equals == std::string_view::npos || equals == 0) {
    variable.refuse(R"({} must begin with a transport, as in "cuda=allgather:inf")",
                    locate(variable, entry));
  }
  const std::string_view terms = entry.substr(equals + 1);
  const auto index = find_transport(transports_, variable, trim(entry.substr(0, equals)));
  if (index) {
    checkers_[*index].add(variable, terms, line);
  } else {
    parse_terms(variable, terms);  // a string that is bad in one build is bad in all
  }
  return index.has_value();
}

std::string EntryChecker::finish(const std::string& source, Tuning& tuning, bool under) {
  std::vector<std::string> spellings;
  for (size_t i = 0; i < transports_.size(); ++i) {
    const std::string spelling = checkers_[i].finish(source, tuning.transports[i], under);
    if (!spelling.empty()) spellings.push_back(fmt::format("{}={}", transports_[i].name, spelling));
  }
  return join(spellings, "; ");
}

}  // namespace tutti
