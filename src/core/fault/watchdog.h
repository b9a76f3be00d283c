// Keeps a team's deadline on the GPU, whatever has become of the proxy thread. It runs on the
// watchdog's thread.
#pragma once

#include <functional>

#include "core/transport/team_state.h"

namespace tutti {

class Watchdog {
 public:
  // `release_streams` is as a Channel's.
  Watchdog(TeamState& team, std::function<void()> release_streams)
      : team_(team), release_streams_(std::move(release_streams)) {}

  Need look() {
    if (interval_.due()) {
      team_.status.watch_kernels();
      watch_proxy_thread();
    }
    if (stuck_for_ < kStuck || !team_.status.failed()) return Need::watch;
    release_streams_();
    return Need::poll;
  }

 private:
  // Seconds. A busy machine may keep a thread waiting for less.
  static constexpr double kStuck = 2;

  void watch_proxy_thread() {
    const uint64_t beat = proxy_thread().heartbeat();
    const Clock::time_point now = Clock::now();
    if (std::exchange(beat_, beat) != beat || beat % 2 == 0) since_ = now;
    const double waited = Seconds(now - since_).count();
    stuck_for_ = waited > 0 ? team_.status.time_running(waited) : 0;
    if (stuck_for_ < team_.info.settings.timeout + kStuck) return;
    team_.status.fail(
        {TUTTI_ERROR_TIMEOUT,
         fmt::format("team \"{}\" waited {:g} s for this rank's progress thread, which "
                     "is stuck in CUDA, NCCL or UCX; a debugger shows where",
                     team_.info.name, team_.info.settings.timeout)});
  }

  TeamState& team_;
  std::function<void()> release_streams_;
  WaitTimer interval_;
  uint64_t beat_ = 0;
  Clock::time_point since_;
  double stuck_for_ = 0;
};

}  // namespace tutti
