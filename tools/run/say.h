// How the launcher talks to the user.
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

namespace tutti::launcher {

// The launcher's own exit statuses, as a shell has them.
inline constexpr int kFailed = 1;
inline constexpr int kBadUsage = 2;
inline constexpr int kNotExecutable = 126;
inline constexpr int kNotFound = 127;

// Ends the launcher with an error message and a status.
struct UsageError : std::runtime_error {
  UsageError(int exit_status, const std::string& message)
      : std::runtime_error(message), status(exit_status) {}
  int status;
};

// One write, so that ranks cannot cut into the line. A closed stderr must not stop a clean-up.
template <class... Args>
void say(fmt::format_string<Args...> format, Args&&... args) {
  const std::string line = "tutti_run: " + fmt::format(format, std::forward<Args>(args)...) + "\n";
  std::fputs(line.c_str(), stderr);
}

// Passes on a system call's result, or throws.
inline int checked(int result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

}  // namespace tutti::launcher
