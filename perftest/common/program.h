// What both programs do around their measurements: start, agree on an error, report and exit.
#pragma once

#include <tutti/tutti.h>

#include <functional>

#include "common/team.h"

namespace tutti::perftest {

inline constexpr int kExitFailed = 1;  // a wrong result, or an error on the way
inline constexpr int kExitRefused = 2;

struct Program {
  const char* name;
  // Runs before the ranks meet. Returns false if there is nothing to measure, as after --help.
  std::function<bool()> configure;
  std::function<tutti_team_options_t()> members = tutti_team_defaults;
  // Returns whether every result was right.
  std::function<bool(World&)> measure;
  // Runs last, unless a rank failed alone.
  std::function<void()> finish = [] {};
};

// Returns the exit status.
int run(const Program& program);

}  // namespace tutti::perftest
