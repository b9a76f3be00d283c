// Runs the ranks to their end.
//
// The launcher forks a supervisor, and the supervisor forks the ranks. So when either of the two
// is killed, the other is left to clean up.
#pragma once

#include <chrono>
#include <vector>

#include "binding.h"
#include "program.h"

namespace tutti::launcher {

struct Job {
  Command command;
  int ranks;
  std::vector<Cpus> shares;         // by rank; empty for no binding
  std::chrono::milliseconds grace;  // before SIGTERM, and again before SIGKILL
};

struct JobResult {
  int status;        // of the first rank that failed, or 0
  bool interrupted;  // the launcher got SIGINT
};

JobResult run_job(const Job& job);

}  // namespace tutti::launcher
