// A model of a UCX with CUDA support, for the model of a GPU.
#pragma once

#include <filesystem>

#include "support/os.h"
#include "tests/harness/paths.h"
#include "tl/ucx/worker.h"

namespace tutti::test {

inline bool has_ucx_model() { return std::filesystem::exists(tool_path("libcuda_aware_ucx.so")); }

// Has this process take it for UCX, and gives one of its variables.
template <class T>
T& in_ucx_model(const char* variable) {
  static const std::string path = tool_path("libcuda_aware_ucx.so");
  static const SharedLibrary model(path.c_str(), TUTTI_ERROR_SYSTEM, "{}");
  ucx::library_name = path.c_str();
  return *static_cast<T*>(model.get(variable).address);
}

}  // namespace tutti::test
