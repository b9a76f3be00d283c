// A file of NAME=value lines that stands in for variables, as UCC's ucc.conf or NCCL's nccl.conf.
#pragma once

#include <map>

#include "support/settings.h"

namespace tutti {

class ConfigFile {
 public:
  // One that cannot be read is empty.
  explicit ConfigFile(const std::string& path);

  // Of the lines before any [section]. Its name includes the path.
  std::optional<Variable> find(const std::string& name) const;
  // Why it cannot be read, or empty.
  const std::string& error() const { return error_; }
  bool has_sections() const { return has_sections_; }

 private:
  std::string path_;
  std::map<std::string, std::string> values_;
  std::string error_;
  bool has_sections_ = false;
};

// The path of a file in $HOME.
std::string in_home(std::string_view file);

// What UCC_CONFIG_FILE names, or by default ucc.conf in $HOME. Empty if it is set to nothing.
std::string ucc_config_path();

}  // namespace tutti
