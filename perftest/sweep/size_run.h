// One size on one team, from the check of its first call to that of its timed ones.
#pragma once

#include <deque>
#include <memory>
#include <string>

#include "common/test_case.h"
#include "sweep/issuer.h"

namespace tutti::perftest::sweep {

// A team with its buffers and its stream. Making one is collective.
struct TeamResources {
  TeamResources(const Options& options, World& world, std::unique_ptr<Device> its_device);

  std::unique_ptr<Device> device;
  Workspace workspace;
  Team team;  // ends before the buffers that its calls use
};

struct CheckResult {
  std::string choice;
  std::string fault;  // empty if every result was right
};

// All but the accessors are collective.
class SizeRun {
 public:
  // Checks one call for each root, which also sets up what they need.
  SizeRun(const Options& options, World& world, TeamResources& resources, const CallSpec& spec);

  CallIssuer& issuer() { return issuer_; }
  const tutti_call_t& call() const { return test_cases_.front().call(); }

  // `one_call` makes call() in a way of its own, and waits for it.
  void check(const char* when, const std::function<void()>& one_call);
  // Comes just before the timed calls, and `check_result` after them.
  void load() { test_cases_.front().load(); }
  CheckResult check_result();

 private:
  std::vector<tutti_call_t> make_test_cases(const Options& options, const CallSpec& spec);
  void check_one_call(size_t index, const char* when);
  void inspect(const TestCase& test_case, const char* when);

  World& world_;
  TeamResources& resources_;
  std::deque<TestCase> test_cases_;
  CallIssuer issuer_;
  std::string fault_;
};

}  // namespace tutti::perftest::sweep
