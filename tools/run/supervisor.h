// The parent of the ranks: starts them, watches them and ends them.
#pragma once

#include <sys/types.h>

#include "job.h"

namespace tutti::launcher {

struct LauncherIds {
  pid_t pid;
  pid_t group;
};

// The value of a queued signal that must not be passed on.
inline constexpr int kRanksHaveIt = 1;

// Runs in a fork of the launcher. Returns the job's status when no descendant is left.
int supervise(const Job& job, LauncherIds launcher);

}  // namespace tutti::launcher
