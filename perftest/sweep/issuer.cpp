#include "sweep/issuer.h"

#include <algorithm>
#include <utility>

#include "common/timing.h"

namespace tutti::perftest::sweep {
namespace {

constexpr int64_t kCallsInAGraph = 100;

}  // namespace

CallIssuer::CallIssuer(const Options& options, World& world, tutti_team_t* team, Gpu* gpu,
                       std::vector<tutti_call_t> calls)
    : options_(options),
      world_(world),
      team_(team),
      gpu_(gpu),
      stream_(options.on_stream() ? gpu->stream() : TUTTI_NO_STREAM),
      calls_(std::move(calls)) {
  const bool streaming = options.mode == Mode::streaming;
  if (options.persistent || (streaming && !options.on_stream())) {
    requests_.resize(calls_.size() * (streaming ? options.window : 1));
  }
  if (!options.persistent) return;
  for (size_t slot = 0; slot < requests_.size(); ++slot) {
    requests_[slot] = prepare(team_, calls_[slot % calls_.size()]);
  }
}

double CallIssuer::time(int64_t count, int64_t first) {
  if (count == 0) return 0;
  if (options_.mode == Mode::isolated) return time_isolated(count, first);
  if (options_.mode == Mode::streaming) return time_streaming(count, first);
  return time_graph(count, first);
}

void CallIssuer::call(int64_t index) {
  start(1, index);
  finish(1, index);
}

void CallIssuer::start(int64_t count, int64_t first) {
  for (int64_t index = first; index < first + count; ++index) issue(index);
}

void CallIssuer::finish(int64_t count, int64_t first) {
  drain();
  for (int64_t index = first; index < first + count; ++index) retire(index);
}

double CallIssuer::time_isolated(int64_t count, int64_t first) {
  double total = 0;
  for (int64_t index = first; index < first + count; ++index)
    total += time_loop(world_, nullptr, 1, [&] { call(index); });
  return total / count;
}

double CallIssuer::time_streaming(int64_t count, int64_t first) {
  const auto stream_all = [&] {
    int64_t oldest = first;
    for (int64_t index = first; index < first + count; ++index) {
      if (index - oldest == options_.window) retire(oldest++);
      issue(index);
    }
    finish(first + count - oldest, oldest);
  };
  return time_loop(world_, nullptr, 1, stream_all) / count;
}

double CallIssuer::time_graph(int64_t count, int64_t first) {
  const int64_t replays = (count + kCallsInAGraph - 1) / kCallsInAGraph;
  const int64_t captured = (count + replays - 1) / replays;
  const std::function<void()> replay = gpu_->capture([&] { start(captured, first); });
  const double each = time_loop(world_, gpu_, replays, replay);
  check(tutti_team_status(team_));
  return each / captured;
}

void CallIssuer::issue(int64_t index) {
  const tutti_call_t& call = calls_[index % calls_.size()];
  if (requests_.empty()) {
    call_once(team_, call, stream_);
    return;
  }
  Request& request = requests_[index % requests_.size()];
  if (!request) request = prepare(team_, call);
  check(tutti_start(request.get(), stream_));
}

void CallIssuer::retire(int64_t index) {
  if (requests_.empty()) return;
  Request& request = requests_[index % requests_.size()];
  check(tutti_wait(request.get()));
  if (!options_.persistent) request.reset();
}

void CallIssuer::drain() {
  if (!options_.on_stream()) return;
  gpu_->synchronize();
  // A failed team's streams drain too, so the stream alone does not tell.
  check(tutti_team_status(team_));
}

}  // namespace tutti::perftest::sweep
