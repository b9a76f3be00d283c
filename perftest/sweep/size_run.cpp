#include "sweep/size_run.h"

#include <fmt/core.h>

namespace tutti::perftest::sweep {

TeamResources::TeamResources(const Options& options, World& world,
                             std::unique_ptr<Device> its_device)
    : device(std::move(its_device)) {
  world.require([&] {
    options.roots(world.size());
    workspace = make_workspace(options.specs(), world.size(), [&](size_t bytes) {
      return options.registered ? allocate_registrable(bytes) : device->allocate(bytes);
    });
  });
  team = world.make_team("perftest");
  // The library knows which ops a type has. Asking now gets its error ahead of the header.
  world.require([&] {
    const TestCase first(options.specs().front(), world.rank(), world.size(), *device, workspace);
    prepare(team.get(), first.call());
  });
  if (device->gpu()) check(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
  if (!options.registered) return;
  for (const Workspace::Buffer* each : {&workspace.input, &workspace.output}) {
    register_buffer(team.get(), {each->memory.get(), each->bytes});
  }
}

SizeRun::SizeRun(const Options& options, World& world, TeamResources& resources,
                 const CallSpec& spec)
    : world_(world),
      resources_(resources),
      issuer_(options, world, resources.team.get(), resources.device->gpu(),
              make_test_cases(options, spec)) {
  for (size_t i = 0; i < test_cases_.size(); ++i) check_one_call(i, "in the first call");
}

std::vector<tutti_call_t> SizeRun::make_test_cases(const Options& options, const CallSpec& spec) {
  std::vector<tutti_call_t> calls;
  for (const int32_t root : options.roots(world_.size())) {
    CallSpec rooted = spec;
    rooted.root = root;
    test_cases_.emplace_back(rooted, world_.rank(), world_.size(), *resources_.device,
                             resources_.workspace);
    calls.push_back(test_cases_.back().call());
  }
  return calls;
}

void SizeRun::check(const char* when, const std::function<void()>& one_call) {
  load();
  one_call();
  inspect(test_cases_.front(), when);
}

CheckResult SizeRun::check_result() {
  perftest::check(tutti_team_status(resources_.team.get()));
  if (test_cases_.size() == 1 && test_cases_.front().repeatable()) {
    inspect(test_cases_.front(), "in the timed calls");
  } else {
    check_one_call(0, "after the timed calls");
  }
  return {tutti_team_last_choice(resources_.team.get()), fault_};
}

// A call on its own, since in a run of equal calls a later one would mend a wrong one.
void SizeRun::check_one_call(size_t index, const char* when) {
  test_cases_[index].load();
  issuer_.time(1, static_cast<int64_t>(index));
  inspect(test_cases_[index], when);
}

void SizeRun::inspect(const TestCase& test_case, const char* when) {
  const std::string fault = world_.first_error(test_case.find_fault());
  if (fault_.empty() && !fault.empty()) fault_ = fmt::format("{}: {}", when, fault);
}

}  // namespace tutti::perftest::sweep
