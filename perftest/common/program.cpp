#include "common/program.h"

#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>

#include "common/errors.h"
#include "launcher_rank.h"

namespace tutti::perftest {
namespace {

int measure_together(const Program& program, const std::string& objection) {
  World world(program.members());
  int status = kExitRefused;
  try {
    const std::string complaint = world.first_complaint(objection);
    if (!complaint.empty()) throw UsageError(complaint);
    status = program.measure(world) ? EXIT_SUCCESS : kExitFailed;
  } catch (const UsageError& refusal) {
    if (world.rank() == 0) fmt::print(stderr, "{}: {}\n", program.name, refusal.what());
  }
  // A launcher ends all ranks when the first fails, so none leaves before rank 0 has spoken.
  world.barrier();
  return status;
}

}  // namespace

int run(const Program& program) {
  std::string objection;
  try {
    if (!program.configure()) return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    objection = error.what();
  }
  try {
    const int status = measure_together(program, objection);
    program.finish();
    return status;
  } catch (const std::exception& error) {
    if (!objection.empty()) fmt::print(stderr, "{}: {}\n", program.name, objection);
    fmt::print(stderr, "{}: rank {}: {}\n", program.name, launcher_rank(), error.what());
    return kExitFailed;
  }
}

}  // namespace tutti::perftest
