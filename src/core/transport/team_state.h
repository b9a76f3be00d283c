// Owns what a TeamView refers to. It is for the core alone: a Team has one, and so has a SubTeam.
#pragma once

#include <atomic>

#include "core/fault/team_status.h"
#include "core/transport/transport.h"

namespace tutti {

struct TeamState {
  TeamInfo info;
  Device device{info.platform, info.settings.early_launch, nullptr};
  FlightRecorder recorder{info.rank, info.size};
  Oob oob{info.rank, info.size};
  TeamStatus status{info.name, info.rank, info.size, info.settings,
                    info.log,  oob,       recorder,  device.status()};
  std::atomic<bool> formed = false;
  const TeamView view{info, oob, status, device};
};

}  // namespace tutti
