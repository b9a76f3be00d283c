#include "common/program.h"

#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>

#include "common/errors.h"
#include "launcher_rank.h"

namespace tutti::perftest {
namespace {

int measure_together(const Program& program, const std::string& usage_error) {
  World world(program.members());
  int status = kExitRefused;
  try {
    const std::string message = world.first_error(usage_error);
    if (!message.empty()) throw UsageError(message);
    status = program.measure(world) ? EXIT_SUCCESS : kExitFailed;
  } catch (const UsageError& error) {
    if (world.rank() == 0) fmt::print(stderr, "{}: {}\n", program.name, error.what());
  }
  // A launcher ends all ranks when the first fails, so none leaves before rank 0 has spoken.
  world.barrier();
  return status;
}

}  // namespace

int run(const Program& program) {
  std::string usage_error;
  try {
    if (!program.configure()) return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    usage_error = error.what();
  }
  try {
    const int status = measure_together(program, usage_error);
    program.finish();
    return status;
  } catch (const std::exception& error) {
    if (!usage_error.empty()) fmt::print(stderr, "{}: {}\n", program.name, usage_error);
    fmt::print(stderr, "{}: rank {}: {}\n", program.name, launcher_rank(), error.what());
    return kExitFailed;
  }
}

}  // namespace tutti::perftest
