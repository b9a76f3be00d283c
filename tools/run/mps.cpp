#include "mps.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "children.h"
#include "gpus.h"
#include "say.h"

namespace tutti::launcher {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr const char* kControl = "nvidia-cuda-mps-control";
constexpr const char* kPipeVariable = "CUDA_MPS_PIPE_DIRECTORY";
constexpr int kMaxClients = 48;  // on one GPU
constexpr auto kTimeout = 10s;
// The daemon makes sockets two levels below the temporary folder, and their paths end at 107 bytes.
constexpr size_t kLongestTemporaryPath = 40;

void warn_time_sliced(std::string_view reason) {
  say("warning: ranks share a GPU without MPS, so they run time-sliced and slower: {}", reason);
}

EnvironmentChanges folder_variables(const fs::path& folder) {
  return {{kPipeVariable, folder / "pipe"}, {"CUDA_MPS_LOG_DIRECTORY", folder / "log"}};
}

bool has_socket(const fs::path& pipes) { return access((pipes / "control").c_str(), F_OK) == 0; }

// Reaps other children too: the control program may be waiting for the daemon to vanish.
std::optional<int> wait_for(pid_t child) {
  const Deadline deadline = Clock::now() + kTimeout;
  do {
    int raw = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &raw, WNOHANG)) > 0;) {
      if (pid == child) return shell_status(raw);
    }
  } while (next_signal(deadline));
  kill(child, SIGKILL);
  return std::nullopt;
}

// The private folders, and the daemon in them. Lives in the keeper.
class Daemon {
 public:
  explicit Daemon(std::string control) : control_(std::move(control)) {
    const char* variable = std::getenv("TMPDIR");
    const std::string wanted = variable != nullptr ? variable : "";
    const bool usable = wanted.starts_with('/') && wanted.size() <= kLongestTemporaryPath &&
                        access(wanted.c_str(), W_OK) == 0;
    std::string name = (usable ? wanted : "/tmp") + "/tutti-mps-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) checked(-1, "cannot make a temporary folder");
    folder_ = name;
  }
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  ~Daemon() {
    try {
      const bool quitting = started_ && ask("quit", folder_variables(folder_));
      const Deadline term_at = Clock::now() + (quitting ? kTimeout : 0s);
      end_children(term_at, term_at + 2s);
      fs::remove_all(folder_);
    } catch (const std::exception& error) {
      say("warning: cannot clean up after MPS: {}", error.what());
    }
  }

  const fs::path& folder() const { return folder_; }

  // A socket outlives its daemon, so only an answer proves one.
  bool user_runs_one() const {
    const char* pipes = std::getenv(kPipeVariable);
    return has_socket(pipes != nullptr ? pipes : "/tmp/nvidia-mps") && ask("get_server_list", {});
  }

  void start() {
    fs::create_directory(folder_ / "pipe");
    fs::create_directory(folder_ / "log");
    const EnvironmentChanges variables = folder_variables(folder_);
    const std::optional<int> status = control({kControl, "-d"}, variables, "/dev/null");
    if (!status) throw failure("did not return");
    if (*status != 0) throw failure(fmt::format("exited with status {}", *status));
    // A client that comes before the socket runs without MPS, and says nothing.
    const Deadline deadline = Clock::now() + 1s;
    while (!has_socket(folder_ / "pipe") && Clock::now() < deadline) {
      next_signal(Clock::now() + 2ms);
    }
    started_ = has_socket(folder_ / "pipe") || ask("get_server_list", variables);
    if (!started_) throw failure("started no daemon");
  }

 private:
  std::optional<int> control(const std::vector<std::string>& argv,
                             const EnvironmentChanges& variables, const std::string& input) const {
    return wait_for(fork_child([&]() -> int {
      redirect(STDIN_FILENO, input, O_RDONLY);
      // A daemon that kept the launcher's streams would hold the user's pipes open.
      redirect(STDOUT_FILENO, folder_ / "output", O_WRONLY | O_CREAT | O_TRUNC);
      dup2(STDOUT_FILENO, STDERR_FILENO);
      execute({control_, argv, variables});
    }));
  }

  bool ask(std::string_view request, const EnvironmentChanges& variables) const {
    std::ofstream(folder_ / "request") << request << '\n';
    return control({kControl}, variables, folder_ / "request") == 0;
  }

  std::runtime_error failure(std::string_view what) const {
    std::ifstream output(folder_ / "output");
    std::string line;
    std::getline(output, line);
    return std::runtime_error(
        fmt::format("{} -d {}{}", kControl, what, line.empty() ? "" : " (" + line + ")"));
  }

  std::string control_;
  fs::path folder_;
  bool started_ = false;
};

// Sends the daemon's folder, or ends without a word if there is no private daemon.
int keep(const std::string& control, const Descriptor& lifeline) {
  become_cleaner("tutti-mps");
  try {
    Daemon daemon(control);
    if (daemon.user_runs_one()) return 0;
    daemon.start();
    const std::string folder = daemon.folder();
    send(lifeline.number(), folder.data(), folder.size(), MSG_NOSIGNAL);
    char nothing = 0;
    while (recv(lifeline.number(), &nothing, 1, 0) < 0 && errno == EINTR) continue;
  } catch (const std::exception& error) {
    warn_time_sliced(error.what());
  }
  return 0;
}

}  // namespace

Mps::Mps(int ranks_per_gpu) {
  if (ranks_per_gpu > kMaxClients) {
    warn_time_sliced(fmt::format("MPS serves at most {} processes on a GPU", kMaxClients));
    return;
  }
  const auto control = find_on_path(kControl);
  if (!control) {
    warn_time_sliced(fmt::format("{} is not on PATH", kControl));
    return;
  }

  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()),
          "cannot open a socket");
  lifeline_ = Descriptor(ends[0]);
  {
    const Descriptor keepers_end(ends[1]);
    keeper_ = fork_child([&] {
      lifeline_ = Descriptor();
      return keep(*control, keepers_end);
    });
  }
  std::array<char, PATH_MAX> folder{};
  if (recv(lifeline_.number(), folder.data(), folder.size() - 1, 0) <= 0) return;
  environment_ = folder_variables(folder.data());

  // The daemon has applied the list, and shows its clients those GPUs numbered from 0. Applied
  // again, indices would name other GPUs or none. UUIDs stay true.
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && lists_indices(visible)) {
    environment_["CUDA_VISIBLE_DEVICES"] = std::nullopt;
  }
}

Mps::~Mps() {
  lifeline_ = Descriptor();
  if (keeper_ > 0) waitpid(keeper_, nullptr, 0);
}

}  // namespace tutti::launcher
