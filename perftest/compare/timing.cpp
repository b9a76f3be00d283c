#include "compare/timing.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/stopwatch.h"

namespace tutti::perftest::compare {
namespace {

constexpr size_t kRounds = 5;
constexpr int kWarmUpCalls = 3;
// A round is long enough to hide the barrier's skew, and short enough for a slow peer.
constexpr double kRoundMicroseconds = 8000;
constexpr double kFewestCalls = 2;
constexpr double kMostCalls = 300;

struct Subject {
  const Arena& arena;
  const Entry& entry;
  Contender& contender;
  const tutti_call_t& call;
};

// The slowest rank's microseconds a call.
double time_round(const Subject& subject, Mode mode, int calls) {
  Gpu* const gpu = subject.arena.device.gpu();
  Matmul* const matmul = subject.arena.matmul.get();
  const bool on_stream = mode != Mode::blocking || subject.entry.triggered || matmul;
  const auto call_on = [&](tutti_stream_t stream) { subject.contender.call(subject.call, stream); };
  tutti_stream_t stream = on_stream ? gpu->stream() : TUTTI_NO_STREAM;
  const bool waits_for_each = on_stream && mode == Mode::blocking;
  std::function<void()> work = [&] {
    for (int i = 0; i < calls; ++i) {
      matmul ? gpu->aside(call_on) : call_on(stream);
      if (waits_for_each) gpu->synchronize();
      if (matmul) matmul->queue(subject.call.output);
    }
  };
  if (mode == Mode::graph) work = gpu->capture(work);

  subject.arena.world.barrier();
  const Stopwatch watch;
  work();
  if (mode != Mode::blocking || matmul) gpu->synchronize();
  const double each = watch.microseconds() / calls;
  subject.contender.check_health();
  return std::ranges::max(subject.arena.world.allgather(each));
}

double median_of_rounds(const Subject& subject, Mode mode) {
  double latest = time_round(subject, mode, kWarmUpCalls);
  std::array<double, kRounds> rounds{};
  for (double& round : rounds) {
    const double calls = std::clamp(kRoundMicroseconds / latest, kFewestCalls, kMostCalls);
    round = latest = time_round(subject, mode, static_cast<int>(calls));
  }
  std::ranges::sort(rounds);
  return rounds[kRounds / 2];
}

}  // namespace

Result measure(const Arena& arena, const Entry& entry, Contender& contender, Problem& problem,
               const std::vector<Mode>& modes) {
  const Subject subject{arena, entry, contender, problem.call()};
  Result result;
  const auto checked = [&](const std::string& when, const std::function<void()>& run) {
    problem.load();
    run();
    if (entry.role == Role::floor) return;
    const std::string fault = arena.world.first_complaint(problem.find_fault());
    if (result.fault.empty() && !fault.empty()) result.fault = fmt::format("{}: {}", when, fault);
  };
  // A later call cannot mend this one, and it sets up what a capture could not.
  checked("in the first call", [&] { time_round(subject, Mode::blocking, 1); });
  for (const Mode mode : modes) {
    const auto index = static_cast<size_t>(mode);
    checked(fmt::format("in {} mode", kModeNames.at(index)),
            [&] { result.microseconds.at(index) = median_of_rounds(subject, mode); });
  }
  return result;
}

}  // namespace tutti::perftest::compare
