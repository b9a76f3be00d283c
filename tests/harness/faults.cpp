#include "tests/harness/faults.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <chrono>
#include <csignal>
#include <ctime>

#include "support/vocabulary.h"
#include "tests/harness/mail.h"

namespace tutti::test {
namespace {

constexpr double kPatience = 1.5;
constexpr int kForming = -1;

struct Fault {
  int size;
  int victim;
  int signal;
  int step;  // at whose start the fuse is lit
  long fuse_ns;
  unsigned seed;
};

// Shared by a round's processes.
struct Scene {
  std::atomic<pid_t> victim;
  std::atomic<int> survivors_done;
  std::atomic<int64_t> lit_at;
  std::atomic<int64_t> slowest;
};

int64_t nanoseconds() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

void light_fuse(const Fault& fault, Scene& scene) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = fault.signal;
  timer_t timer{};
  ASSERT_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
  const itimerspec when{.it_value = {0, fault.fuse_ns}};
  scene.lit_at = nanoseconds();
  ASSERT_EQ(timer_settime(timer, 0, &when, nullptr), 0);
}

// A message names only its own peer, so a stopped rank is sought by collectives alone.
tutti_status_t take_step(const TeamPtr& team, const Fault& fault, double timeout,
                         std::mt19937& random, Memory& memory) {
  const int rank = tutti_team_rank(team.get());
  const size_t kind = random() % (kCollectiveCount + (fault.signal == SIGKILL ? 2 : 0));
  const int64_t most = random() % 4 == 0 ? 300'000 : 200;
  if (kind >= kCollectiveCount) {
    const Mail mail(random_letters(random, fault.size, most, false), rank, memory);
    if (mail.calls().empty()) return TUTTI_OK;
    const RequestPtr request = prepare_all(team, mail.calls());
    tutti_status_t status = tutti_start(request.get(), kNoStream);
    if (status == TUTTI_OK) status = tutti_wait(request.get());
    if (status == TUTTI_OK) EXPECT_TRUE(mail.delivered());
    return status;
  }
  const TestCase problem(
      random_spec(random, static_cast<tutti_collective_t>(kind), rank, fault.size, most), rank,
      fault.size, memory);
  tutti_call_t call = problem.call();
  call.timeout = timeout;
  const tutti_status_t status = tutti_call(team.get(), &call, kNoStream);
  EXPECT_TRUE(status == TUTTI_OK ? problem.solved() : problem.in_bounds());
  return status;
}

void carry_on(const TeamPtr& team, const Fault& fault, Memory& memory) {
  std::vector<int32_t> survivors(fault.size);
  tutti_team_options_t options = tutti_team_defaults();
  ASSERT_OK(tutti_team_survivors(team.get(), survivors.data(), &options.size));
  survivors.resize(options.size);
  ASSERT_THAT(survivors, testing::AllOf(testing::SizeIs(fault.size - 1),
                                        testing::Not(testing::Contains(fault.victim))));
  options.parent = team.get();
  options.members = survivors.data();
  options.timeout = 30;
  const TeamPtr rest = Rank::join(options);
  const TestCase problem({TUTTI_ALLREDUCE, 100, TUTTI_INT32}, tutti_team_rank(rest.get()),
                         options.size, memory);
  ASSERT_OK(tutti_call(rest.get(), &problem.call(), kNoStream));
  EXPECT_TRUE(problem.solved());
}

void play(Rank& rank, const Venue& venue, const Fault& fault, Scene& scene) {
  setenv("TUTTI_LOG_LEVEL", "off", 1);
  Memory& memory = venue.enter(rank);
  const auto options = [&] {
    tutti_team_options_t made = rank.options();
    made.transports = venue.transports;
    made.tune = venue.tune;
    return made;
  };
  // Loading a library may take longer than the deadline that a stopped rank gets.
  const TestCase warm_up({TUTTI_ALLTOALLV, 100}, rank.rank, rank.size, memory);
  ASSERT_OK(tutti_call(Rank::join(options()).get(), &warm_up.call(), kNoStream));
  const bool doomed = rank.rank == fault.victim;
  if (doomed) scene.victim = getpid();
  // A group with a stopped member gets SIGHUP if the shell that started it ends.
  if (doomed) setpgid(0, 0);
  rank.meet();

  // A rank that dies before the ranks have met cannot be told from one that is late.
  const bool may_time_out = fault.signal == SIGSTOP || fault.step == kForming;
  tutti_team_options_t chosen = options();
  if (fault.step == kForming) chosen.timeout = kPatience;
  if (doomed && fault.step == kForming) light_fuse(fault, scene);
  tutti_team_t* made = nullptr;
  tutti_status_t status = tutti_team_create(&chosen, &made);
  TeamPtr team(made, tutti_team_destroy);
  std::mt19937 random(fault.seed);
  for (int step = 0; status == TUTTI_OK; ++step) {
    if (doomed && step == fault.step) light_fuse(fault, scene);
    status =
        take_step(team, fault, may_time_out && step >= fault.step ? kPatience : 0, random, memory);
  }
  const bool is_late = fault.signal == SIGSTOP || (may_time_out && status == TUTTI_ERROR_TIMEOUT);
  EXPECT_ERROR(status, is_late ? TUTTI_ERROR_TIMEOUT : TUTTI_ERROR_PEER,
               fmt::format("{} rank {}", is_late ? "for" : "(needs|reach)", fault.victim));
  if (!is_late) {
    const int64_t took = nanoseconds() - scene.lit_at;
    for (int64_t seen = 0; seen < took && !scene.slowest.compare_exchange_weak(seen, took);) {
    }
  }
  if (!may_time_out) carry_on(team, fault, memory);
  if (team) EXPECT_EQ(tutti_team_destroy(team.release()), status);
}

}  // namespace

int rounds(int quick, int full) { return std::getenv("TUTTI_TEST_LONG") ? full : quick; }

void run_faults(const Venue& venue, int count) {
  void* const page =
      mmap(nullptr, sizeof(Scene), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  Scene& scene = *new (page) Scene{};
  for (int round = 0; round < count && !testing::Test::HasFailure(); ++round) {
    std::mt19937 random(round);
    const auto below = [&](int end) { return static_cast<int>(random() % end); };
    Fault fault{.size = venue.size > 0 ? venue.size : 2 + below(3)};
    fault.victim = below(fault.size);
    fault.signal = round % 4 == 1 ? SIGSTOP : SIGKILL;
    fault.step = below(3) == 0 ? below(2) - 1 : below(12);
    fault.fuse_ns = 1 + below(2'000'000);
    fault.seed = random();
    SCOPED_TRACE(fmt::format("round {}: signal {} to rank {}, {} ns into step {}", round,
                             fault.signal, fault.victim, fault.fuse_ns, fault.step));
    scene.victim = scene.survivors_done = 0;
    const auto body = [&](Rank& rank) {
      EXPECT_NO_THROW(play(rank, venue, fault, scene));
      const bool last = rank.rank != fault.victim && ++scene.survivors_done == fault.size - 1;
      if (last && fault.signal == SIGSTOP && scene.victim != 0) kill(scene.victim, SIGKILL);
    };
    venue.launch(fault.size, body, fault.victim);
  }
  fmt::print("{} rounds; the slowest survivor knew of a death after {} ms\n", count,
             scene.slowest / 1'000'000);
  munmap(page, sizeof(Scene));
}

}  // namespace tutti::test
