#include "bootstrap/launcher.h"

#include <unistd.h>

#include <atomic>
#include <mutex>

#include "bootstrap/ancestry.h"
#include "support/os.h"

namespace tutti {
namespace {

struct LauncherVariables {
  enum Kind { torchrun, mpirun, srun, mpiexec } kind;
  const char* rank;
  const char* size;
  const char* size_on_host;
  const char* job;     // tells this job from others on the host
  const char* detail;  // and, where it is set, from its own other steps
};

constexpr LauncherVariables kLaunchers[] = {
    {LauncherVariables::torchrun, "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_PORT",
     "TORCHELASTIC_RUN_ID"},
    {LauncherVariables::mpirun, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE", "PMIX_NAMESPACE", "OMPI_MCA_orte_hnp_uri"},
    {LauncherVariables::srun, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE",
     "SLURM_JOB_ID", "SLURM_STEP_ID"},
    {LauncherVariables::mpiexec, "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "PMI_JOBID",
     "PMI_KVSNAME"},
};

std::string text_of(const char* name) {
  return std::string(trim(read_variable(name).value_or(Variable{}).text));
}

int number_of(const char* name, int least, int most) {
  return Variable{name, text_of(name)}.number(least, most);
}

// 0 where it is not set, or is no number.
int count_in(const char* name) { return parse_number<int>(text_of(name)).value_or(0); }

bool names_another_host(const std::string& master) {
  const std::optional<IpAddress> address = parse_address(master, 0);
  return !master.empty() && lower(master) != "localhost" && !(address && address->is_loopback());
}

// A script that sets torchrun's variables itself often leaves out the count on the host.
bool may_span_hosts(const LauncherVariables& launcher, int size) {
  const std::string on_host = text_of(launcher.size_on_host);
  if (size == 1 || !on_host.empty()) return size > 1 && parse_number<int>(on_host) != size;
  return launcher.kind == LauncherVariables::mpiexec || names_another_host(text_of("MASTER_ADDR"));
}

// MASTER_PORT itself is taken by PyTorch's store. Any outgoing connection may hold a port from
// 32768 on.
int derive_port(const LauncherVariables& launcher, uint64_t job) {
  const int next =
      launcher.kind == LauncherVariables::srun ? 0 : number_of("MASTER_PORT", 1, 65535) + 1;
  return next > 0 && next < 32768 ? next : static_cast<int>(20000 + job % 9000);
}

Master find_master(const LauncherVariables& launcher, const Settings& settings, uint64_t job) {
  Master master{text_of("MASTER_ADDR"),
                settings.port != 0 ? settings.port : derive_port(launcher, job)};
  // A "localhost" is left over from a run on one host.
  if (launcher.kind == LauncherVariables::srun && !names_another_host(master.host)) {
    master.host = first_slurm_host(text_of("SLURM_STEP_NODELIST"));
  }
  if (master.host.empty()) {
    fail(TUTTI_ERROR_SETTING, "the ranks are on several hosts; set MASTER_ADDR to that of rank 0");
  }
  return master;
}

// A team of one would leave ranks out of every result.
void refuse_unranked(const LauncherVariables& launcher) {
  if (number_of(launcher.size, 1, kMaxRanks) == 1) return;
  fail(TUTTI_ERROR_SETTING,
       "{} is {}, and {} is not set; unset it, or start the program with tutti_run", launcher.size,
       count_in(launcher.size), launcher.rank);
}

int generations_under(const LauncherVariables& launcher) {
  const char* const names[] = {launcher.rank, launcher.size, launcher.size_on_host,
                               launcher.detail};
  return generations_with(names);
}

// Whether `other` counts in place of `first`, whose variables its ranks have merely inherited, as
// under an mpirun within a pod. They would else be teams of one, or all claim one rank.
bool takes_over(const LauncherVariables& other, const LauncherVariables& first) {
  // srun may set PMI's variables too, and mpiexec may start its proxies with srun.
  if (first.kind == LauncherVariables::srun && other.kind == LauncherVariables::mpiexec)
    return count_in(other.size_on_host) > 0 || count_in(other.size) > count_in(first.size);
  if (count_in(other.size) <= 1) return false;
  const int further_out = generations_under(first) - generations_under(other);
  if (count_in(first.size) == 1) {
    if (further_out < 0) return false;
    if (further_out > 0) return true;
  } else if (further_out <= 0 || count_in(other.rank) == 0) {
    return false;
  }
  fail(TUTTI_ERROR_SETTING,
       "two launchers disagree: {} is {:.20}, and {} is {}; unset the one that does not count this "
       "job's ranks",
       first.size, text_of(first.size), other.size, count_in(other.size));
}

// Equal for the ranks that one script has started on a host, or one launcher through a wrapper.
uint64_t find_starter() {
  for (const LauncherVariables& outer : kLaunchers) {
    if (outer.kind != LauncherVariables::torchrun && text_of(outer.rank) == text_of("RANK") &&
        text_of(outer.size) == text_of("WORLD_SIZE")) {
      return key_of(fmt::format("{} {}", text_of(outer.job), text_of(outer.detail)));
    }
  }
  const pid_t setter = setter_of(kScriptVariables);
  // Process 1 adopts the ranks of any script that does not wait for them.
  const pid_t group = setter > 1 ? 0 : getpgrp();
  return key_of(
      fmt::format("{} {} {} {}", machine_key(), link_target("/proc/self/ns/pid"), setter, group));
}

// Tells this job from others on the host. MPICH's mpiexec gives it no name, but one process there
// starts all its ranks.
std::string name_job(const LauncherVariables& launcher, int size) {
  if (launcher.kind == LauncherVariables::mpiexec) {
    const char* const names[] = {launcher.rank, launcher.size};
    const pid_t proxy = setter_of(names);
    return proxy > 1 ? fmt::format("{} {}", link_target("/proc/self/ns/pid"), proxy) : "";
  }
  if (size > 1 && text_of(launcher.job).empty()) {
    fail(TUTTI_ERROR_SETTING, "{} is set but {} is not; start the program with tutti_run",
         launcher.size, launcher.job);
  }
  return fmt::format("{} {}", text_of(launcher.job), text_of(launcher.detail));
}

void meet_through_launcher(const LauncherVariables& launcher, Membership& membership) {
  static std::mutex mutex;
  static std::weak_ptr<void> forming;
  const std::scoped_lock lock(mutex);
  if (!forming.expired()) {
    fail(TUTTI_ERROR_UNSUPPORTED,
         "another team is still forming through the launcher; wait for it first, or split it");
  }
  std::shared_ptr<void>& context = membership.bootstrap_context;
  membership.bootstrap = launcher.kind == LauncherVariables::mpiexec
                             ? pmi_bootstrap(membership.rank, membership.size, context)
                             : pmix_bootstrap(membership.size, context);
  forming = context;
}

Membership membership_from(const LauncherVariables& launcher, const Settings& settings) {
  static std::atomic<uint64_t> teams_made = 0;
  const int size = number_of(launcher.size, 1, kMaxRanks);
  Membership membership{number_of(launcher.rank, 0, size - 1), size};
  std::string job = name_job(launcher, size);

  if (size == 1 || (!may_span_hosts(launcher, size) && !job.empty())) {
    // This may differ between hosts.
    job += fmt::format(" {}", text_of("TORCHELASTIC_RESTART_COUNT"));
  } else if (launcher.kind == LauncherVariables::mpirun ||
             launcher.kind == LauncherVariables::mpiexec ||
             (launcher.kind == LauncherVariables::srun && read_variable("PMIX_NAMESPACE") &&
              settings.port == 0)) {
    meet_through_launcher(launcher, membership);
  } else {
    membership.master = find_master(launcher, settings, key_of(job));
  }
  // torchrun holds its port, so no other job has that.
  if (launcher.kind == LauncherVariables::torchrun && size > 1 && text_of(launcher.detail).empty())
    membership.starter = find_starter();
  membership.key = key_of(fmt::format("{} {}", job, teams_made++));
  return membership;
}

}  // namespace

int launched_on_host() {
  int most = 1;
  for (const LauncherVariables& each : kLaunchers)
    most = std::max(most, count_in(each.size_on_host));
  return most;
}

std::string first_slurm_host(std::string_view list) {
  std::string host;
  for (size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      host += list[at];
      continue;
    }
    host += list.substr(at + 1, list.find_first_of("-,]", at) - at - 1);
    at = std::min(list.find(']', at), list.size());
  }
  return host;
}

Membership membership_from_launcher(const Settings& settings) {
  const LauncherVariables* chosen = nullptr;
  for (const LauncherVariables& each : kLaunchers) {
    if (!read_variable(each.size)) continue;
    // A size with no rank has been exported by a batch script, and comes from no launcher.
    if (chosen ? takes_over(each, *chosen) : read_variable(each.rank).has_value()) chosen = &each;
  }
  if (chosen && !read_variable(chosen->rank)) refuse_unranked(*chosen);
  if (chosen) return membership_from(*chosen, settings);
  for (const LauncherVariables& each : kLaunchers) {
    if (read_variable(each.size)) refuse_unranked(each);
  }
  if (read_variable("PMI_PORT") && read_variable("PMI_ID"))
    fail(TUTTI_ERROR_SETTING, "PMI_PORT is set and PMI_RANK is not; run mpiexec without -pmi-port");
  return {.key = random_word()};
}

}  // namespace tutti
