#include "select/tuning.h"

#include "select/term_checker.h"
#include "select/transport_list.h"

namespace tutti {
namespace {

std::string apply_list(std::span<const TransportTraits> transports, const Variable& list,
                       Tuning& tuning) {
  const std::vector<bool> allowed = read_transport_list(transports, list, tuning.warnings);
  std::vector<std::string_view> left_out;
  for (size_t i = 0; i < transports.size(); ++i) {
    if (allowed[i]) continue;
    tuning.transports[i].left_out_by = list.name;
    left_out.push_back(transports[i].name);
  }
  return left_out.empty() ? "all" : fmt::format("^{}", join(left_out, ","));
}

// Reads "transport=tune" entries, separated by ";" or line ends.
std::string apply_entries(std::span<const TransportTraits> transports, const Variable& entries,
                          Tuning& tuning) {
  check_length(entries);
  EntryChecker checker(transports, tuning.warnings);
  for (const std::string_view entry : split(entries.text, ";\r\n")) checker.add(entries, entry);
  return checker.finish(entries.name, tuning);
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
      TermChecker checker(transport, tuning.warnings);
      checker.add(*variable, variable->text);
      canonical.text = checker.finish(variable->name, tuning.transports[i]);
    }
    tuning.canonical.push_back(std::move(canonical));
  }
  const std::string option = team_tune ? apply_entries(transports, *team_tune, tuning) : "";
  tuning.canonical.push_back({"the team's tune option", option});
  return tuning;
}

}  // namespace tutti
