// An allgather through version 1 of the PMI wire protocol, which MPICH's mpiexec serves on a socket
// that its ranks inherit. The program's MPI may use that too, but not while a team forms.
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "bootstrap/launcher.h"
#include "support/os.h"

namespace tutti {
namespace {

// The value of a field in "cmd=get_result rc=0 value=ab".
std::string_view field_of(std::string_view line, std::string_view name) {
  for (const std::string_view field : split(line, " ")) {
    if (field.starts_with(name) && field.substr(name.size()).starts_with('='))
      return field.substr(name.size() + 1);
  }
  return "";
}

class PmiClient {
 public:
  // Its copy of the socket lasts, whatever MPI_Finalize closes.
  explicit PmiClient(int size) {
    const std::optional<Variable> number = read_variable("PMI_FD");
    socket_ = Descriptor(number ? fcntl(number->number(0, INT32_MAX), F_DUPFD_CLOEXEC, 0) : -1);
    int family = 0;
    socklen_t length = sizeof family;
    if (getsockopt(socket_.number(), SOL_SOCKET, SO_DOMAIN, &family, &length) != 0 ||
        family != AF_UNIX) {
      fail(TUTTI_ERROR_SETTING,
           "PMI_SIZE is {}, and PMI_FD is not open, so Tutti cannot find the ranks of this "
           "launcher; start the program with tutti_run, or give options.bootstrap",
           size);
    }
    ask("cmd=init pmi_version=1 pmi_subversion=1");
    store_ = field_of(ask("cmd=get_my_kvsname"), "kvsname");
  }

  void put(std::string_view key, std::string_view value) {
    ask(fmt::format("cmd=put kvsname={} key={} value={}", store_, key, value));
  }
  std::string get(std::string_view key) {
    return std::string(
        field_of(ask(fmt::format("cmd=get kvsname={} key={}", store_, key)), "value"));
  }
  void enter_barrier() { say("cmd=barrier_in"); }
  bool has_left_barrier() { return hear(0).has_value(); }

  // mpiexec kills a job in which a rank that has spoken ends without this.
  void finalize() {
    if (getpid() == owner_) ask("cmd=finalize");
  }

 private:
  [[noreturn]] static void give_up(std::string_view why) {
    fail(TUTTI_ERROR_SYSTEM, "mpiexec {}; under MPI, make the team before MPI_Finalize", why);
  }

  void say(const std::string& request) {
    const std::string line = request + '\n';
    if (send(socket_.number(), line.data(), line.size(), MSG_NOSIGNAL) != std::ssize(line))
      give_up("has hung up");
  }

  std::optional<std::string> hear(int milliseconds) {
    for (pollfd state{socket_.number(), POLLIN}; !heard_.ends_with('\n');) {
      const int ready = poll(&state, 1, milliseconds);
      if (ready == 0) return std::nullopt;
      if (ready < 0) continue;
      std::array<char, 1024> part{};
      const ssize_t got = recv(socket_.number(), part.data(), part.size(), 0);
      if (got <= 0) give_up("has hung up");
      heard_.append(part.data(), got);
    }
    return std::exchange(heard_, "");
  }

  // All but a barrier is answered at once.
  std::string ask(const std::string& request) {
    say(request);
    const std::optional<std::string> answer = hear(30'000);
    if (!answer) give_up("does not answer");
    if (!is_one_of(fmt::format("rc={}", field_of(*answer, "rc")), "rc= rc=0"))
      give_up(fmt::format("answers \"{:.100}\"", trim(*answer)));
    return *answer;
  }

  Descriptor socket_;
  pid_t owner_ = getpid();
  std::string store_;
  std::string heard_;
};

PmiClient* pmi_client = nullptr;
bool exits_well = false;

// After all atexit handlers, one of which may call MPI_Finalize; then mpiexec has hung up. A rank
// that fails says nothing, so that its peers are not left waiting in MPI.
[[gnu::destructor]] void finalize_pmi() try {
  if (exits_well) pmi_client->finalize();
} catch (const Error&) {  // NOLINT(bugprone-empty-catch)
}

// Each rank puts its bytes in hexadecimal under a new key, and gets all after a barrier. No part of
// Tutti's is too long for a value, which has up to 1,023 characters.
struct PmiGather {
  tutti_status_t start(const void* mine, void* into, size_t length) {
    static int gathers = 0;
    number = gathers++;
    all = static_cast<uint8_t*>(into);
    bytes = length;
    const auto in_hex = [](uint8_t byte) { return fmt::format("{:02x}", byte); };
    pmi_client->put(key_of_rank(rank),
                    join(std::span(static_cast<const uint8_t*>(mine), bytes), "", in_hex));
    pmi_client->enter_barrier();
    return TUTTI_OK;
  }

  tutti_status_t test() const {
    if (!pmi_client->has_left_barrier()) return TUTTI_IN_PROGRESS;
    for (int each = 0; each < size; ++each) {
      const std::string value = pmi_client->get(key_of_rank(each));
      if (value.size() != 2 * bytes) return TUTTI_ERROR_MISMATCH;
      for (size_t i = 0; i < bytes; ++i)
        all[each * bytes + i] = parse_number<uint8_t>(value.substr(2 * i, 2), 16).value_or(0);
    }
    return TUTTI_OK;
  }

  std::string key_of_rank(int each) const { return fmt::format("tutti-{}-{}", number, each); }

  int rank;
  int size;
  int number = 0;
  uint8_t* all = nullptr;
  size_t bytes = 0;
};

}  // namespace

tutti_bootstrap_t pmi_bootstrap(int rank, int size, std::shared_ptr<void>& context) {
  if (!pmi_client) {
    pmi_client = new PmiClient(size);
    on_exit([](int status, void* /*unused*/) { exits_well = status == 0; }, nullptr);
  }
  context = std::make_shared<PmiGather>(PmiGather{rank, size});
  return {[](void* gather, const void* mine, void* all, size_t bytes) {
            return static_cast<PmiGather*>(gather)->start(mine, all, bytes);
          },
          [](void* gather) { return static_cast<PmiGather*>(gather)->test(); }, context.get()};
}

}  // namespace tutti
