#include "tl/nccl/library.h"

#include <dlfcn.h>

#include <cstdlib>

#include "support/error.h"
#include "support/text.h"

namespace tutti::nccl {

void Library::check(Result result, std::string_view action) const {
  if (result == kSuccess) return;
  const std::string_view detail = trim(last_error(nullptr));
  fail(result == kRemoteError ? TUTTI_ERROR_PEER : TUTTI_ERROR_SYSTEM, "NCCL cannot {}: {}{}{}",
       action, error_string(result), detail.empty() ? "" : "; its last warning: ", detail);
}

Library load_library(const char* name) {
  // In a capture, each rank's NCCL would register its buffers if their allocator allows. Where only
  // one end of a link does, the call hangs or skips its copy. No field of the config turns that
  // off.
  setenv("NCCL_GRAPH_REGISTER", "0", 0);
  void* const handle = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  if (!handle) {
    fail(TUTTI_ERROR_SYSTEM, "cannot load NCCL ({}); install it, or add it to LD_LIBRARY_PATH",
         dlerror());
  }
  const auto find = [&]<class Function>(const char* symbol, Function& function) {
    function = reinterpret_cast<Function>(dlsym(handle, symbol));
    if (!function) fail(TUTTI_ERROR_SYSTEM, "{} lacks {}; reinstall NCCL", name, symbol);
  };
  Result (*get_version)(int*) = nullptr;
  find("ncclGetVersion", get_version);
  int version = 0;
  get_version(&version);
  if (version < kOldestVersion) {
    // Up to 2.8 the code has one digit less.
    const int major = version < 10000 ? 1000 : 10000;
    fail(TUTTI_ERROR_SYSTEM, "NCCL is version {}.{}; install 2.{} or later", version / major,
         version % major / 100, kOldestVersion / 100 % 100);
  }

  Library library{version};
  find("ncclGetErrorString", library.error_string);
  find("ncclGetLastError", library.last_error);
  find("ncclGetUniqueId", library.unique_id);
  find("ncclCommInitRankConfig", library.init);
  find("ncclCommGetAsyncError", library.async_error);
  find("ncclCommDestroy", library.destroy);
  find("ncclCommAbort", library.abort);
  find("ncclGroupStart", library.group_start);
  find("ncclGroupEnd", library.group_end);
  find("ncclRedOpCreatePreMulSum", library.create_scaled_sum);
  find("ncclRedOpDestroy", library.destroy_op);
  find("ncclAllGather", library.allgather);
  find("ncclAllReduce", library.allreduce);
  find("ncclBroadcast", library.bcast);
  find("ncclReduce", library.reduce);
  find("ncclReduceScatter", library.reduce_scatter);
  find("ncclSend", library.send);
  find("ncclRecv", library.receive);
  library.shrink = reinterpret_cast<decltype(library.shrink)>(dlsym(handle, "ncclCommShrink"));
  return library;
}

}  // namespace tutti::nccl
