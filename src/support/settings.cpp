#include "support/settings.h"

#include <array>
#include <cmath>

#include "support/config_file.h"

namespace tutti {
namespace {

[[noreturn]] void refuse(const Variable& variable, std::string_view expected) {
  variable.refuse("\"{:.60}\" is not {}", trim(variable.text), expected);
}

constexpr std::string_view kWordsForOff = "0 n no off false none";

bool parse_switch(const Variable& variable) {
  const std::string word = lower(trim(variable.text));
  if (is_one_of(word, "1 y yes on true")) return true;
  if (is_one_of(word, kWordsForOff)) return false;
  refuse(variable, "1 or 0");
}

double parse_timeout(const Variable& variable) {
  const std::string text = lower(trim(variable.text));
  if (is_one_of(text, kWordsForOff) || is_one_of(text, "inf never")) return INFINITY;
  const auto seconds = parse_quantity(
      text, {{"", 1}, {"ms", 1e-3}, {"s", 1}, {"sec", 1}, {"m", 60}, {"min", 60}, {"h", 3600}});
  if (seconds && *seconds >= 0) return *seconds == 0 ? INFINITY : *seconds;
  refuse(variable, R"(a time such as "30", "500ms" or "10min", or "off")");
}

LogLevel parse_level(const Variable& variable) {
  const std::string word = lower(trim(variable.text));
  // The further words are UCC's.
  constexpr std::array kWords = {"off none fatal", "error", "warn warning", "info diag",
                                 "debug trace trace_req req data async func poll"};
  for (size_t level = 0; level < kWords.size(); ++level) {
    if (is_one_of(word, kWords[level])) return static_cast<LogLevel>(level);
  }
  refuse(variable, "one of off, error, warn, info and debug");
}

// UCC's variable takes the level at which to log each call.
bool parse_trace(const Variable& variable) {
  return variable.from_ucc() ? parse_level(variable) >= LogLevel::info : parse_switch(variable);
}

// Kubernetes gives each pod a TUTTI_PORT=tcp://10.0.0.1:80 if there is a Service named "tutti".
int parse_port(const Variable& variable) {
  return variable.text.find("://") != std::string::npos ? 0 : variable.number(0, 65535);
}

struct Row {
  std::string_view names;  // ours, then those read in its place
  std::string_view fallback;
  void (*store)(Settings&, const Variable&);
  std::string_view help;
  bool needed_for_rendezvous = false;

  std::string_view name() const { return split(names, " ").front(); }
  Variable default_value() const { return {std::string(name()), std::string(fallback)}; }
};

constexpr Row kRows[] = {
    {"TUTTI_TLS UCC_CL_BASIC_TLS UCC_TLS", "all",
     [](Settings& s, const Variable& v) { s.transports = v; },
     "Transports to use: all, a list (a,b) or all but a list (^a,b)."},
    {"TUTTI_TUNE_FILE", "", [](Settings& s, const Variable& v) { s.tune_file = trim(v.text); },
     "A tuning file, as tutti_perftest --tune writes it."},
    {"TUTTI_TIMEOUT", "600s", [](Settings& s, const Variable& v) { s.timeout = parse_timeout(v); },
     "How long a call waits for a peer (30, 500ms, 10min), or off."},
    {"TUTTI_WARN_AFTER", "60s",
     [](Settings& s, const Variable& v) { s.warn_after = parse_timeout(v); },
     "How long a call waits before it warns of the late rank, or off."},
    {"TUTTI_HOST_TIMEOUT", "off",
     [](Settings& s, const Variable& v) { s.host_timeout = parse_timeout(v); },
     "How long a host may be silent before it counts as lost; off leaves that to a call's "
     "timeout."},
    {"TUTTI_CHECK", "0", [](Settings& s, const Variable& v) { s.check = parse_switch(v); },
     "Compare all ranks' arguments before each collective, which is slow."},
    {"TUTTI_RECORD_DIR", "", [](Settings& s, const Variable& v) { s.record_folder = trim(v.text); },
     "A folder for each rank's last calls, written when a team fails or warns."},
    {"TUTTI_MAX_SMS", "0", [](Settings& s, const Variable& v) { s.max_sms = v.number(0, 1024); },
     "The most SMs that a rank's kernel takes; 0 leaves that to Tutti."},
    {"TUTTI_CONCURRENT_TEAMS", "2",
     [](Settings& s, const Variable& v) { s.concurrent_teams = v.number(1, 64); },
     "A team's grid is at most this fraction of a GPU: 2 is a half."},
    {"TUTTI_EARLY_LAUNCH", "1",
     [](Settings& s, const Variable& v) { s.early_launch = parse_switch(v); },
     "Let a kernel's launch overlap the end of the stream's previous kernel."},
    {"TUTTI_GRAPH_MIXING", "1",
     [](Settings& s, const Variable& v) { s.graph_mixing = parse_switch(v); },
     "Order graph launches with a team's other calls; 0 is for graphs that take no event nodes."},
    {"TUTTI_TOPOLOGY_FILE", "",
     [](Settings& s, const Variable& v) { s.topology_file = trim(v.text); },
     "A saved topology to use in place of this machine's."},
    {"TUTTI_INTERFACE", "", [](Settings& s, const Variable& v) { s.interface = trim(v.text); },
     "The network interface between hosts, as eth0; by default Tutti finds one."},
    {"TUTTI_PORT", "0", [](Settings& s, const Variable& v) { s.port = parse_port(v); },
     "The port on which rank 0 meets the ranks of other hosts; 0 derives it from the job.", true},
    {"TUTTI_SECRET", "", [](Settings& s, const Variable& v) { s.secret = trim(v.text); },
     "A random text that a rank on another host has to know to join the job."},
    {"TUTTI_STATS", "0", [](Settings& s, const Variable& v) { s.stats = parse_switch(v); },
     "Print calls and bytes by algorithm, and who came last, when a team ends."},
    {"TUTTI_COLL_TRACE UCC_COLL_TRACE", "0",
     [](Settings& s, const Variable& v) { s.trace = parse_trace(v); },
     "Print each call of rank 0, with what runs it."},
    {"TUTTI_LOG_LEVEL UCC_LOG_LEVEL", "warn",
     [](Settings& s, const Variable& v) { s.log_level = parse_level(v); },
     "off, error, warn, info or debug."},
};

std::optional<Variable> read_prefixed(std::string_view name, std::string_view ucc_prefix) {
  const std::string plain(name);
  if (!name.starts_with("UCC_")) return read_variable(plain);
  const std::string prefixed = ucc_prefix.empty() ? plain : fmt::format("{}_{}", ucc_prefix, name);
  if (auto variable = read_variable(prefixed)) return variable;
  if (auto variable = read_variable(plain)) return variable;
  const ConfigFile file(ucc_config_path());
  if (auto variable = file.find(prefixed)) return variable;
  return file.find(plain);
}

Variable value_of(const Row& row, std::string_view ucc_prefix = "") {
  for (const std::string_view name : split(row.names, " ")) {
    if (auto variable = read_prefixed(name, ucc_prefix)) return *variable;
  }
  return row.default_value();
}

}  // namespace

int Variable::number(int least, int most) const {
  const auto value = parse_number<int>(trim(text));
  if (value && *value >= least && *value <= most) return *value;
  refuse("\"{:.60}\" is not a whole number from {} to {}", trim(text), least, most);
}

std::optional<Variable> read_variable(const std::string& name) {
  const char* text = std::getenv(name.c_str());
  if (text == nullptr || trim(text).empty()) return std::nullopt;
  return Variable{name, text};
}

std::optional<Variable> read_tune_variable(std::string_view transport, std::string_view ucc_name,
                                           std::string_view ucc_prefix) {
  auto ours = read_variable(fmt::format("TUTTI_TL_{}_TUNE", upper(transport)));
  if (ours || ucc_name.empty()) return ours;
  return read_prefixed(fmt::format("UCC_TL_{}_TUNE", upper(ucc_name)), ucc_prefix);
}

Settings read_settings(std::string_view ucc_prefix, std::string* first_error) {
  Settings settings;
  for (const Row& row : kRows) {
    try {
      row.store(settings, value_of(row, ucc_prefix));
    } catch (const Error& error) {
      if (!first_error || row.needed_for_rendezvous) throw;
      if (first_error->empty()) *first_error = error.what();
      row.store(settings, row.default_value());
    }
  }
  return settings;
}

std::vector<std::string_view> setting_names() {
  std::vector<std::string_view> names;
  for (const Row& row : kRows) names.push_back(row.name());
  return names;
}

std::string describe_settings() {
  std::string text;
  for (const Row& row : kRows) {
    const Variable value = value_of(row);
    const bool is_hidden = row.name() == "TUTTI_SECRET" && !value.text.empty();
    text += fmt::format("{}={}{}\n    {}\n", row.name(), is_hidden ? "(hidden)" : trim(value.text),
                        value.from_ucc() ? fmt::format("  (from {})", value.name) : "", row.help);
  }
  return text;
}

}  // namespace tutti
