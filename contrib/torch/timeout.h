// PyTorch's timeouts, in which 0 means none.
#pragma once

#include <tutti/tutti.h>

#include <chrono>
#include <string>

namespace tutti_torch {

using Clock = std::chrono::steady_clock;
using Timeout = std::chrono::milliseconds;

inline double seconds_of(Timeout timeout) {
  return timeout.count() > 0 ? std::chrono::duration<double>(timeout).count() : TUTTI_NO_TIMEOUT;
}

// `limit` is in seconds, as Tutti takes it.
inline bool is_overdue(Clock::time_point since, double limit) {
  return limit > 0 && std::chrono::duration<double>(Clock::now() - since).count() > limit;
}

// The group's timeout takes the place of the variable that the library recommends. A program
// has many groups, so each error names its team.
inline std::string reworded(std::string sentence, const std::string& team) {
  constexpr std::string_view kVariable = "TUTTI_TIMEOUT";
  if (sentence.ends_with(kVariable)) {
    sentence.resize(sentence.size() - kVariable.size());
    sentence += "the timeout of the process group";
  }
  const std::string named = "team \"" + team + "\"";
  return "Tutti: " + (sentence.find(named) == std::string::npos ? named + ": " : "") + sentence;
}

}  // namespace tutti_torch
