// Who started this process, and with which variables, as far as /proc tells.
#pragma once

#include <sys/types.h>

#include <span>

namespace tutti {

// A set of variables, whose values are those that this process has now. One that is unset counts.
using VariableNames = std::span<const char* const>;

// How many processes, from this one up through its parents, were started with those values. Of two
// launchers, the inner one's variables have the shorter run.
int generations_with(VariableNames names);

// The nearest ancestor that was not started with those values, and so has set them.
pid_t setter_of(VariableNames names);

// Another process on this network that runs this program, was started with those values, and is
// neither an ancestor nor a descendant; 0 if there is none. Unless `setter` is 0, that has set
// them.
pid_t find_duplicate_process(VariableNames names, pid_t setter);

}  // namespace tutti
