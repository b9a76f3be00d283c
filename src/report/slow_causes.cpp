#include "report/slow_causes.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <thread>

#include "support/clock.h"

namespace tutti {
namespace {

// For each thread, the nanoseconds that it has spent in a run queue.
std::map<std::string, uint64_t> run_delays() {
  std::map<std::string, uint64_t> delays;
  std::error_code ignored;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    uint64_t running = 0;
    std::ifstream(thread.path() / "schedstat") >> running >> delays[thread.path()];
  }
  return delays;
}

double measure_cpu_wait() {
  const Clock::time_point start = Clock::now();
  const std::map<std::string, uint64_t> before = run_delays();
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  uint64_t longest = 0;
  for (const auto& [thread, delay] : run_delays()) {
    if (before.contains(thread))
      longest = std::max(longest, delay - std::min(delay, before.at(thread)));
  }
  return std::min(1.0, static_cast<double>(longest) / 1e9 / Seconds(Clock::now() - start).count());
}

std::string on_lowered_clocks(const SlowRankFacts& facts) {
  const auto& clocks = facts.throttling;
  if (!clocks || clocks->reasons.empty() || clocks->mhz * 20 > clocks->highest_mhz * 19) return "";
  return fmt::format("its GPU's clock is lowered to {} of {} MHz by {}", clocks->mhz,
                     clocks->highest_mhz, join(clocks->reasons, " and "));
}

std::string on_shared_core(const SlowRankFacts& facts, const cpu_set_t& own) {
  std::vector<int> sharers;
  for (const Affinity& each : facts.affinities) {
    if (each.rank != facts.rank && CPU_EQUAL(&each.cpus, &own)) sharers.push_back(each.rank);
  }
  if (const int cpus = CPU_COUNT(&own); !sharers.empty() && std::ssize(sharers) >= cpus)
    return fmt::format("it shares its {} CPU{} with {}", cpus, cpus == 1 ? "" : "s",
                       name_ranks(sharers));
  if (facts.cpu_wait < 0.2) return "";
  return fmt::format("it shares a core with other work, and waits for it {:.0f}% of the time",
                     100 * facts.cpu_wait);
}

std::string on_far_numa_node(const SlowRankFacts& facts, const cpu_set_t& own) {
  if (!facts.gpu || !is_far_from(*facts.gpu, own)) return "";
  return fmt::format("it runs on a NUMA node far from its GPU, whose own CPUs are {}",
                     facts.gpu->cpus);
}

}  // namespace

SlowRankFacts examine_this_process(int rank, std::vector<Affinity> affinities,
                                   const std::string& gpu) {
  SlowRankFacts facts{rank, std::move(affinities), measure_cpu_wait()};
  if (gpu.empty()) return facts;
  for (const GpuInfo& each : this_machine().nodes.front().gpus) {
    if (each.uuid == gpu) facts.gpu = each;
  }
  facts.throttling = read_throttling(kNvmlLibrary, gpu);
  return facts;
}

std::vector<std::string> likely_causes(const SlowRankFacts& facts) {
  std::vector<std::string> causes{on_lowered_clocks(facts)};
  for (const Affinity& each : facts.affinities) {
    if (each.rank != facts.rank) continue;
    causes.push_back(on_shared_core(facts, each.cpus));
    causes.push_back(on_far_numa_node(facts, each.cpus));
  }
  std::erase(causes, "");
  return causes;
}

}  // namespace tutti
