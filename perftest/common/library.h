// Peers, cuBLAS and NVML are loaded at run time, so that the programs start without them.
#pragma once

#include "common/errors.h"
#include "support/os.h"

namespace tutti::perftest {

// Global, as the peers' own plug-ins expect.
inline SharedLibrary load_library(const char* file) {
  return {file, TUTTI_ERROR_SYSTEM, "{}", RTLD_GLOBAL};
}

// For a function that gives 0 on success. The arguments' types have to be exactly its own.
template <class... Arguments>
void call_in(const SharedLibrary& library, const char* name, Arguments... arguments) {
  int (*const function)(Arguments...) = library.get(name);
  const int status = function(arguments...);
  if (status != 0) throw Failure(std::string(name) + " gave status " + std::to_string(status));
}

}  // namespace tutti::perftest
