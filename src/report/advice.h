// What is costing a team speed, and what to do about it.
#pragma once

#include "report/team_description.h"

namespace tutti {

// On GPUs, CPUs and the settings that are no part of the score map.
std::vector<std::string> advice_on_the_job(const TeamDescription& description);
// On transports, tune strings and the tuning file.
std::vector<std::string> advice_on_the_map(std::span<const TransportTraits> transports,
                                           const TeamDescription& description);

}  // namespace tutti
