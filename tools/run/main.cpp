// tutti_run: starts the ranks of a job on this machine. docs/guide/launching.md is the manual.
#include <tutti/tutti.h>

#include <cstdlib>

#include "gpus.h"
#include "job.h"
#include "mps.h"
#include "options.h"
#include "port.h"
#include "say.h"
#include "signals.h"
#include "support/json.h"

namespace tutti::launcher {
namespace {

// A saved topology may hold several nodes; the first stands for this machine.
std::vector<Gpu> find_gpus() {
  const tutti_query_t query = tutti_query_of(TUTTI_TOPIC_TOPOLOGY_FILE);
  const char* text = nullptr;
  if (tutti_report(&query, &text) != TUTTI_OK) throw UsageError(kFailed, tutti_last_error());
  const Json topology = Json::parse(text);
  std::vector<Gpu> all;
  for (const Json& gpu : topology.list("nodes").front().list("gpus"))
    all.push_back(
        {gpu.at("uuid").text(), gpu.at("name").text(), parse_cpus(gpu.at("cpus").text())});
  return visible_gpus(all, std::getenv("CUDA_VISIBLE_DEVICES"), std::getenv("CUDA_DEVICE_ORDER"));
}

std::vector<Cpus> cpus_near_each_rank(const std::vector<Gpu>& gpus, int ranks) {
  std::vector<Cpus> nearby(ranks);
  if (gpus.empty()) return nearby;
  for (int rank = 0; rank < ranks; ++rank) nearby[rank] = gpus[rank % gpus.size()].nearby;
  return nearby;
}

JobResult launch(const Options& options) {
  Job job{.command = {find_program(options.command.front()), options.command},
          .ranks = options.ranks,
          .grace = options.grace};
  const std::vector<Gpu> gpus = options.bind || options.mps ? find_gpus() : std::vector<Gpu>();
  if (options.bind) job.shares = assign_cpus(allowed_cores(), cpus_near_each_rank(gpus, job.ranks));

  std::optional<Mps> mps;
  const int gpu_count = static_cast<int>(gpus.size());
  if (options.mps && gpu_count > 0 && job.ranks > gpu_count) {
    job.command.environment = mps.emplace((job.ranks + gpu_count - 1) / gpu_count).environment();
  }

  const Port port = claim_port();
  job.command.environment.insert({{"WORLD_SIZE", std::to_string(job.ranks)},
                                  {"LOCAL_WORLD_SIZE", std::to_string(job.ranks)},
                                  {"MASTER_ADDR", "127.0.0.1"},
                                  {"MASTER_PORT", std::to_string(port.number)}});
  return run_job(job);
}

}  // namespace
}  // namespace tutti::launcher

int main(int argc, char** argv) {
  using namespace tutti::launcher;
  try {
    const std::optional<Options> options = parse_options(argc, argv);
    if (!options) return 0;
    hold_signals();
    const JobResult result = launch(*options);
    // A shell stops its script on Ctrl-C only if the command died of the signal.
    if (result.interrupted && result.status == 128 + SIGINT) {
      std::raise(SIGINT);
      release_signals();
    }
    return result.status;
  } catch (const UsageError& error) {
    say("{}", error.what());
    return error.status;
  } catch (const std::exception& error) {
    say("{}", error.what());
    return kFailed;
  }
}
