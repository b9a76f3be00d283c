// Variables that a user meant for Tutti, and that it would silently ignore.
#include <algorithm>
#include <array>

#include "support/config_file.h"
#include "support/os.h"
#include "support/settings.h"

namespace tutti {
namespace {

constexpr std::string_view kPrefix = "TUTTI_";

// Behind the prefix: the build's options, what the tests and the PyTorch backend read, and what
// sites call an installation.
constexpr std::string_view kOtherNames =
    "CUDA UCX PMIX MPI TOOLS TESTS INSTALL SANITIZE WERROR LIBRARY HWLOC_LIBRARY FUZZ_TARGET "
    "NETTLE_LIBRARY HOGWEED_LIBRARY CUDA_MAJOR ROOT HOME DIR PATH PREFIX VERSION BIN LIB INC "
    "INCLUDE "
    "TORCH_ON_ERROR";

bool has_another_use(std::string_view name) {
  return is_one_of(name, kOtherNames) || name.starts_with("TEST_") || name.starts_with("PEER") ||
         name.ends_with("_INCLUDE_DIR") || is_one_of(name, "LIBCUXX_DIR OMPI_INTERNAL_DIR");
}

// The first of `known` that `name` is short for, as TRACE is for COLL_TRACE, or else the nearest.
std::string_view meant_by(std::string_view name, std::span<const std::string_view> known) {
  const auto holds_name = [words = split(name, "_")](std::string_view each) {
    return !words.empty() && std::ranges::all_of(words, [&](std::string_view word) {
      return word.size() > 1 &&
             (each.starts_with(word) || each.find(fmt::format("_{}", word)) != each.npos);
    });
  };
  const auto whole = std::ranges::find_if(known, holds_name);
  return whole == known.end() ? nearest(name, known) : *whole;
}

// "" for a variable that is read, or that is not Tutti's business.
std::string warning_about(std::string_view variable, std::span<const std::string_view> known) {
  const std::string loud = upper(trim(variable));
  if (!loud.starts_with("TUT")) return "";
  const size_t cut = loud.find('_') + 1;
  const std::string name = loud.substr(cut);
  const bool exists = std::ranges::find(known, name) != known.end();
  if (exists && variable == fmt::format("{}{}", kPrefix, name)) return "";
  // A typo in the prefix counts only before a setting's exact name.
  if (!loud.starts_with(kPrefix)) {
    if (!exists || nearest(loud.substr(0, cut - 1), std::array{kPrefix.substr(0, 5)}).empty())
      return "";
  } else if (!exists && has_another_use(name)) {
    return "";
  }
  const std::string_view meant = meant_by(name, known);
  return fmt::format("{:.100} is not a setting, and is ignored; {}", variable,
                     meant.empty() ? "tutti_info -c lists them"
                                   : fmt::format("did you mean \"{}{}\"?", kPrefix, meant));
}

// For a Service named "tutti-head", Kubernetes sets TUTTI_HEAD_SERVICE_HOST, and others that begin
// with TUTTI_HEAD_SERVICE_PORT and TUTTI_HEAD_PORT.
bool is_of_a_service(std::string_view variable) {
  for (size_t end = variable.find('_'); end != variable.npos; end = variable.find('_', end + 1)) {
    const std::string_view rest = variable.substr(end);
    if ((rest.starts_with("_SERVICE_") || rest.starts_with("_PORT")) &&
        read_variable(fmt::format("{}_SERVICE_HOST", variable.substr(0, end))))
      return true;
  }
  return false;
}

std::string warning_about_ucc_file() {
  const std::string path = ucc_config_path();
  const ConfigFile file(path);
  if (file.has_sections())
    return fmt::format("{}: Tutti reads only the lines before the first [section]", path);
  if (file.error().empty() || path.empty() || path == in_home("ucc.conf")) return "";
  return fmt::format("UCC_CONFIG_FILE: {:.200} is ignored: {}", path, file.error());
}

}  // namespace

std::vector<std::string> stray_variables(std::span<const std::string_view> transports) {
  std::vector<std::string> names;
  for (const std::string_view each : setting_names())
    names.emplace_back(each.substr(kPrefix.size()));
  for (const std::string_view each : transports) names.push_back("TL_" + upper(each) + "_TUNE");
  const std::vector<std::string_view> known(names.begin(), names.end());

  std::vector<std::string> warnings;
  for (const auto& [name, value] : environment()) {
    const std::string warning = warning_about(name, known);
    // A blank value counts as unset.
    if (!warning.empty() && !trim(value).empty() && !is_of_a_service(name))
      warnings.push_back(warning);
  }
  if (const std::string warning = warning_about_ucc_file(); !warning.empty())
    warnings.push_back(warning);
  return warnings;
}

}  // namespace tutti
