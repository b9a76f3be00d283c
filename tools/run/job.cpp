#include "job.h"

#include <sys/wait.h>
#include <unistd.h>

#include "children.h"
#include "say.h"
#include "supervisor.h"

namespace tutti::launcher {
namespace {

// A terminal sends these to the whole foreground group, which holds the ranks too.
bool from_keyboard(const siginfo_t& info) {
  return info.si_code == SI_KERNEL && (info.si_signo == SIGINT || info.si_signo == SIGQUIT);
}

}  // namespace

JobResult run_job(const Job& job) {
  adopt_orphans();
  // The keeper of MPS, and whatever a shell started before it became the launcher.
  const std::set<pid_t> outsiders = children();
  const LauncherIds launcher{.pid = getpid(), .group = getpgrp()};
  const pid_t supervisor = fork_child([&] { return supervise(job, launcher); });

  bool interrupted = false;
  int raw = 0;
  while (waitpid(supervisor, &raw, WNOHANG) == 0) {
    const siginfo_t info = *next_signal(kNever);
    if (info.si_signo == SIGCHLD) continue;
    interrupted |= info.si_signo == SIGINT;
    sigqueue(supervisor, info.si_signo, {.sival_int = from_keyboard(info) ? kRanksHaveIt : 0});
  }
  if (WIFSIGNALED(raw)) {
    say("the ranks' supervisor was killed by {}", describe_signal(WTERMSIG(raw)));
    end_children(Clock::now(), Clock::now() + job.grace, outsiders);
  }
  return {shell_status(raw), interrupted};
}

}  // namespace tutti::launcher
