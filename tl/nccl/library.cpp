#include "tl/nccl/library.h"

#include <unistd.h>

#include <deque>
#include <vector>

#include "support/error.h"
#include "support/lock.h"
#include "support/os.h"
#include "support/text.h"

namespace tutti::nccl {
namespace {

constexpr const char* kGraphRegister = "NCCL_GRAPH_REGISTER";

// setenv may free the list that another thread's getenv is reading. So `environ` points for a while
// to a copy with one more entry, and no copy is ever changed or freed.
struct GraphRegister {
  void set() {
    original = environ;
    if (copies.empty() || !matches(copies.back())) {
      std::vector<char*>& copy = copies.emplace_back();
      for (char** each = original; each && *each; ++each) copy.push_back(*each);
      copy.insert(copy.end(), {entry, nullptr});
    }
    std::atomic_ref<char**>{environ}.store(copies.back().data());
  }
  // Unless the program has changed a variable meanwhile.
  void unset() {
    if (environ == copies.back().data() && matches(copies.back())) {
      std::atomic_ref<char**>{environ}.store(original);
    } else if (std::getenv(kGraphRegister) == entry + sizeof entry - 2) {
      unsetenv(kGraphRegister);
    }
  }
  bool matches(const std::vector<char*>& copy) const {
    const size_t count = copy.size() - 2;
    for (size_t i = 0; i < count; ++i) {
      if (!original || original[i] != copy[i]) return false;
    }
    return copy[count] == entry && (!original || !original[count]);
  }

  char entry[22] = "NCCL_GRAPH_REGISTER=0";
  int users = 0;
  bool is_ours = false;
  char** original = nullptr;
  std::deque<std::vector<char*>> copies;
};

Guarded<GraphRegister>::Access graph_register() {
  static auto* const state = new Guarded<GraphRegister>;
  return state->lock();
}

// Under Tutti's own drop-in, the name leads to that. It knows where the real one is.
SharedLibrary load_real(const char* name) {
  constexpr auto kMissing = "cannot load NCCL ({}); install it, or add it to LD_LIBRARY_PATH";
  SharedLibrary library(name, TUTTI_ERROR_SYSTEM, kMissing);
  const char* (*const real_path)() = library.find("tutti_real_nccl_path");
  if (!real_path) return library;
  const char* const path = real_path();
  if (!path) fail(TUTTI_ERROR_SYSTEM, kMissing, "the only libnccl.so.2 is Tutti's drop-in");
  return {path, TUTTI_ERROR_SYSTEM, kMissing};
}

}  // namespace

NoGraphRegistration::NoGraphRegistration() {
  const auto state = graph_register();
  if (state->users++ > 0) return;
  state->is_ours = !std::getenv(kGraphRegister);
  if (state->is_ours) state->set();
}

NoGraphRegistration::~NoGraphRegistration() {
  const auto state = graph_register();
  if (--state->users == 0 && state->is_ours) state->unset();
}

void Library::check(Result result, std::string_view action) const {
  if (result == kSuccess) return;
  const std::string_view detail = trim(last_error(nullptr));
  fail(result == kRemoteError ? TUTTI_ERROR_PEER : TUTTI_ERROR_SYSTEM, "NCCL cannot {}: {}{}{}",
       action, error_string(result), detail.empty() ? "" : "; its last warning: ", detail);
}

Library load_library(const char* name) {
  const SharedLibrary library = load_real(name);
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
