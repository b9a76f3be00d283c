#include "support/config_file.h"

#include <unistd.h>

#include <cstring>

#include "support/arithmetic.h"
#include "support/text_file.h"

namespace tutti {

ConfigFile::ConfigFile(const std::string& path) : path_(path) {
  // Mostly there is none, and each new team looks.
  if (access(path.c_str(), F_OK) != 0) {
    error_ = fmt::format("cannot open it: {}", std::strerror(errno));
    return;
  }
  std::string text;
  try {
    text = read_text_file(path, kMiB);
  } catch (const Error& error) {
    error_ = error.what();
  }
  for (std::string_view line : split(text, "\n")) {
    has_sections_ = line.starts_with('[');
    if (has_sections_) break;
    line = line.substr(0, std::min(line.find(" ;"), line.find("\t;")));
    const size_t sign = line.find('=');
    if (sign != std::string_view::npos)
      values_[std::string(trim(line.substr(0, sign)))] = trim(line.substr(sign + 1));
  }
}

std::optional<Variable> ConfigFile::find(const std::string& name) const {
  const auto found = values_.find(name);
  if (found == values_.end() || found->second.empty()) return std::nullopt;
  return Variable{fmt::format("{} in {}", name, path_), found->second};
}

std::string in_home(std::string_view file) {
  const char* const home = std::getenv("HOME");
  return home ? fmt::format("{}/{}", home, file) : "";
}

std::string ucc_config_path() {
  const char* const named = std::getenv("UCC_CONFIG_FILE");
  return !named || lower(trim(named)) == "auto" ? in_home("ucc.conf") : std::string(trim(named));
}

}  // namespace tutti
