// The command line.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace tutti::launcher {

struct Options {
  int ranks = 0;
  bool bind = true;
  bool mps = true;
  std::chrono::milliseconds grace{};
  std::vector<std::string> command;
};

// Nothing once --help or --version has been answered. Throws a UsageError.
std::optional<Options> parse_options(int argc, char** argv);

}  // namespace tutti::launcher
