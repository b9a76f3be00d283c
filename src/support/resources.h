// Starts threads, and checks the process's resource limits without the risk of an abort.
#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <thread>

namespace tutti {

// The thread takes none of the program's signals. Throws TUTTI_ERROR_SYSTEM.
std::thread start_thread(std::function<void()> body);

struct Headroom {
  int descriptors = 0;
  int threads = 0;
  size_t bytes = 0;  // of address space
};

// For a library that aborts where it runs short. Takes all of that for a moment, and throws
// TUTTI_ERROR_SYSTEM, naming `user`, if it cannot.
void require_headroom(std::string_view user, const Headroom& wanted);

// Whether a seccomp filter watches this thread. A filter may kill for a system call, and nothing
// tells which, so under one Tutti makes no optional call.
bool has_system_call_filter();

}  // namespace tutti
