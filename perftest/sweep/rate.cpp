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
class Crew {
 public:
  Crew(const Options& options, std::vector<Lane*> lanes, std::deque<Trial>& trials)
      : window_(options.window), lanes_(std::move(lanes)), trials_(trials) {}

  // Collective. Each thread makes the calls of `round`. Returns the slowest rank's microseconds.
  double time(World& world, Round round) {
    std::latch started(std::ssize(trials_) + 1);
    std::atomic<bool> go = false;
    std::vector<std::jthread> threads;
    threads.reserve(trials_.size());
    for (int64_t i = 0; i < std::ssize(trials_); ++i) {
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
    Gpu* const gpu = lanes_[thread]->device->gpu();
    if (gpu) gpu->use_on_this_thread();
    Runner& runner = trials_[thread].runner();
    for (int64_t done = 0; done < round.count; done += window_) {
      const int64_t count = std::min(window_, round.count - done);
      // Streams may share a hardware queue, so all ranks have to fill it in the same order.
      while (gpu && turn_ % std::ssize(trials_) != thread && !failed_) std::this_thread::yield();
      runner.start(count, round.first + done);
      if (gpu) ++turn_;
      runner.finish(count, round.first + done);
    }
  } catch (...) {
    if (failed_.exchange(true)) return;
    failure_ = std::current_exception();
    for (const Lane* lane : lanes_) tutti_team_abort(lane->team.get());
  }

  int64_t window_;
  std::vector<Lane*> lanes_;
  std::deque<Trial>& trials_;
  std::atomic<int64_t> turn_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
};

int own_cpus() {
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : CPU_SETSIZE;
}

ResultRow rate_of(Session& session, const std::vector<Lane*>& lanes, const Question& question) {
  const Options& options = session.options();
  World& world = session.world();
  const int64_t threads = std::ssize(lanes);
  std::deque<Trial> trials;
  for (Lane* lane : lanes) trials.emplace_back(options, world, *lane, question);
  Crew crew(options, lanes, trials);
  if (const int64_t warmups = session.repeats(question).warmups) crew.time(world, {warmups, 0});
  for (Trial& trial : trials) trial.load();
  std::vector<double> rates;
  session.time([&] {
    for (const Round round : session.rounds(question)) {
      rates.push_back(1e6 * threads * round.count / crew.time(world, round));
    }
  });

  const results::Figure rate = figure_of("rate", rates, "calls/s", results::Better::higher);
  const double each = 1e6 * threads / rate.value;
  ResultRow result_row{.question = question,
                       .cells = cells(threads, fmt::format("{:.0f}", rate.value), each),
                       .fields = {{"threads", threads}, {"window", options.window}},
                       .figures = {rate, {"time", each, "us"}}};
  for (Trial& trial : trials) {
    const Verdict verdict = trial.verdict();
    if (result_row.verdict.fault.empty()) result_row.verdict = verdict;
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
  std::deque<Lane> others;
  std::vector<Lane*> lanes{&session.lane()};
  while (std::ssize(lanes) < options.threads) {
    lanes.push_back(&others.emplace_back(options, world, open_device(options.memory.memory)));
  }
  session.print_header(
      header_line("Window:", options.window) +
      header_line("CPUs of a rank:", std::ranges::min(world.allgather(own_cpus()))) + "\n" +
      cells("Count", "Size", "Threads", "Calls/s", "Time, us"));
  for (const Question& question : options.questions()) {
    for (int64_t threads = 1; threads <= options.threads; ++threads) {
      session.report(rate_of(session, {lanes.begin(), lanes.begin() + threads}, question));
    }
  }
}

}  // namespace tutti::perftest::sweep
