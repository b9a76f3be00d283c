#include "tl/nccl/library.h"

#include <mutex>

#include "support/error.h"
#include "support/os.h"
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
  const SharedLibrary library(name, TUTTI_ERROR_SYSTEM,
                              "cannot load NCCL ({}); install it, or add it to LD_LIBRARY_PATH");
  Result (*const get_version)(int*) = library.get("ncclGetVersion");
  int version = 0;
  get_version(&version);
  if (version < kOldestVersion) {
    // Up to 2.8 the code has one digit less.
    const int major = version < 10000 ? 1000 : 10000;
    fail(TUTTI_ERROR_SYSTEM, "NCCL is version {}.{}; install 2.{} or later", version / major,
         version % major / 100, kOldestVersion / 100 % 100);
  }

  return {.version = version,
          .error_string = library.get("ncclGetErrorString"),
          .last_error = library.get("ncclGetLastError"),
          .unique_id = library.get("ncclGetUniqueId"),
          .init = library.get("ncclCommInitRankConfig"),
          .async_error = library.get("ncclCommGetAsyncError"),
          .destroy = library.get("ncclCommDestroy"),
          .abort = library.get("ncclCommAbort"),
          .group_start = library.get("ncclGroupStart"),
          .group_end = library.get("ncclGroupEnd"),
          .create_scaled_sum = library.get("ncclRedOpCreatePreMulSum"),
          .destroy_op = library.get("ncclRedOpDestroy"),
          .allgather = library.get("ncclAllGather"),
          .allreduce = library.get("ncclAllReduce"),
          .bcast = library.get("ncclBroadcast"),
          .reduce = library.get("ncclReduce"),
          .reduce_scatter = library.get("ncclReduceScatter"),
          .send = library.get("ncclSend"),
          .receive = library.get("ncclRecv"),
          .shrink = library.find("ncclCommShrink")};
}

}  // namespace tutti::nccl
