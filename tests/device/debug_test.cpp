// What a user sees of a running team: the debug log, and the threads' names.
#include <filesystem>
#include <fstream>
#include <set>

#include "tests/device/device.h"
#include "tests/harness/environment.h"
#include "tests/harness/mail.h"

namespace tutti::test {
namespace {

using testing::ContainsRegex;

std::string log_of_a_job(const char* level) {
  const ScopedVariable variable("TUTTI_LOG_LEVEL", level);
  const ScopedVariable transports("TUTTI_TLS", "^nccl");
  testing::internal::CaptureStderr();
  on_devices(2, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const TestCase sum({TUTTI_ALLREDUCE}, rank.rank, rank.size, device_memory());
    ASSERT_OK(tutti_call(team.get(), &sum.call(), kNoStream));
    const Mail mail({{0, 1}}, rank.rank);
    ASSERT_OK(tutti_call(team.get(), mail.calls().data(), kNoStream));
  });
  return testing::internal::GetCapturedStderr();
}

TEST(DebugLog, TracesTheMeetingTheLinksAndEachTransportsOutcome) {
  const std::string log = log_of_a_job("debug");
  for (const char* line :
       {"2 ranks meet by a key", "one host; the ranks talk through Unix sockets", "formed; 2 ranks",
        "transport shm may be chosen", "transport hier is not used: the ranks are on one node",
        "transport nccl is not used: TUTTI_TLS.* leaves it out", "rank 0 has .*; the link to it is",
        "cuda/[a-z]+ is set up, after [0-9.]+ ms",
        "send/recv with rank 0 on host memory goes by shm/pairwise"}) {
    EXPECT_THAT(log, ContainsRegex(std::string("tutti: debug: team \"[^\"]*\" rank 1: ") + line));
  }
  EXPECT_THAT(log_of_a_job("info"), testing::Not(testing::HasSubstr("debug")));
}

TEST(ProgressThreads, HaveDistinctNames) {
  on_devices(1, [](Rank& rank) {
    const auto stream = new_stream();
    const TeamPtr team = rank.team();
    ASSERT_OK(tutti_barrier(team.get(), stream->handle()));
    const std::set<std::string> expected = {"tutti-proxy", "tutti-setup", "tutti-watchdog"};
    std::set<std::string> names;
    // A thread names itself once it runs.
    for (int look = 0; look < 1000 && names != expected; ++look, sleep_ms(5)) {
      for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
        std::string name;
        std::ifstream(task.path() / "comm") >> name;
        if (expected.contains(name)) names.insert(name);
      }
    }
    EXPECT_EQ(names, expected);
  });
}

}  // namespace
}  // namespace tutti::test
