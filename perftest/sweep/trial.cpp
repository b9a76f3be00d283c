#include "sweep/trial.h"

#include <fmt/core.h>

namespace tutti::perftest::sweep {

Lane::Lane(const Options& options, World& world, std::unique_ptr<Device> its_device)
    : device(std::move(its_device)) {
  world.require([&] {
    options.roots(world.size());
    workspace = make_workspace(options.questions(), world.size(), [&](size_t bytes) {
      return options.registered ? allocate_registrable(bytes) : device->allocate(bytes);
    });
  });
  team = world.make_team("perftest");
  // The library knows which ops a type has. Asking now gets its refusal ahead of the header.
  world.require([&] {
    const TestCase first(options.questions().front(), world.rank(), world.size(), *device,
                         workspace);
    prepare(team.get(), first.call());
  });
  if (device->gpu()) check(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
  if (!options.registered) return;
  for (const Workspace::Buffer* each : {&workspace.input, &workspace.output}) {
    register_buffer(team.get(), {each->memory.get(), each->bytes});
  }
}

Trial::Trial(const Options& options, World& world, Lane& lane, const Question& question)
    : world_(world),
      lane_(lane),
      runner_(options, world, lane.team.get(), lane.device->gpu(), pose(options, question)) {
  for (size_t i = 0; i < problems_.size(); ++i) check_one_call(i, "in the first call");
}

std::vector<tutti_call_t> Trial::pose(const Options& options, const Question& question) {
  std::vector<tutti_call_t> calls;
  for (const int32_t root : options.roots(world_.size())) {
    Question rooted = question;
    rooted.root = root;
    problems_.emplace_back(rooted, world_.rank(), world_.size(), *lane_.device, lane_.workspace);
    calls.push_back(problems_.back().call());
  }
  return calls;
}

void Trial::check(const char* when, const std::function<void()>& one_call) {
  load();
  one_call();
  inspect(problems_.front(), when);
}

Verdict Trial::verdict() {
  perftest::check(tutti_team_status(lane_.team.get()));
  if (problems_.size() == 1 && problems_.front().repeatable()) {
    inspect(problems_.front(), "in the timed calls");
  } else {
    check_one_call(0, "after the timed calls");
  }
  return {tutti_team_last_choice(lane_.team.get()), fault_};
}

// A call on its own, since in a run of equal calls a later one would mend a wrong one.
void Trial::check_one_call(size_t index, const char* when) {
  problems_[index].load();
  runner_.time(1, static_cast<int64_t>(index));
  inspect(problems_[index], when);
}

void Trial::inspect(const TestCase& problem, const char* when) {
  const std::string fault = world_.first_complaint(problem.find_fault());
  if (fault_.empty() && !fault.empty()) fault_ = fmt::format("{}: {}", when, fault);
}

}  // namespace tutti::perftest::sweep
