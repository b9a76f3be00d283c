// Rounds in which a random rank is killed or stopped at a random moment, set-up included.
#pragma once

#include "tests/harness/ranks.h"
#include "tests/harness/test_case.h"

namespace tutti::test {

// With TUTTI_TEST_LONG set, the fault tests and the soaks run at full length.
int rounds(int quick, int full);

struct Venue {
  int size = 0;  // 0 for 2 to 4 ranks
  const char* transports = nullptr;
  const char* tune = nullptr;
  std::function<void(int size, const Body&, int killed)> launch = on_processes;
  std::function<Memory&(const Rank&)> enter = [](const Rank&) -> Memory& { return host_memory(); };
};

// Every survivor gets right results and then an error that names the victim, and they go on without
// it. Prints the longest time from a kill to a survivor's error.
void run_faults(const Venue& venue, int count);

}  // namespace tutti::test
