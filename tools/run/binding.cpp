#include "binding.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <iterator>
#include <map>

#include "support/text.h"

namespace tutti::launcher {
namespace {

constexpr int kMaxCpus = 8192;  // the kernel's own limit
using Mask = std::array<cpu_set_t, kMaxCpus / CPU_SETSIZE>;

// What lies within `near` of each core.
std::vector<Cpus> cores_within(const std::vector<Cpus>& cores, const Cpus& near) {
  if (near.empty()) return cores;
  std::vector<Cpus> parts;
  for (const Cpus& core : cores) {
    Cpus part;
    std::ranges::set_intersection(core, near, std::inserter(part, part.end()));
    if (!part.empty()) parts.push_back(part);
  }
  return parts;
}

std::vector<Cpus> threads_of(const std::vector<Cpus>& cores) {
  std::vector<Cpus> threads;
  for (const Cpus& core : cores) {
    for (const int cpu : core) threads.push_back({cpu});
  }
  return threads;
}

// Empty if some pool is too small for its ranks, or overlaps another.
std::vector<Cpus> assign_nearby(const std::vector<Cpus>& cores, const std::vector<Cpus>& nearby) {
  std::map<std::vector<Cpus>, std::vector<size_t>> ranks_by_pool;
  for (size_t rank = 0; rank < nearby.size(); ++rank) {
    ranks_by_pool[cores_within(cores, nearby[rank])].push_back(rank);
  }
  std::vector<Cpus> shares(nearby.size());
  Cpus taken;
  for (const auto& [pool, ranks] : ranks_by_pool) {
    const std::vector<Cpus> units = pool.size() >= ranks.size() ? pool : threads_of(pool);
    // A remainder stays unused: a collective is as fast as its slowest rank.
    const size_t each = units.size() / ranks.size();
    if (each == 0) return {};
    for (size_t unit = 0; unit < each * ranks.size(); ++unit) {
      for (const int cpu : units[unit]) {
        if (!taken.insert(cpu).second) return {};
        shares[ranks[unit / each]].insert(cpu);
      }
    }
  }
  return shares;
}

// Names a core by its first thread.
int core_of(int cpu) {
  std::ifstream file(
      fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
  int first = 0;
  return file >> first ? first : cpu;
}

}  // namespace

Cpus parse_cpus(std::string_view list) {
  Cpus cpus;
  for (const auto& [first, last] : parse_cpu_list(list).value_or(CpuList{})) {
    if (last >= kMaxCpus) return {};
    for (int cpu = first; cpu <= last; ++cpu) cpus.insert(cpu);
  }
  return cpus;
}

std::vector<Cpus> allowed_cores() {
  Mask mask{};
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) return {};
  std::map<int, Cpus> by_core;
  for (int cpu = 0; cpu < kMaxCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) by_core[core_of(cpu)].insert(cpu);
  }
  std::vector<Cpus> cores;
  cores.reserve(by_core.size());
  for (const auto& [first, core] : by_core) cores.push_back(core);
  return cores;
}

std::vector<Cpus> assign_cpus(const std::vector<Cpus>& cores, const std::vector<Cpus>& nearby) {
  std::vector<Cpus> shares = assign_nearby(cores, nearby);
  if (shares.empty()) shares = assign_nearby(cores, std::vector<Cpus>(nearby.size()));
  return shares;
}

bool bind_to(const Cpus& cpus) {
  Mask mask{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  return sched_setaffinity(0, sizeof mask, mask.data()) == 0;
}

}  // namespace tutti::launcher
