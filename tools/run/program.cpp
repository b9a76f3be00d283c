#include "program.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <sstream>

#include "say.h"
#include "signals.h"

namespace tutti::launcher {
namespace {

namespace fs = std::filesystem;

bool is_executable(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
}

}  // namespace

std::optional<std::string> find_on_path(const std::string& name) {
  const char* path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "/usr/bin:/bin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    fs::path candidate = fs::path(folder.empty() ? "." : folder) / name;
    if (is_executable(candidate)) return candidate;
  }
  return std::nullopt;
}

std::string find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) {
    if (is_executable(name)) return name;
    if (access(name.c_str(), F_OK) != 0) {
      throw UsageError(kNotFound, fmt::format("cannot run \"{}\": {}", name, std::strerror(errno)));
    }
    throw UsageError(kNotExecutable, fmt::format("\"{}\" is not an executable file", name));
  }
  if (const auto found = find_on_path(name)) return *found;
  const fs::path beside = fs::read_symlink("/proc/self/exe").parent_path();
  if (is_executable(beside / name)) return beside / name;
  throw UsageError(kNotFound,
                   fmt::format("cannot find \"{}\" on PATH or in {}{}", name, beside.string(),
                               is_executable(name) ? "; did you mean ./" + name + "?" : ""));
}

void redirect(int stream, const std::string& path, int flags) {
  const int fd = checked(open(path.c_str(), flags, S_IRUSR | S_IWUSR), path.c_str());
  if (fd == stream) return;
  dup2(fd, stream);
  close(fd);
}

void execute(Command command) {
  for (const auto& [name, value] : command.environment) {
    if (value) {
      setenv(name.c_str(), value->c_str(), 1);
    } else {
      unsetenv(name.c_str());
    }
  }
  std::vector<char*> argv(command.argv.size() + 1, nullptr);
  for (size_t i = 0; i < command.argv.size(); ++i) argv[i] = command.argv[i].data();
  release_signals();
  execvp(command.path.c_str(), argv.data());
  say("cannot run \"{}\": {}", command.path, std::strerror(errno));
  _exit(kNotExecutable);
}

}  // namespace tutti::launcher
