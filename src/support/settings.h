// Every environment variable that Tutti reads as a setting.
#pragma once

#include "support/error.h"
#include "support/log.h"
#include "support/text.h"

namespace tutti {

// Text from the user, with the name by which to speak of it.
struct Variable {
  std::string name;
  std::string text;

  bool from_ucc() const { return name.starts_with("UCC_") || name.find("_UCC_") != name.npos; }

  // These throw TUTTI_ERROR_SETTING, with the name before the message.
  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) const {
    fail(TUTTI_ERROR_SETTING, "{}: {}", name, fmt::format(message, std::forward<Args>(args)...));
  }
  int number(int least, int most) const;
};

// Nothing where it is unset or blank.
std::optional<Variable> read_variable(const std::string& name);

// TUTTI_TL_<TRANSPORT>_TUNE, or else UCC's variable for the transport `ucc_name`, if it has one.
// Here and below, UCC's variables are first tried behind `ucc_prefix` and an underscore, and
// last in UCC's file.
std::optional<Variable> read_tune_variable(std::string_view transport, std::string_view ucc_name,
                                           std::string_view ucc_prefix = "");

struct Settings {
  std::optional<Variable> transports;
  std::string tune_file;
  double timeout{};     // seconds; infinite when off
  double warn_after{};  // the same
  double host_timeout{};
  bool check{};
  std::string record_folder;
  int max_sms{};  // 0 leaves that to each transport
  int concurrent_teams{};
  bool early_launch{};
  bool graph_mixing{};
  std::string topology_file;
  std::string interface;  // for traffic between hosts; empty for any
  int port{};             // where the ranks of several hosts meet; 0 to derive it
  std::string secret;
  bool stats{};
  bool trace{};
  LogLevel log_level{};
};

// Throws TUTTI_ERROR_SETTING, naming the variable, for a value that it cannot read. With
// `first_error`, that message goes there and the default holds, unless the rendezvous needs the
// value.
Settings read_settings(std::string_view ucc_prefix = "", std::string* first_error = nullptr);

// Each setting's name, value and help.
std::string describe_settings();

// A warning for each variable of the environment that looks meant for Tutti, and that
// nothing reads, or for such a part of UCC's file. Each of `transports` has a tune variable.
std::vector<std::string> stray_variables(std::span<const std::string_view> transports);
// The names in the table, without UCC's.
std::vector<std::string_view> setting_names();

}  // namespace tutti
