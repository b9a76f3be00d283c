// One size on one team, from the check of its first call to that of its timed ones.
#pragma once

#include <deque>
#include <memory>
#include <string>

#include "common/test_case.h"
#include "sweep/runner.h"

namespace tutti::perftest::sweep {

// A team with its buffers and its stream. Making one is collective.
struct Lane {
  Lane(const Options& options, World& world, std::unique_ptr<Device> its_device);

  std::unique_ptr<Device> device;
  Workspace workspace;
  Team team;  // ends before the buffers that its calls use
};

struct Verdict {
  std::string choice;
  std::string fault;  // empty if every result was right
};

// All but the accessors are collective.
class Trial {
 public:
  // Checks one call for each root, which also sets up what they need.
  Trial(const Options& options, World& world, Lane& lane, const Question& question);

  Runner& runner() { return runner_; }
  const tutti_call_t& call() const { return problems_.front().call(); }

  // `one_call` makes call() in a way of its own, and waits for it.
  void check(const char* when, const std::function<void()>& one_call);
  // Comes just before the timed calls, and `verdict` after them.
  void load() { problems_.front().load(); }
  Verdict verdict();

 private:
  std::vector<tutti_call_t> pose(const Options& options, const Question& question);
  void check_one_call(size_t index, const char* when);
  void inspect(const TestCase& problem, const char* when);

  World& world_;
  Lane& lane_;
  std::deque<TestCase> problems_;
  Runner runner_;
  std::string fault_;
};

}  // namespace tutti::perftest::sweep
