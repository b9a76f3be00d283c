// Long runs of calls and of teams, in which a process's holdings have to stay flat.
#pragma once

#include <malloc.h>

#include <filesystem>
#include <fstream>
#include <list>
#include <numeric>
#include <thread>

#include "support/vocabulary.h"
#include "tests/harness/ranks.h"
#include "tests/harness/test_case.h"

namespace tutti::test {

// A sanitizer has a heap of its own, which this does not see, and maps memory as it likes.
struct Holdings {
  size_t heap = mallinfo2().uordblks + mallinfo2().hblkhd;
  ptrdiff_t descriptors = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  int segments = [] {
    int count = 0;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) count += line.find("memfd:") != line.npos;
    return count;
  }();

  void expect_flat() const {
    const Holdings now;
    EXPECT_LE(now.heap, heap + (64 << 10));
    EXPECT_LE(now.descriptors, descriptors);
    EXPECT_LE(now.segments, segments);
  }
};

inline void soak_calls(const TeamPtr& team, int calls, Memory& memory = host_memory()) {
  const int rank = tutti_team_rank(team.get());
  const int size = tutti_team_size(team.get());
  std::mt19937 common(7);
  std::mt19937 own(rank);
  std::list<TestCase> problems;
  std::vector<TestCase*> deck;
  for (size_t each = 0; each < 8 * kCollectiveCount; ++each) {
    const auto collective = static_cast<tutti_collective_t>(each % kCollectiveCount);
    const Spec spec = random_spec(common, collective, rank, size, each % 37 == 0 ? 40'000 : 100);
    deck.push_back(&problems.emplace_back(spec, rank, size, memory));
  }
  const auto run = [&](int count) {
    for (int call = 0; call < count; ++call) {
      TestCase& problem = *deck[common() % deck.size()];
      problem.refill();
      if (own() % 1000 == 0) std::this_thread::sleep_for(std::chrono::microseconds(own() % 2000));
      ASSERT_OK(tutti_call(team.get(), &problem.call(), kNoStream));
      ASSERT_TRUE(problem.solved()) << "call " << call;
    }
  };
  run(calls / 10);
  const Holdings warm;
  run(calls - calls / 10);
  warm.expect_flat();
}

inline void soak_teams(const TeamPtr& parent, int teams, Memory& memory = host_memory()) {
  const int size = tutti_team_size(parent.get());
  std::vector<int32_t> members(size);
  std::iota(members.begin(), members.end(), 0);
  tutti_team_options_t options = tutti_team_defaults();
  options.parent = parent.get();
  options.members = members.data();
  options.size = size;
  options.timeout = 30;
  TestCase problem({.count = 100}, tutti_team_rank(parent.get()), size, memory);
  const auto run = [&](int count) {
    for (int made = 0; made < count; ++made) {
      problem.refill();
      ASSERT_OK(tutti_call(Rank::join(options).get(), &problem.call(), kNoStream));
      ASSERT_TRUE(problem.solved());
    }
  };
  run(teams / 10);
  const Holdings warm;
  run(teams - teams / 10);
  warm.expect_flat();
}

}  // namespace tutti::test
