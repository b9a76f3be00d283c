#include "tl/nccl/library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <mutex>

#include "support/error.h"
#include "support/text.h"

namespace tutti::nccl {
namespace {

constexpr const char* kGraphRegister = "NCCL_GRAPH_REGISTER";

struct {
  std::mutex mutex;
  int users = 0;
  bool is_ours = false;
} graph_register;

}  // namespace

NoGraphRegistration::NoGraphRegistration() {
  const std::scoped_lock lock(graph_register.mutex);
  if (graph_register.users++ > 0) return;
  graph_register.is_ours = !std::getenv(kGraphRegister);
  if (graph_register.is_ours) setenv(kGraphRegister, "0", 0);
}

NoGraphRegistration::~NoGraphRegistration() {
  const std::scoped_lock lock(graph_register.mutex);
  if (--graph_register.users == 0 && graph_register.is_ours) unsetenv(kGraphRegister);
}

void Library::check(Result result, std::string_view action) const {
  if (result == kSuccess) return;
  const std::string_view detail = trim(last_error(nullptr));
  fail(result == kRemoteError ? TUTTI_ERROR_PEER : TUTTI_ERROR_SYSTEM, "NCCL cannot {}: {}{}{}",
       action, error_string(result), detail.empty() ? "" : "; its last warning: ", detail);
}

Library load_library(const char* name) {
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
