// Stops all of a test's processes for a while, as a scheduler or Ctrl-Z does to a job.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "tests/harness/ranks.h"

namespace tutti::test {

// Runs `body` in a process group of its own.
inline void as_job(const std::function<void()>& body) {
  on_processes(1, [&](Rank& /*only*/) {
    ASSERT_EQ(setpgid(0, 0), 0);
    body();
  });
}

// From within `as_job`. Returns once the job goes on.
inline void stop_job(int milliseconds) {
  const pid_t job = getpgrp();
  const pid_t outsider = fork();
  if (outsider == 0) {
    setpgid(0, 0);
    kill(-job, SIGSTOP);
    sleep_ms(milliseconds);
    kill(-job, SIGCONT);
    _exit(0);
  }
  waitpid(outsider, nullptr, 0);
}

}  // namespace tutti::test
