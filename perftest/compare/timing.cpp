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
  const BackendEntry& entry;
  Backend& backend;
  const std::deque<TestCase>& cases;
  Gpu* gpu;

  // A peer's fused call is its reduction, and then a norm kernel on the main stream.
  void call_on(const TestCase& test_case, tutti_stream_t stream) const {
    const tutti_call_t& call = test_case.call();
    if (!call.norm || entry.role != Role::peer) return backend.call(call, stream);
    tutti_call_t plain = call;
    plain.norm = nullptr;
    plain.output.data = call.norm->new_residual;
    plain.output.type = call.input.type;
    backend.call(plain, stream);
    gpu->launch_norm(call);
  }

  void call_and_wait(const TestCase& test_case) const {
    call_on(test_case, entry.triggered ? gpu->stream() : TUTTI_NO_STREAM);
    if (entry.triggered) gpu->synchronize();
  }

  StreamCall stream_call() const {
    return [this](tutti_stream_t stream) { call_on(cases.front(), stream); };
  }
};

Timer::Timer(const Options& options, const BackendContext& context)
    : options_(options), world_(context.world), gpu_(context.device.gpu()) {
  if (gpu_) writer_.emplace(context.device);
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

Result Timer::measure(const BackendEntry& entry, Backend& backend, std::deque<TestCase>& cases) {
  const Subject subject{entry, backend, cases, gpu_};
  if (cases.front().call().norm && entry.role == Role::peer && !entry.queues) {
    throw Unsupported("its calls are not queued on a stream, for a norm kernel to follow");
  }
  Result result;
  size_t in_use = 1;
  const auto load = [&] {
    for (size_t i = 0; i < in_use; ++i) cases[i].load();
  };
  const auto inspect = [&](const std::string& when) {
    for (size_t i = 0; entry.computes() && i < in_use; ++i) {
      const std::string fault = world_.first_error(cases[i].find_fault());
      if (result.fault.empty() && !fault.empty()) result.fault = fmt::format("{}: {}", when, fault);
    }
  };
  // A later call cannot mend this one, and it sets up what a capture could not.
  load();
  time_round(subject, Mode::blocking, 1);
  inspect("in the first call");
  const std::vector<Mode> modes = options_.modes_of(entry);
  if (any_has_matmul(modes)) matmul_->aim_at(cases.front().call().output);
  for (const Mode mode : modes) {
    const bool fresh = options_.fresh_in(entry, mode);
    in_use = fresh ? cases.size() : 1;
    load();
    if (fresh && gpu_) writer_->aim_at(cases.front());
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

void Timer::make_calls(const Subject& subject, Mode mode, int calls) {
  const bool fresh = options_.fresh_in(subject.entry, mode);
  for (int i = 0; i < calls; ++i) {
    const TestCase& test_case = subject.cases[fresh ? i % subject.cases.size() : 0];
    if (fresh) gpu_ ? writer_->queue(calls - 1 - i) : rewrite(test_case.input());
    if (const std::optional<Pairing> pairing = pairing_of(mode)) {
      matmul_->queue(*pairing, subject.stream_call());
    } else if (waits_for_each(mode)) {
      subject.call_and_wait(test_case);
    } else {
      subject.call_on(test_case, gpu_->stream());
    }
  }
}

// The slowest rank's microseconds a call.
double Timer::time_round(const Subject& subject, Mode mode, int calls) {
  std::function<void()> all = [&] { make_calls(subject, mode, calls); };
  if (mode == Mode::graph) all = gpu_->capture(all);
  const double whole = time_loop(world_, waits_for_each(mode) ? nullptr : gpu_, 1, all);
  subject.backend.check_errors();
  return world_.slowest(whole) / calls;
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
  for (double& round : rounds) round = matmul_->slowdown(subject.stream_call());
  subject.backend.check_errors();
  result.figures[mode].push_back(figure_of("slowdown", rounds, "x", results::Better::neither));
}

void Timer::time_paced(const Subject& subject, Result& result) {
  time_round(subject, Mode::paced, kWarmUpCalls);
  const PacedRun run = run_paced(world_, *options_.pace, options_.paced_calls,
                                 [&](int64_t) { subject.call_and_wait(subject.cases.front()); });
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
