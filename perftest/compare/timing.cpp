#include "compare/timing.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/timing.h"
#include "load/pacer.h"

namespace tutti::perftest::compare {
namespace {

constexpr int kWarmUpCalls = 3;
// A round is long enough to hide the barrier's skew, and short enough for a slow peer.
constexpr double kRoundMicroseconds = 8000;
constexpr double kFewestCalls = 2;
constexpr double kMaxCalls = 300;

}  // namespace

struct Timer::Subject {
  Backend& backend;
  StreamCall call_on;
  std::function<void()> call_and_wait;
};

Timer::Timer(const Options& options, const BackendContext& context)
    : options_(options), world_(context.world), gpu_(context.device.gpu()) {
  if (options.pace) require_feasible(*options.pace, options.paced_calls, world_.size());
  if (options.has_matmul()) {
    for (const Collective* collective : options.collectives) {
      const auto specs = options.specs_for(options.backends[0], *collective, world_.size());
      Matmul::require_rows(specs.front(), world_.size());
    }
    matmul_.emplace(world_, context.device);
  }
  if (gpu_ && (options.pace || matmul_)) watch_.emplace(world_, *gpu_);
}

Result Timer::measure(const BackendEntry& entry, Backend& backend, TestCase& test_case) {
  const Subject subject{
      .backend = backend,
      .call_on = [&](tutti_stream_t stream) { backend.call(test_case.call(), stream); },
      .call_and_wait =
          [&] {
            backend.call(test_case.call(), entry.triggered ? gpu_->stream() : TUTTI_NO_STREAM);
            if (entry.triggered) gpu_->synchronize();
          }};
  Result result;
  const auto inspect = [&](const std::string& when) {
    if (entry.role == Role::floor) return;
    const std::string fault = world_.first_error(test_case.find_fault());
    if (result.fault.empty() && !fault.empty()) result.fault = fmt::format("{}: {}", when, fault);
  };
  // A later call cannot mend this one, and it sets up what a capture could not.
  test_case.load();
  time_round(subject, Mode::blocking, 1);
  inspect("in the first call");
  const std::vector<Mode> modes = options_.modes_of(entry);
  if (any_has_matmul(modes)) matmul_->aim_at(test_case.call().output);
  for (const Mode mode : modes) {
    test_case.load();
    const auto time = [&] {
      mode == Mode::paced ? time_paced(subject, result) : time_rounds(subject, mode, result);
    };
    if (watch_ && mode > kPlainModes.back()) {
      const ClockReport clocks = watch_->around(time);
      result.notes.push_back(fmt::format("{}: {}", name_of(mode), clocks.text));
      std::ranges::copy(clocks.figures, std::back_inserter(result.figures[mode]));
    } else {
      time();
    }
    if (mode != Mode::matmul) inspect(fmt::format("in {} mode", name_of(mode)));
  }
  return result;
}

// The slowest rank's microseconds a call.
double Timer::time_round(const Subject& subject, Mode mode, int calls) {
  std::function<void()> one = subject.call_and_wait;
  if (const std::optional<Pairing> pairing = pairing_of(mode)) {
    one = [&, pairing] { matmul_->queue(*pairing, subject.call_on); };
  } else if (!waits_for_each(mode)) {
    one = [&] { subject.call_on(gpu_->stream()); };
  }
  const int captured = mode == Mode::graph ? calls : 1;
  if (mode == Mode::graph) {
    one = gpu_->capture([&] {
      for (int i = 0; i < calls; ++i) one();
    });
  }
  const double each =
      time_loop(world_, waits_for_each(mode) ? nullptr : gpu_, calls / captured, one);
  subject.backend.check_errors();
  return world_.slowest(each) / captured;
}

void Timer::time_rounds(const Subject& subject, Mode mode, Result& result) {
  double latest = time_round(subject, mode, kWarmUpCalls);
  std::vector<double> rounds(kRounds);
  for (double& round : rounds) {
    const double calls = std::clamp(kRoundMicroseconds / latest, kFewestCalls, kMaxCalls);
    round = latest = time_round(subject, mode, static_cast<int>(calls));
  }
  result.figures[mode] = {figure_of("time", rounds)};
  if (mode != Mode::beside) return;
  for (double& round : rounds) round = matmul_->slowdown(subject.call_on);
  subject.backend.check_errors();
  result.figures[mode].push_back(figure_of("slowdown", rounds, "x", results::Better::neither));
}

void Timer::time_paced(const Subject& subject, Result& result) {
  time_round(subject, Mode::blocking, kWarmUpCalls);
  const PacedRun run = run_paced(world_, *options_.pace, options_.paced_calls,
                                 [&](int64_t) { subject.call_and_wait(); });
  subject.backend.check_errors();
  result.figures[Mode::paced] = figures_of(run.latencies);
  Words parts;
  for (const Part part : {kQueued, kWaiting, kMoving}) {
    const Percentiles time = percentiles(run.latencies.parts.at(part));
    parts.push_back(fmt::format("{} {:.1f} / {:.1f} / {:.1f}", kPartNames.at(part), time.p50,
                                time.p99, time.most));
  }
  result.notes.push_back("p50 / p99 / max: " + join(parts, ", "));
  result.notes.insert(result.notes.end(), run.caveats.begin(), run.caveats.end());
}

}  // namespace tutti::perftest::compare
