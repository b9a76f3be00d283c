// Calls a second, from threads that each keep a window of them in flight on a team of their own.
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <latch>
#include <thread>

#include "common/timing.h"
#include "sweep/report.h"
#include "sweep/session.h"

namespace tutti::perftest::sweep {
namespace {

constexpr const char* kConcurrentTeams = "TUTTI_CONCURRENT_TEAMS";

// The threads of one rank, for one round.
class ThreadGroup {
 public:
  ThreadGroup(const Options& options, std::vector<TeamResources*> teams,
              std::deque<SizeRun>& size_runs)
      : window_(options.window), teams_(std::move(teams)), size_runs_(size_runs) {}

  // Collective. Each thread makes the calls of `round`. Returns the slowest rank's microseconds.
  double time(World& world, Round round) {
    std::latch started(std::ssize(size_runs_) + 1);
    std::atomic<bool> go = false;
    std::vector<std::jthread> threads;
    threads.reserve(size_runs_.size());
    for (int64_t i = 0; i < std::ssize(size_runs_); ++i) {
      threads.emplace_back([&, i](const std::stop_token& stop) {
        started.count_down();
        while (!go && !stop.stop_requested()) std::this_thread::yield();
        if (go) work(i, round);
      });
    }
    started.arrive_and_wait();
    const double microseconds = time_loop(world, nullptr, 1, [&] {
      go = true;
      threads.clear();
    });
    if (failure_) std::rethrow_exception(failure_);
    return world.slowest(microseconds);
  }

 private:
  void work(int64_t thread, Round round) try {
    Gpu* const gpu = teams_[thread]->device->gpu();
    if (gpu) gpu->use_on_this_thread();
    CallIssuer& issuer = size_runs_[thread].issuer();
    for (int64_t done = 0; done < round.count; done += window_) {
      const int64_t count = std::min(window_, round.count - done);
      // Streams may share a hardware queue, so all ranks have to fill it in the same order.
      while (gpu && turn_ % std::ssize(size_runs_) != thread && !failed_) std::this_thread::yield();
      issuer.start(count, round.first + done);
      if (gpu) ++turn_;
      issuer.finish(count, round.first + done);
    }
  } catch (...) {
    if (failed_.exchange(true)) return;
    failure_ = std::current_exception();
    for (const TeamResources* resources : teams_) tutti_team_abort(resources->team.get());
  }

  int64_t window_;
  std::vector<TeamResources*> teams_;
  std::deque<SizeRun>& size_runs_;
  std::atomic<int64_t> turn_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
};

int own_cpus() {
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : CPU_SETSIZE;
}

ResultRow rate_of(Session& session, const std::vector<TeamResources*>& teams,
                  const CallSpec& spec) {
  const Options& options = session.options();
  World& world = session.world();
  const int64_t threads = std::ssize(teams);
  std::deque<SizeRun> size_runs;
  for (TeamResources* resources : teams) size_runs.emplace_back(options, world, *resources, spec);
  ThreadGroup group(options, teams, size_runs);
  if (const int64_t warmups = session.repeats(spec).warmups) group.time(world, {warmups, 0});
  for (SizeRun& size_run : size_runs) size_run.load();
  std::vector<double> rates;
  session.time([&] {
    for (const Round round : session.rounds(spec)) {
      rates.push_back(1e6 * threads * round.count / group.time(world, round));
    }
  });

  const results::Figure rate = figure_of("rate", rates, "calls/s", results::Better::higher);
  const double each = 1e6 * threads / rate.value;
  ResultRow result_row{.spec = spec,
                       .cells = cells(threads, fmt::format("{:.0f}", rate.value), each),
                       .fields = {{"threads", threads}, {"window", options.window}},
                       .figures = {rate, {"time", each, "us"}}};
  for (SizeRun& size_run : size_runs) {
    const CheckResult check_result = size_run.check_result();
    if (result_row.check_result.fault.empty()) result_row.check_result = check_result;
  }
  return result_row;
}

}  // namespace

void make_room_for_threads(const Options& options) {
  if (options.memory.memory == TUTTI_MEMORY_HOST || options.threads == 1) return;
  setenv(kConcurrentTeams, std::to_string(options.threads).c_str(), /*replace=*/0);
}

void measure_rate(Session& session) {
  const Options& options = session.options();
  World& world = session.world();
  std::deque<TeamResources> others;
  std::vector<TeamResources*> teams{&session.resources()};
  while (std::ssize(teams) < options.threads) {
    teams.push_back(&others.emplace_back(options, world, open_device(options.memory.memory)));
  }
  session.print_header(
      header_line("Window:", options.window) +
      header_line("CPUs of a rank:", std::ranges::min(world.allgather(own_cpus()))) + "\n" +
      cells("Count", "Size", "Threads", "Calls/s", "Time, us"));
  for (const CallSpec& spec : options.specs()) {
    for (int64_t threads = 1; threads <= options.threads; ++threads) {
      session.report(rate_of(session, {teams.begin(), teams.begin() + threads}, spec));
    }
  }
}

}  // namespace tutti::perftest::sweep
