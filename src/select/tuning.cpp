#include "select/tuning.h"

#include "select/term_checker.h"
#include "select/transport_list.h"

namespace tutti {

Tuning read_tuning(std::span<const TransportTraits> transports,
                   const std::optional<Variable>& allowed, const std::optional<Variable>& team_tune,
                   std::string_view ucc_prefix) {
  Tuning tuning;
  tuning.transports.resize(transports.size());
  const std::string list = allowed ? apply_transport_list(transports, *allowed, tuning) : "all";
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
  // The option holds "transport=terms" entries, separated by ";" or line ends.
  const Variable option = team_tune.value_or(Variable{});
  check_length(option);
  EntryChecker checker(transports, tuning.warnings);
  for (const std::string_view entry : split(option.text, ";\r\n")) checker.add(option, entry);
  const std::string spelling = checker.finish(option.name, tuning);
  tuning.canonical.push_back({"the team's tune option", spelling});
  return tuning;
}

}  // namespace tutti
