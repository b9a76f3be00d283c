// Makes a test's child process short of something, as a container or a batch system may, and shows
// how Tutti behaves in it.
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstddef>
#include <fstream>
#include <initializer_list>
#include <set>
#include <string>
#include <vector>

#include "tests/harness/ranks.h"
#include "tests/harness/test_case.h"

namespace tutti::test {

// A sanitizer needs descriptors, threads and address space of its own.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

inline void set_limit(int resource, rlim_t value) {
  const rlimit limit{value, value};
  ASSERT_EQ(setrlimit(resource, &limit), 0);
}

// For this thread, and those that it starts.
inline void kill_process_for(std::initializer_list<uint32_t> system_calls) {
  std::vector<sock_filter> rules = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const uint32_t each : system_calls) {
    rules.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, each, 0, 1));
    rules.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS));
  }
  rules.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program{static_cast<uint16_t>(rules.size()), rules.data()};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

inline void leave_descriptors(int spare) {
  set_limit(RLIMIT_NOFILE, 256);
  std::vector<int> hoard;
  for (int each = 0; (each = dup(STDERR_FILENO)) >= 0;) hoard.push_back(each);
  for (int i = 0; i < spare; ++i) close(hoard[hoard.size() - 1 - i]);
}

// The limit counts all threads of a user, and does not bind root. So the process, which has to be
// root's, becomes a user that has no others. Its real id, by which its peers know it, changes too.
inline void become_user(pid_t test) { ASSERT_EQ(setuid(100'000 + test), 0); }

inline void leave_address_space(size_t spare_bytes) {
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  set_limit(RLIMIT_AS, pages * getpagesize() + spare_bytes);
}

inline std::multiset<std::string> all_variables() {
  std::multiset<std::string> all;
  for (char** each = environ; *each; ++each) all.emplace(*each);
  return all;
}

// Makes the call without blocking. It may fail, but not succeed with a wrong result.
inline tutti_status_t try_request(const TeamPtr& team, const TestCase& problem) {
  tutti_request_t* raw = nullptr;
  tutti_status_t status = tutti_prepare(team.get(), &problem.call(), 1, &raw);
  const RequestPtr request(raw, tutti_request_free);
  if (status == TUTTI_OK) status = tutti_start(raw, kNoStream);
  if (status == TUTTI_OK) status = tutti_wait(raw);
  if (status == TUTTI_OK) EXPECT_TRUE(problem.solved());
  return status;
}

}  // namespace tutti::test
