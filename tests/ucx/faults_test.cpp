// Faults and long runs over UCX, alone and as the upper of two levels.
#include "tests/harness/faults.h"

#include <netinet/in.h>
#include <poll.h>

#include <csignal>

#include "tests/harness/nodes.h"
#include "tests/harness/soak.h"
#include "tests/ucx/ucx.h"

namespace {
std::atomic<pid_t> dies_at_next_connection;
}  // namespace

// Stands in for libc's, so that a peer can die between a connection and its first byte.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int connect(int socket, const sockaddr* to,
                                                      socklen_t length) {
  static const auto real = reinterpret_cast<decltype(&connect)>(dlsym(RTLD_NEXT, "connect"));
  const int result = real(socket, to, length);
  const int cause = errno;
  if (const pid_t peer = to->sa_family == AF_INET ? dies_at_next_connection.exchange(0) : 0) {
    kill(peer, SIGKILL);
    pollfd ended{.fd = socket, .events = POLLRDHUP};
    poll(&ended, 1, 10'000);
  }
  errno = cause;
  return result;
}

namespace tutti::test {
namespace {

using UcxFaults = UcxTest;

TEST_F(UcxFaults, OnOneLevel) { run_faults({.transports = "ucx"}, rounds(6, 150)); }

TEST_F(UcxFaults, OnTwoLevels) {
  const ScopedNodes nodes({2, 2});
  run_faults({.size = nodes.ranks}, rounds(6, 150));
}

TEST_F(UcxFaults, APeerThatDiesDuringTheFirstConnectionIsNamed) {
  const auto body = [](Rank& rank) {
    const pid_t mine = getpid();
    pid_t all[2];
    ASSERT_OK(tutti_allgather(rank.team().get(), &mine, all, 1, TUTTI_INT32, kNoStream));
    const TeamPtr team = rank.team("ucx=inf");
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_HOST));  // swaps addresses, and no more
    rank.meet();
    // Stopped, it leaves the connection in its backlog, which its death then resets.
    if (rank.rank == 1) stop_this_process();
    sleep_ms(50);
    dies_at_next_connection = all[1];
    EXPECT_ERROR(tutti_barrier(team.get(), kNoStream), TUTTI_ERROR_PEER, "rank 1");
    if (dies_at_next_connection == 0) return;
    ADD_FAILURE() << "the barrier made no connection";
    kill(all[1], SIGKILL);
  };
  on_processes(2, body, 1);
}

// Two workers take turns, so that the peer dies after each step of UCX's own handshake.
TEST_F(UcxFaults, APeerMayDieAtAnyStepOfItsConnection) {
  for (int turns = 1; turns <= 5; ++turns) {
    SCOPED_TRACE(turns);
    const auto body = [&](Rank& rank) {
      const auto ignore = [](void* /*context*/, const ucx::Worker::Arrival& /*arrival*/) {
        return false;
      };
      ucx::Worker& worker = *ucx::open_worker({.interface = "lo"}, ignore, nullptr);
      std::string address = worker.address();
      address.resize(4 * kKiB);
      ASSERT_OK(tutti_bcast(rank.team().get(), address.data(), address.data(), address.size(),
                            TUTTI_UINT8, 0, kNoStream));
      const auto progress = [&] {
        sleep_ms(5);
        while (worker.progress()) continue;
      };
      if (rank.rank == 1)
        worker.send(worker.endpoint(address), ucx::Worker::Form::wants_reply, {}, {}, nullptr);
      for (int half = 0; half < 2 * turns; ++half) {
        if (half % 2 != rank.rank) progress();
        rank.meet();
      }
      if (rank.rank == 1) raise(SIGKILL);
      for (int looks = 0; looks < 20; ++looks) progress();
    };
    on_processes(2, body, 1);
  }
}

TEST_F(UcxFaults, ASoakIsExactAndHoldsNoMore) {
  const ScopedVariable transports("TUTTI_TLS", "ucx");
  on_processes(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    soak_calls(team, rounds(2000, 1'000'000));
    soak_teams(team, rounds(30, 5000));
  });
}

}  // namespace
}  // namespace tutti::test
