#include "select/transport_list.h"

#include <algorithm>

namespace tutti {

std::optional<size_t> find_transport(std::span<const TransportTraits> transports,
                                     const Variable& variable, std::string_view word) {
  const std::string name = lower(word);
  for (const auto field : {&TransportTraits::name, &TransportTraits::ucc_name}) {
    const auto found = std::ranges::find(transports, name, field);
    if (found != transports.end() && !name.empty()) return found - transports.begin();
  }
  std::vector<std::string_view> known(transports.size());
  std::ranges::transform(transports, known.begin(), &TransportTraits::name);
  const std::string choices = "; this build has " + join(known, ", ");
  // One job script serves every build, and may have been written for UCC.
  known.insert(known.end(), {"ucp", "mlx5", "sharp", "rccl"});
  known.insert(known.end(), kTransportNames.begin(), kTransportNames.end());
  if (std::ranges::count(known, name) > 0) return std::nullopt;
  const std::string hint = did_you_mean(word, known);
  variable.refuse("unknown transport {}{}", locate(variable, word), hint.empty() ? choices : hint);
}

std::string apply_transport_list(std::span<const TransportTraits> transports, const Variable& list,
                                 Tuning& tuning) {
  check_length(list);
  const std::string_view text = trim(list.text);
  const bool excludes = text.starts_with('^');
  const auto words = split(text, excludes ? "^, \t\n" : ", \t\n");
  if (words.empty() && !text.empty()) {
    list.refuse(R"({} names no transport; write "all", "a,b" or "^a,b")", locate(list, text));
  }

  std::vector<bool> allowed(transports.size(), excludes || words.empty());
  // A team of one has nothing else to run on.
  std::string_view implied = excludes ? "" : "self";
  for (const std::string_view word : words) {
    if (word.starts_with('^')) {
      list.refuse(R"({} is misplaced; "^" stands before the whole list)", locate(list, word));
    }
    if (lower(word) == "all") {
      allowed.assign(transports.size(), !excludes);
    } else if (const auto index = find_transport(transports, list, word)) {
      allowed[*index] = !excludes;
    } else if (!excludes && !list.from_ucc()) {
      tuning.warnings.push_back(
          fmt::format("{}: this build lacks {}", list.name, locate(list, word)));
    }
    // UCC's ucp also moves host data within a node, so its users never list a transport for that.
    if (!excludes && list.from_ucc() && lower(word) == "ucp") implied = "self shm";
  }
  std::vector<std::string_view> left_out;
  for (size_t i = 0; i < transports.size(); ++i) {
    if (allowed[i] || is_one_of(transports[i].name, implied)) continue;
    tuning.transports[i].left_out_by = list.name;
    left_out.push_back(transports[i].name);
  }
  return left_out.empty() ? "all" : fmt::format("^{}", join(left_out, ","));
}

}  // namespace tutti
