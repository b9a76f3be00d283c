// The launcher's processes have no handlers: they block signals and take them one at a time.
#pragma once

#include <csignal>
#include <optional>
#include <string>

#include "support/clock.h"

namespace tutti::launcher {

using Deadline = Clock::time_point;
inline constexpr Deadline kNever = Deadline::max();

// Call first: threads and forks inherit it.
void hold_signals();
// Back to the mask that the launcher was started with.
void release_signals();

// A signal to pass on, SIGCHLD or orphan_signal(); nothing once `deadline` has passed.
std::optional<siginfo_t> next_signal(Deadline deadline);

// What the supervisor gets when the launcher dies.
inline int orphan_signal() { return SIGRTMIN; }

bool ends_the_job(int signal);

// As "signal 9 (Killed)".
std::string describe_signal(int signal);

}  // namespace tutti::launcher
