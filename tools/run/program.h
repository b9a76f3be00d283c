// Finds a program and becomes it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tutti::launcher {

// Changes to the launcher's environment; std::nullopt removes a variable.
using EnvironmentChanges = std::map<std::string, std::optional<std::string>>;

struct Command {
  std::string path;
  std::vector<std::string> argv;
  EnvironmentChanges environment;
};

std::optional<std::string> find_on_path(const std::string& name);

// On PATH, or else beside the launcher. Throws a UsageError.
std::string find_program(const std::string& name);

// For a child of the launcher, after fork.
void redirect(int stream, const std::string& path, int flags);
[[noreturn]] void execute(Command command);

}  // namespace tutti::launcher
