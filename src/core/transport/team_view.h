// All that a transport is given: four interfaces to its team, which outlive it.
#pragma once

#include <optional>
#include <string>

#include "bootstrap/oob.h"
#include "core/fault/status.h"
#include "core/transport/device.h"
#include "select/tuning.h"
#include "support/log.h"
#include "support/settings.h"
#include "topo/topology.h"

namespace tutti {

// What is known of a team. Only the core changes it, and only during set-up.
struct TeamInfo {
  const Platform& platform;
  std::string name;
  int rank;
  int size;
  Settings settings;
  Tuning tuning;
  Membership membership;
  TeamFacts facts;
  std::optional<Topology> loaded_topology;
  bool runs_ahead = false;       // as TUTTI_TEAM_RUN_AHEAD; never in a SubTeam
  bool mixes_memory = false;     // as TUTTI_TEAM_MIXED_MEMORY; the same
  const TeamInfo* whole = this;  // differs in a SubTeam
  bool may_put_off = false;      // the set-up under way may throw PutOff
  Log log{settings.log_level};

  // Whether a receive may be longer than its send, as in MPI.
  bool takes_less() const { return runs_ahead && mixes_memory; }

  // Traces set-up, at TUTTI_LOG_LEVEL=debug.
  template <class... Values>
  void debug(fmt::format_string<Values...> format, Values&&... values) const {
    if (settings.log_level < LogLevel::debug) return;
    log.write(LogLevel::debug, fmt::format("team \"{}\" rank {}: {}", name, rank,
                                           fmt::format(format, std::forward<Values>(values)...)));
  }
};

struct TeamView {
  const TeamInfo& info;
  Oob& oob;              // talks to the other ranks during set-up
  Status& status;        // failure and deadlines
  const Device& device;  // this rank's GPU
};

}  // namespace tutti
