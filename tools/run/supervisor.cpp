#include "supervisor.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "children.h"
#include "say.h"

namespace tutti::launcher {
namespace {

// Long enough for a filter on a rank's output to write its last lines.
constexpr std::chrono::milliseconds kOrphansMayFinish{200};

// The parent may have died before the request, and then no signal comes.
void signal_on_death_of(pid_t parent, int signal) {
  prctl(PR_SET_PDEATHSIG, signal);
  if (getppid() != parent) _exit(kFailed);
}

class Ranks {
 public:
  explicit Ranks(const Job& job) : job_(job) {}

  void start(pid_t group) {
    const pid_t supervisor = getpid();
    try {
      for (int rank = 0; rank < job_.ranks; ++rank) {
        running_[fork_child([&]() -> int { become(rank, supervisor, group); })] = rank;
      }
    } catch (const std::system_error& error) {
      say("rank {}: {}", running_.size(), error.what());
      status_ = kFailed;
      send_and_escalate(SIGTERM);
    }
  }

  int wait() {
    while (!running_.empty()) {
      const auto info = next_signal(killed_ ? kNever : deadline_);
      if (!info) {
        say("sending {} to {}", next_ == SIGTERM ? "SIGTERM" : "SIGKILL", name_running());
        send_and_escalate(next_);
      } else if (info->si_signo == SIGCHLD) {
        // Signals merge, but the one kept names the child that ended first.
        reap(info->si_pid);
        reap(-1);
      } else if (info->si_signo == orphan_signal()) {
        if (next_ == SIGTERM) send_and_escalate(SIGTERM);
      } else {
        pass_on(*info);
      }
    }
    return status_;
  }

 private:
  [[noreturn]] void become(int rank, pid_t supervisor, pid_t group) const {
    signal_on_death_of(supervisor, SIGKILL);
    setpgid(0, group);  // only the launcher's group may read the terminal, and obeys Ctrl-Z
    if (rank != 0) redirect(STDIN_FILENO, "/dev/null", O_RDONLY);
    if (!job_.shares.empty() && !bind_to(job_.shares[rank])) {
      say("warning: rank {} could not be bound to its cores", rank);
    }
    Command command = job_.command;
    command.environment["RANK"] = command.environment["LOCAL_RANK"] = std::to_string(rank);
    execute(std::move(command));
  }

  void reap(pid_t which) {
    int raw = 0;
    for (pid_t pid = 0; (pid = waitpid(which, &raw, WNOHANG)) > 0;) {
      const auto ended = running_.extract(pid);
      if (ended && raw != 0) note_failure(ended.mapped(), pid, raw);
    }
  }

  // Later exits are the first one's echo. A later crash may be its cause, so that is named too.
  void note_failure(int rank, pid_t pid, int raw) {
    if (WIFSIGNALED(raw) && (explained_.insert(WTERMSIG(raw)).second || status_ == 0)) {
      say("rank {} (pid {}) was killed by {}", rank, pid, describe_signal(WTERMSIG(raw)));
    } else if (status_ == 0) {
      say("rank {} (pid {}) exited with status {}", rank, pid, WEXITSTATUS(raw));
    }
    if (status_ == 0) status_ = shell_status(raw);
    start_grace();
  }

  // A repeat does not hurry the end: timeout(1), for one, sends each signal twice.
  void pass_on(const siginfo_t& info) {
    if (info.si_code != SI_QUEUE || info.si_value.sival_int != kRanksHaveIt) send(info.si_signo);
    if (!ends_the_job(info.si_signo)) return;
    start_grace();
    if (info.si_signo == SIGTERM) next_ = SIGKILL;
  }

  // Ranks get time to end by themselves: under MPS, one that is killed with work on the GPU can
  // cost other clients their context.
  void start_grace() { deadline_ = std::min(deadline_, Clock::now() + job_.grace); }

  void send_and_escalate(int signal) {
    send(signal);
    next_ = SIGKILL;
    killed_ = signal == SIGKILL;
    deadline_ = Clock::now() + job_.grace;
  }

  void send(int signal) {
    explained_.insert(signal);
    for (const auto& [pid, rank] : running_) kill(pid, signal);
  }

  std::string name_running() const {
    const int rank = running_.begin()->second;
    if (running_.size() == 1) return fmt::format("rank {}, which is still running", rank);
    return fmt::format("the {} ranks that are still running", running_.size());
  }

  const Job& job_;
  std::map<pid_t, int> running_;
  std::set<int> explained_;  // signals that were sent or have been named
  int status_ = 0;
  int next_ = SIGTERM;  // what the ranks get at the deadline
  Deadline deadline_ = kNever;
  bool killed_ = false;
};

}  // namespace

int supervise(const Job& job, LauncherIds launcher) {
  signal_on_death_of(launcher.pid, orphan_signal());
  become_cleaner("tutti-ranks");
  Ranks ranks(job);
  ranks.start(launcher.group);
  const int status = ranks.wait();
  const Deadline term_at = Clock::now() + kOrphansMayFinish;
  end_children(term_at, term_at + job.grace);
  return status;
}

}  // namespace tutti::launcher
