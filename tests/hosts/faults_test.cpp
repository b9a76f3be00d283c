// Rounds in which ranks on several hosts run random calls, and meet one fault at a random moment.
#include "tests/harness/faults.h"

#include <fmt/ranges.h>

#include "support/vocabulary.h"
#include "tests/harness/mail.h"
#include "tests/harness/process.h"
#include "tests/hosts/hosts.h"

namespace tutti::test {
namespace {

using FaultsAcrossHosts = HostsTest;

struct HostFault {
  enum Kind { kill, outage, stop, cut };
  static constexpr const char* kNames[] = {"kill", "outage", "stop", "cut"};

  explicit HostFault(int round) : kind(static_cast<Kind>(round % 4)), seed(round) {
    std::mt19937 random(round);
    const auto below = [&](size_t end) { return static_cast<int>(random() % end); };
    const int hosts = 2 + below(2);
    for (int rank = 0, size = hosts + below(3); rank < size; ++rank)
      host_of.push_back(rank < hosts ? rank : below(hosts));
    victim = below(host_of.size());
    link = below(2) == 0 ? Link::drops_packets : Link::has_no_carrier;
    fuse_ms = below(2) == 0 ? below(10) : below(200);
    length_ms = below(4000);
    strikes_set_up = kind == outage && link == Link::drops_packets && below(2) == 0;
  }

  bool is_cut_off(int rank) const { return host_of[rank] == host_of[victim]; }
  // Those that have to go on as the job afterwards.
  std::vector<int32_t> heirs() const {
    std::vector<int32_t> sides[2];
    for (int rank = 0; rank < std::ssize(host_of); ++rank)
      sides[(kind == cut ? is_cut_off(rank) : rank == victim) ? 1 : 0].push_back(rank);
    const bool prevails = sides[1].size() > sides[0].size() ||
                          (sides[1].size() == sides[0].size() && sides[1].front() == 0);
    return sides[kind == cut && prevails ? 1 : 0];
  }

  Kind kind;
  unsigned seed;
  std::vector<int> host_of;
  int victim;  // or its host
  Link link;
  int fuse_ms;
  int length_ms;
  bool strikes_set_up;  // otherwise the team has formed, but may have yet to connect
};

// Shared by a round's processes.
struct FaultScene {
  std::atomic<pid_t> victim;
  std::atomic<int> ready;
  std::atomic<int> done;
  std::atomic<bool> is_over;
};

// A call, and then an allreduce by which all ranks end at the same step.
tutti_status_t run_step(const TeamPtr& team, std::mt19937& random, double timeout,
                        int32_t& is_over) {
  const int rank = tutti_team_rank(team.get());
  const int size = tutti_team_size(team.get());
  const size_t kind = random() % (kCollectiveCount + (timeout == 0 ? 2 : 0));
  const int64_t most = random() % 4 == 0 ? 500'000 : 200;
  tutti_status_t status = TUTTI_OK;
  if (kind >= kCollectiveCount) {
    const Mail mail(random_letters(random, size, most, false), rank);
    if (!mail.calls().empty()) {
      const RequestPtr request = prepare_all(team, mail.calls());
      status = tutti_start(request.get(), kNoStream);
      if (status == TUTTI_OK) status = tutti_wait(request.get());
    }
    if (status == TUTTI_OK) EXPECT_TRUE(mail.delivered());
  } else {
    const TestCase problem(
        random_spec(random, static_cast<tutti_collective_t>(kind), rank, size, most), rank, size);
    tutti_call_t call = problem.call();
    call.timeout = timeout;
    status = tutti_call(team.get(), &call, kNoStream);
    EXPECT_TRUE(status == TUTTI_OK ? problem.solved() : problem.in_bounds());
  }
  tutti_call_t vote = tutti_call_of(TUTTI_ALLREDUCE);
  vote.input = vote.output = {.data = &is_over, .count = 1, .type = TUTTI_INT32};
  vote.op = TUTTI_MIN;
  vote.timeout = timeout;
  return status == TUTTI_OK ? tutti_call(team.get(), &vote, kNoStream) : status;
}

void expect_heirs_go_on(const TeamPtr& team, const HostFault& fault) {
  std::vector<int32_t> survivors(fault.host_of.size());
  tutti_team_options_t options = tutti_team_defaults();
  const tutti_status_t status = tutti_team_survivors(team.get(), survivors.data(), &options.size);
  if (std::ranges::count(fault.heirs(), tutti_team_rank(team.get())) == 0) {
    EXPECT_ERROR(status, TUTTI_ERROR_PEER, "this side must not");
    return;
  }
  ASSERT_OK(status);
  survivors.resize(options.size);
  ASSERT_EQ(survivors, fault.heirs());
  options.parent = team.get();
  options.members = survivors.data();
  expect_sum(Rank::join(options));
}

void suffer(int rank, const HostFault& fault, FaultScene& scene) {
  setenv("TUTTI_LOG_LEVEL", "off", 1);
  if (fault.kind == HostFault::cut) setenv("TUTTI_HOST_TIMEOUT", "1", 1);
  if (rank == fault.victim) {
    scene.victim = getpid();
    setpgid(0, 0);  // a group with a stopped member gets SIGHUP if the shell that started it ends
  }
  if (fault.strikes_set_up) ++scene.ready;
  TeamPtr team = world();
  // Loading UCX may take longer than the deadline that a stopped rank gets.
  if (fault.kind == HostFault::stop) expect_sum(team);
  if (!fault.strikes_set_up) ++scene.ready;

  std::mt19937 random(fault.seed);
  tutti_status_t status = TUTTI_OK;
  for (int32_t is_over = 0; status == TUTTI_OK && is_over == 0;) {
    is_over = scene.is_over ? 1 : 0;
    status = run_step(team, random, fault.kind == HostFault::stop ? 2.5 : 0, is_over);
  }
  if (fault.kind == HostFault::outage) {
    ASSERT_OK(status);
  } else if (fault.kind == HostFault::stop) {
    EXPECT_ERROR(status, TUTTI_ERROR_TIMEOUT, fmt::format("for rank {}", fault.victim));
  } else {
    EXPECT_ERROR(status, TUTTI_ERROR_PEER,
                 fault.kind == HostFault::kill ? fmt::format("(needs|reach) rank {}", fault.victim)
                                               : "has not answered|no connection has opened");
    expect_heirs_go_on(team, fault);
  }
  EXPECT_EQ(tutti_team_destroy(team.release()), status);
}

// Ranks that hang die with the process that made their hosts.
void strike(const HostFault& fault, FaultScene& scene, pid_t maker) {
  const auto size = static_cast<int>(fault.host_of.size());
  const bool hits_link = fault.kind == HostFault::outage || fault.kind == HostFault::cut;
  EXPECT_TRUE(eventually([&] { return scene.ready == size; }));
  sleep_ms(fault.fuse_ms);
  if (hits_link) {
    set_link(fault.host_of[fault.victim], fault.link);
  } else {
    kill(scene.victim, fault.kind == HostFault::kill ? SIGKILL : SIGSTOP);
  }
  if (fault.kind == HostFault::outage) {
    sleep_ms(fault.length_ms);
    set_link(fault.host_of[fault.victim], Link::works);
    scene.is_over = true;
  }
  const bool all_end = eventually([&] { return scene.done == size - (hits_link ? 0 : 1); });
  EXPECT_TRUE(all_end) << "a rank hangs";
  if (fault.kind == HostFault::cut) set_link(fault.host_of[fault.victim], Link::works);
  if (fault.kind == HostFault::stop) kill(scene.victim, SIGKILL);
  if (!all_end) kill(maker, SIGKILL);
}

void play_round(int round) {
  const HostFault fault(round);
  SCOPED_TRACE(fmt::format("round {}: {} of rank {} after {} ms, on hosts {}", round,
                           HostFault::kNames[fault.kind], fault.victim, fault.fuse_ms,
                           fault.host_of));
  const Mapping page = map_segment(create_segment(sizeof(FaultScene)), sizeof(FaultScene));
  FaultScene& scene = *new (page.get()) FaultScene{};
  const auto size = static_cast<int>(fault.host_of.size());
  with_hosts(std::ranges::max(fault.host_of) + 1, [&](const Hosts& hosts) {
    const auto body = [&, maker = getpid()](Rank& rank) {
      if (rank.rank == size) return strike(fault, scene, maker);
      hosts.enter_as(rank.rank, fault.host_of);
      EXPECT_NO_THROW(suffer(rank.rank, fault, scene));
      ++scene.done;
    };
    const bool dies = fault.kind == HostFault::kill || fault.kind == HostFault::stop;
    on_processes(size + 1, body, dies ? fault.victim : -1);
  });
}

// Rounds mostly wait, so two run at once. --gtest_random_seed=N begins at round N.
TEST_F(FaultsAcrossHosts, GiveNoWrongResultNoHangAndOneJobAtMost) {
  const int first = GTEST_FLAG_GET(random_seed);
  on_processes(2, [&](Rank& lane) {
    for (int round = lane.rank; round < rounds(4, 200); round += lane.size)
      play_round(first + round);
  });
}

}  // namespace
}  // namespace tutti::test
